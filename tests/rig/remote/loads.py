"""Threads that read a file round and round, checking every byte, until they are stopped."""

import itertools
import mmap
import threading

from . import reading
from .content import File


class _Load:
    def __init__(self, descriptor: int, file: File, threads: int, length: int) -> None:
        self.stopping = False
        self.errors: list[Exception] = []
        self.bytes_read = [0] * threads
        self._offsets = itertools.cycle(range(0, file.size, length))
        self.threads = [
            threading.Thread(target=self._read, args=(index, descriptor, file, length))
            for index in range(threads)
        ]

    def _read(self, index: int, descriptor: int, file: File, length: int) -> None:
        buffer = mmap.mmap(-1, length)
        try:
            while not self.stopping:
                offset = next(self._offsets)
                count = reading.read_into(buffer, descriptor, file, offset, length)
                self.bytes_read[index] += count
        except (OSError, AssertionError) as error:
            self.errors.append(error)


_loads: dict[int, _Load] = {}


def start(descriptor: int, file: File, threads: int, length: int) -> None:
    """The descriptor names the load from here on."""
    _loads[descriptor] = _Load(descriptor, file, threads, length)
    for thread in _loads[descriptor].threads:
        thread.start()


def progress(descriptor: int) -> list[int]:
    """The bytes that each thread has read. Raises the first error that any has met."""
    load = _loads[descriptor]
    if load.errors:
        raise load.errors[0]
    return load.bytes_read


def stop(descriptor: int, wait: bool) -> None:
    _loads[descriptor].stopping = True
    if wait:
        for thread in _loads[descriptor].threads:
            thread.join()
