"""What other programs do to a file while it is served, and what they see of its readers."""

import contextlib
import glob
import mmap
import os
from pathlib import Path

from .content import File

_mappings: dict[str, mmap.mmap] = {}


def store_mapped(path: str, file: File) -> None:
    """Stores the file's bytes through a shared mapping, which lasts until `unmap`."""
    if path not in _mappings:
        with open(path, "w+b") as stream:
            stream.truncate(file.size)
            _mappings[path] = mmap.mmap(stream.fileno(), 0)
    _mappings[path][:] = file.bytes_at(0, file.size)


def unmap(path: str) -> None:
    _mappings.pop(path).close()


def open_for_writing_and_close(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY))


def drop_cached_pages(path: str) -> None:
    with open(path, "rb") as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def blocked_calls(descriptor: int) -> int:
    """How many of the agent's threads sleep in a system call on the descriptor."""
    count = 0
    for path in glob.glob("/proc/self/task/*/syscall"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            count += Path(path).read_text().split()[1:2] == [hex(descriptor)]
    return count


def overwrite_start(path: str, data: bytes) -> None:
    """Creates the file if need be, and never truncates it."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(data)
