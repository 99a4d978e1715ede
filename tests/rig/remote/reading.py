"""Reads that check every byte. A wrong one raises AssertionError; a failed read, OSError."""

import ctypes
import itertools
import mmap
import os
import re
import resource
import signal
import threading
import time
from pathlib import Path

from .content import KIB, MIB, File

_descriptors: set[int] = set()
_mappings: dict[int, mmap.mmap] = {}
_signals_sent = 0


def open_file(path: str, direct: bool) -> int:
    descriptor = os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))
    _descriptors.add(descriptor)
    return descriptor


def open_all(paths: list[str]) -> list[int]:
    """They stay open until close_all."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return [open_file(path, direct=False) for path in paths]


def close_file(descriptor: int) -> None:
    if mapping := _mappings.pop(descriptor, None):
        mapping.close()
    _descriptors.remove(descriptor)
    os.close(descriptor)


def close_files(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        close_file(descriptor)


def close_all() -> None:
    close_files(list(_descriptors))


def read_into(buffer: mmap.mmap, descriptor: int, file: File, offset: int, length: int) -> int:
    """One read. The buffer is a mapping because O_DIRECT wants it aligned."""
    count = os.preadv(descriptor, [memoryview(buffer)[:length]], offset)
    file.check(offset, length, buffer[:count])
    return count


def read_ranges(descriptor: int, file: File, ranges: list[tuple[int, int]]) -> int:
    """Reads each (offset, length), and returns the bytes read in all."""
    buffer = mmap.mmap(-1, max(length for _, length in ranges))
    return sum(read_into(buffer, descriptor, file, offset, length) for offset, length in ranges)


def read_mapped(descriptor: int, file: File, ranges: list[tuple[int, int]]) -> int:
    """As read_ranges, through a shared mapping that lasts until the file is closed."""
    if descriptor not in _mappings:
        _mappings[descriptor] = mmap.mmap(descriptor, 0, mmap.MAP_SHARED, mmap.PROT_READ)
    total = 0
    # The kernel touches the pages for us: a fault then neither holds the interpreter's lock
    # nor ends the agent with SIGBUS.
    with open(os.memfd_create("copy"), "rb") as copy, memoryview(_mappings[descriptor]) as view:
        for offset, length in ranges:
            count = os.pwrite(copy.fileno(), view[offset : offset + length], 0)
            file.check(offset, length, os.pread(copy.fileno(), count, 0))
            total += count
    return total


def huge_mapped_bytes() -> int:
    """How much shared memory this process maps in huge pages."""
    (kib,) = re.findall(r"ShmemPmdMapped:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())
    return int(kib) * KIB


def read_under_signals(descriptor: int, file: File, offset: int) -> int:
    """One pread of 1 MiB, not retried on EINTR, by a thread that is signalled all the while."""
    library = ctypes.CDLL(None, use_errno=True)
    library.pread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long]
    buffer, done = mmap.mmap(-1, MIB), threading.Event()
    sender = threading.Thread(target=_send_signals, args=(threading.get_ident(), done))
    sender.start()
    count = library.pread(descriptor, ctypes.byref(ctypes.c_char.from_buffer(buffer)), MIB, offset)
    error = ctypes.get_errno()
    done.set()
    sender.join()
    if count < 0:
        raise OSError(error, os.strerror(error))
    file.check(offset, MIB, buffer[:count])
    return int(count)


def _send_signals(thread: int, done: threading.Event) -> None:
    global _signals_sent
    for _signals_sent in itertools.count():
        if done.is_set():
            break
        signal.pthread_kill(thread, signal.SIGUSR1)
        time.sleep(0.02)
    _signals_sent = 0


def signals_sent() -> int:
    """How many signals the current read_under_signals has had."""
    return _signals_sent
