"""What processes consume, from /proc."""

import contextlib
import os
import re
import struct
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

LOOP = "the loop"


def processor_seconds(pid: int) -> float:
    """The user and system time of a process and of all its descendants, living or ended."""
    children: dict[int, list[int]] = {}
    ticks = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = path.read_text().rpartition(")")[2].split()
            children.setdefault(int(fields[1]), []).append(int(path.parent.name))
            ticks[int(path.parent.name)] = sum(map(int, fields[11:15]))
    family = [pid]
    for member in family:
        family += children.get(member, [])
    return sum(ticks.get(member, 0) for member in family) / os.sysconf("SC_CLK_TCK")


def _status_mib(pid: int, name: str) -> float:
    (kib,) = re.findall(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(kib) / 1024


def private_mib(pid: int) -> float:
    """Without shared memory, of which a mount maps each resident file while it lands."""
    return _status_mib(pid, "RssAnon")


def private_mib_beside_buffers(pid: int) -> float:
    """Without the buffers or the arena, which have a fixed size and are touched only as needed.

    Those are the one mapping that is in huge pages and is not inherited by a fork.
    """
    pattern = r"^Anonymous:\s*(\d+) kB$.*?^VmFlags:([^\n]*)"
    mappings = re.findall(pattern, Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE | re.DOTALL)
    buffers = [int(kib) for kib, flags in mappings if {"hg", "dc"} <= set(flags.split())]
    return (sum(int(kib) for kib, _ in mappings) - max(buffers, default=0)) / 1024


def peak_resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmHWM")


def reclaimed_bytes() -> int:
    """The page cache that the kernel has taken back since it started, from anyone."""
    (pages,) = re.findall(r"^pgsteal_file (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def thread_nanoseconds(pid: int) -> dict[tuple[int, str], int]:
    """The processor time of each thread, by its id and name. The main thread is named LOOP."""
    times = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = LOOP if int(task.name) == pid else (task / "comm").read_text().strip()
            name = name.rstrip("-0123456789")
            times[int(task.name), name] = int((task / "schedstat").read_text().split()[0])
    return times


def take_longest_turn_ms(record: str) -> float:
    """Reads and clears what tests/preload/loop_turns.c keeps."""
    with open(record, "r+b", buffering=0) as file:
        (nanoseconds,) = struct.unpack("Q", file.read())
        os.pwrite(file.fileno(), bytes(8), 0)
    return float(nanoseconds) / 1e6


class Footprint(NamedTuple):
    private_mib: float
    threads: float
    descriptors: float


_watches: list[tuple[threading.Event, Future[list[Footprint]]]] = []


def _peaks(pids: list[int], stop: threading.Event) -> list[Footprint]:
    peaks = [Footprint(0, 0, 0)] * len(pids)
    while not stop.wait(2):
        for index, pid in enumerate(pids):
            now = (private_mib(pid), len(os.listdir(f"/proc/{pid}/task")), descriptors(pid))
            peaks[index] = Footprint(*(max(pair) for pair in zip(peaks[index], now, strict=True)))
    return peaks


def start_watching(pids: list[int]) -> None:
    """Looks at the processes every two seconds."""
    stop = threading.Event()
    _watches.append((stop, ThreadPoolExecutor(1).submit(_peaks, pids, stop)))


def stop_watching() -> list[Footprint]:
    """The most that each has had."""
    stop, peaks = _watches.pop()
    stop.set()
    return peaks.result()
