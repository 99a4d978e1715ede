"""Readers that go round files until stopped. They check every byte and time every read."""

import itertools
import mmap
import os
import random
import threading
import time
from dataclasses import dataclass, field

from rig.remote import reading
from rig.remote.content import KIB, MIB, File


@dataclass(frozen=True)
class Habit:
    """`access` is "direct", "buffered" or "mmap". Scattered reads vary in place and length.

    After `file` the reader takes each of `later`, and then starts again.
    """

    file: File
    access: str
    scattered: bool = False
    later: tuple[File, ...] = ()


@dataclass
class Tally:
    bytes_read: int = 0
    longest_seconds: float = 0
    wrong: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class _Reader(threading.Thread):
    def __init__(self, point: str, habit: Habit, seed: int) -> None:
        super().__init__()
        self.tally = Tally()
        self.stopping = False
        self._point = point
        self._file = habit.file
        self._habit = habit
        self._random = random.Random(seed)
        self._buffer = mmap.mmap(-1, MIB)
        self._last_progress = time.monotonic()

    def run(self) -> None:
        files = itertools.cycle([self._habit.file, *self._habit.later])
        while not self.stopping:
            self._file = next(files)
            try:
                self._read_once_through()
            except AssertionError as error:
                self.tally.wrong.append(f"{time.strftime('%T')} {self._habit.access}: {error}")
            except OSError as error:
                self.tally.failed.append(f"{time.strftime('%T')} {self._habit.access}: {error}")
                time.sleep(0.1)

    def _read_once_through(self) -> None:
        path = os.path.join(self._point, self._file.name)
        descriptor = reading.open_file(path, self._habit.access == "direct")
        try:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            for offset, length in self._ranges():
                if self.stopping:
                    break
                self._record(self._read(descriptor, offset, length))
        finally:
            reading.close_file(descriptor)

    def _ranges(self) -> list[tuple[int, int]]:
        size = self._file.size
        if not self._habit.scattered:
            return [(offset, MIB) for offset in range(0, size, MIB)]
        lengths = self._random.choices([4 * KIB, 68 * KIB, 300 * KIB, MIB], k=64)
        return [(self._random.randrange(0, size, 4 * KIB), length) for length in lengths]

    def _read(self, descriptor: int, offset: int, length: int) -> int:
        if self._habit.access == "mmap":
            return reading.read_mapped(descriptor, self._file, [(offset, length)])
        return reading.read_into(self._buffer, descriptor, self._file, offset, length)

    def _record(self, count: int) -> None:
        now = time.monotonic()
        self.tally.bytes_read += count
        self.tally.longest_seconds = max(self.tally.longest_seconds, now - self._last_progress)
        self._last_progress = now


_readers: list[_Reader] = []


def shard_habits(shards: list[File]) -> list[Habit]:
    """Two loaders of one model: one takes its shards in order, and the other backwards."""
    return [
        Habit(shards[0], "mmap", later=tuple(shards[1:])),
        Habit(shards[-1], "buffered", later=tuple(shards[-2::-1])),
    ]


def start(point: str, habits: list[Habit], seed: int) -> None:
    _readers[:] = [_Reader(point, habit, seed + index) for index, habit in enumerate(habits)]
    for reader in _readers:
        reader.start()


def tallies() -> list[Tally]:
    return [reader.tally for reader in _readers]


def take_longest_stall() -> float:
    """The longest time between two reads' ends, for any reader, since the last call."""
    longest = max(tally.longest_seconds for tally in tallies())
    for tally in tallies():
        tally.longest_seconds = 0
    return longest


def stop() -> list[Tally]:
    for reader in _readers:
        reader.stopping = True
    for reader in _readers:
        reader.join()
    return tallies()
