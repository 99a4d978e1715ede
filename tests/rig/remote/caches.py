"""Looking into a cache directory, and doing to it what disks and strangers do."""

import os
from pathlib import Path


def data_files(directory: str) -> list[str]:
    return sorted(map(str, Path(directory).glob("rdmafs-cache/contents/*.data")))


def disk_usage(directory: str) -> int:
    """Allocated bytes, as du counts them."""
    paths = [Path(directory), *Path(directory).rglob("*")]
    return sum(path.lstat().st_blocks * 512 for path in paths)


def damage(directory: str, offset: int) -> None:
    """Flips a bit in the only data file."""
    (path,) = data_files(directory)
    with open(path, "r+b") as stream:
        byte = os.pread(stream.fileno(), 1, offset)[0]
        os.pwrite(stream.fileno(), bytes([byte ^ 1]), offset)
