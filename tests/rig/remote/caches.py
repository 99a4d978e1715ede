"""Looking into a cache directory, and doing to it what disks and strangers do."""

import ctypes
import mmap
import os
from pathlib import Path

from .content import File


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


def map_and_close(path: str, size: int) -> int:
    """The address of a mapping with no descriptor behind it; Python's own mmap keeps one."""
    call = ctypes.CDLL(None).mmap
    call.restype = ctypes.c_ssize_t
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    with open(path, "rb") as stream:
        address: int = call(None, size, mmap.PROT_READ, mmap.MAP_SHARED, stream.fileno(), 0)
    assert address != -1
    return address


def check_and_unmap(address: int, file: File) -> None:
    content = ctypes.string_at(address, file.size)
    ctypes.CDLL(None).munmap(ctypes.c_void_p(address), ctypes.c_size_t(file.size))
    file.check(0, file.size, content)
