"""Very large files and very large directories."""

import os
import subprocess
import time
from collections.abc import Sequence


def write_sparse(path: str, size: int) -> None:
    with open(path, "wb") as stream:
        stream.truncate(size)


def write_small_files(directory: str, count: int) -> None:
    for number in range(count):
        with open(f"{directory}/sample-{number}", "wb", buffering=0) as stream:
            stream.write(str(number).encode())


def write_empty_files(directory: str, count: int) -> None:
    for number in range(count):
        os.mknod(f"{directory}/sample-{number}")


def write_small_tree(root: str, count: int) -> None:
    """A hundred files in each directory, two levels down."""
    for number, first in enumerate(range(0, count, 100)):
        directory = f"{root}/group-{number // 32}/part-{number}"
        os.makedirs(directory)
        write_small_files(directory, min(100, count - first))


def time_command(command: Sequence[str]) -> tuple[float, str]:
    """The seconds that a command takes, which must succeed, and its standard output."""
    start = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return time.monotonic() - start, result.stdout


def time_streams(directory: str, original: str, stream_count: int, count: int) -> float:
    """The seconds that it takes to begin the streams, each after a change, and to read them all."""
    start = time.monotonic()
    streams = []
    for number in range(stream_count):
        os.mknod(f"{original}/late-{number}")
        streams.append(os.scandir(directory))
        next(streams[-1])
    for number, stream in enumerate(streams):
        listed = 1 + sum(1 for _ in stream)
        assert listed == count + number + 1, f"stream {number} lists {listed} names"
    return time.monotonic() - start


def time_walk(directory: str, count: int) -> float:
    """The seconds that it takes to list and stat every file, and to read every tenth."""
    start = time.monotonic()
    sizes = [entry.stat().st_size for entry in os.scandir(directory)]
    assert len(sizes) == count, f"{directory} lists {len(sizes)} files, not {count}"
    for number in range(0, count, 10):
        with open(f"{directory}/sample-{number}", "rb", buffering=0) as stream:
            assert stream.read() == str(number).encode(), f"sample-{number} has wrong bytes"
    return time.monotonic() - start
