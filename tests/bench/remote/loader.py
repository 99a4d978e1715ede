"""Runs the program built from load.c."""

import subprocess
import time
from dataclasses import dataclass

from rig.remote.content import MIB

_GRACE_SECONDS = 60


class LoadError(Exception):
    """The loader met an error, or hung."""


@dataclass(frozen=True)
class Load:
    pattern: str
    bytes_read: int
    reads: int
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def rate(self) -> float:
        """MiB a second; for rand4k, reads a second."""
        return (self.reads if self.pattern == "rand4k" else self.bytes_read / MIB) / self.seconds


def parse(pattern: str, output: str) -> Load:
    bytes_read, reads, start, end = output.split()
    return Load(pattern, int(bytes_read), int(reads), float(start), float(end))


def _spawn(
    program: str, pattern: str, path: str, limit: float, start: float
) -> subprocess.Popen[str]:
    command = [program, pattern, path, str(limit), str(start)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def _collect(child: subprocess.Popen[str], pattern: str, limit: float) -> Load | LoadError:
    try:
        output, errors = child.communicate(timeout=limit + _GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        return LoadError(f"{pattern}: a read hung")
    if child.returncode:
        return LoadError(f"{pattern}: status {child.returncode}: {errors.strip()}")
    return parse(pattern, output)


def run(program: str, pattern: str, path: str, limit: float) -> Load:
    outcome = _collect(_spawn(program, pattern, path, limit, 0), pattern, limit)
    if isinstance(outcome, LoadError):
        raise outcome
    return outcome


def run_many(
    program: str, pattern: str, paths: list[str], limit: float, gap: float
) -> list[Load | LoadError]:
    """The loaders all wait until the last exists, then start `gap` seconds apart."""
    first = time.monotonic() + 0.2 + 0.005 * len(paths)
    children = [
        _spawn(program, pattern, path, limit, first + index * gap)
        for index, path in enumerate(paths)
    ]
    return [_collect(child, pattern, limit) for child in children]
