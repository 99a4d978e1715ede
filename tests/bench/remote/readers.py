"""Readers that go round files until stopped. They check every byte and time every read."""

import itertools
import mmap
import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime

from rig.remote import content, reading
from rig.remote.content import KIB, MIB, File

LONGEST_STALL_SECONDS = 3


@dataclass(frozen=True)
class Habit:
    """`access` is "direct", "buffered" or "mmap". Scattered reads vary in place and length.

    After `file` the reader takes each of `later`, and then starts again. It sleeps for `pause`
    seconds after each call. If it has `names`, it first lists the file's directory, which must have
    just those, and looks up a name that is absent.
    """

    file: File
    access: str
    scattered: bool = False
    later: tuple[File, ...] = ()
    pause: float = 0
    names: tuple[str, ...] = ()


@dataclass
class Tally:
    bytes_read: int = 0
    longest_seconds: float = 0
    wrong: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    stalled: list[str] = field(default_factory=list)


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

    def run(self) -> None:
        files = itertools.cycle([self._habit.file, *self._habit.later])
        while not self.stopping:
            self._file = next(files)
            with self._complaints_kept():
                self._check_names()
                with self._opened() as descriptor:
                    self._read_once_through(descriptor)

    def _complaint(self, text: object) -> str:
        return f"{datetime.now().time()} {self._file.name}, {self._habit.access}: {text}"

    @contextmanager
    def _complaints_kept(self) -> Iterator[None]:
        try:
            yield
        except AssertionError as error:
            self.tally.wrong.append(self._complaint(error))
        except OSError as error:
            self.tally.failed.append(self._complaint(error))
            time.sleep(0.1)

    @contextmanager
    def _timed(self, call: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        seconds = time.monotonic() - start
        self.tally.longest_seconds = max(self.tally.longest_seconds, seconds)
        if seconds > LONGEST_STALL_SECONDS:
            self.tally.stalled.append(self._complaint(f"{call} took {seconds:.1f} s"))
        if self._habit.pause:
            time.sleep(self._habit.pause)

    def _check_names(self) -> None:
        if not self._habit.names:
            return
        directory = os.path.dirname(os.path.join(self._point, self._file.name))
        with self._timed("a listing"):
            names = sorted(os.listdir(directory))
        assert names == sorted(self._habit.names), f"the listing is {names}"
        absent = os.path.join(directory, f"absent-{self._random.randrange(20)}.json")
        with self._timed("an absent name"):
            try:
                os.stat(absent)
            except FileNotFoundError:
                return
        raise AssertionError(f"{absent} exists")

    @contextmanager
    def _opened(self) -> Iterator[int]:
        path = os.path.join(self._point, self._file.name)
        with self._timed("an open"):
            descriptor = reading.open_file(path, self._habit.access == "direct")
        try:
            yield descriptor
        finally:
            with self._timed("a close"):
                reading.close_file(descriptor)

    def _read_once_through(self, descriptor: int) -> None:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        for offset, length in self._ranges():
            if self.stopping:
                break
            self._read(descriptor, self._file, offset, length)

    def _ranges(self) -> list[tuple[int, int]]:
        size = self._file.size
        if not self._habit.scattered:
            return [(offset, MIB) for offset in range(0, size, MIB)]
        lengths = self._random.choices([4 * KIB, 68 * KIB, 300 * KIB, MIB], k=64)
        return [(self._random.randrange(0, size, 4 * KIB), length) for length in lengths]

    def _read(self, descriptor: int, file: File, offset: int, length: int) -> None:
        with self._timed(f"a read at {offset}"):
            if self._habit.access == "mmap":
                count = reading.read_mapped(descriptor, file, [(offset, length)])
            else:
                count = reading.read_into(self._buffer, descriptor, file, offset, length)
            self.tally.bytes_read += count


class _Replacer(_Reader):
    def read_across_replacements(self, roots: list[str], seconds: float) -> None:
        end = time.monotonic() + seconds
        _replace(roots, self._file)
        time.sleep(LONGEST_STALL_SECONDS)
        while time.monotonic() < end:
            with self._complaints_kept(), self._opened() as descriptor:
                opened = self._file
                # A replica that has not yet opened this version when it goes is no path to it.
                self._read_for(descriptor, opened, LONGEST_STALL_SECONDS + 1)
                self._file = replace(opened, seed=opened.seed + 1)
                _replace(roots, self._file)
                self._read_for(descriptor, opened, LONGEST_STALL_SECONDS + 1)

    def _read_for(self, descriptor: int, file: File, seconds: float) -> None:
        end, ranges = time.monotonic() + seconds, itertools.cycle(self._ranges())
        while time.monotonic() < end:
            self._read(descriptor, file, *next(ranges))


def _replace(roots: list[str], file: File) -> None:
    """Every version has the same size and the same times."""
    staged = replace(file, name=f"{file.name}.next")
    for root in roots:
        content.write(root, staged)
        os.utime(os.path.join(root, staged.name), (1, 1))
    for root in roots:
        os.rename(os.path.join(root, staged.name), os.path.join(root, file.name))


def read_across_replacements(point: str, habit: Habit, roots: list[str], seconds: float) -> Tally:
    """Opens the file, reads, renames another over it in each root, and reads on; then again.

    Each descriptor must give the version that was in place when it was opened, and no other.
    `attr_timeout` must be well under LONGEST_STALL_SECONDS.
    """
    reader = _Replacer(point, habit, habit.file.seed)
    reader.read_across_replacements(roots, seconds)
    return reader.tally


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
    """The longest that any reader's call has taken, since the last time this was asked."""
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
