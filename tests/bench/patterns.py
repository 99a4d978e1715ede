"""Timed reads in the patterns of model loaders."""

from rig.cluster import build_directory
from rig.machine import Machine

from .remote import loader
from .remote.loader import Load, LoadError

PATTERNS = ["seq", "direct", "mmap", "tensors", "ranks", "rand4k"]
MAPPED = ["mmap", "tensors", "ranks"]
UNITS = "MiB/s (rand4k: reads/s)"
PROGRAM = str(build_directory() / "bench/load")
AMPLE_SECONDS = 300


def load(machine: Machine, pattern: str, path: str, limit: float = AMPLE_SECONDS) -> Load:
    """Reads until the pattern ends, or for `limit` seconds."""
    return machine.start(loader.run, PROGRAM, pattern, path, limit).result()


def load_many(
    machine: Machine, pattern: str, paths: list[str], gap: float = 0
) -> list[Load | LoadError]:
    return machine.start(loader.run_many, PROGRAM, pattern, paths, AMPLE_SECONDS, gap).result()
