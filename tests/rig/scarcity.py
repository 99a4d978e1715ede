"""Takes memory or descriptors away from a program that runs in the namespaces."""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .cluster import Cluster, build_directory
from .programs import Daemon
from .remote import processes
from .waiting import wait_until

# How many callers tell one allocation site from another. More give a longer sweep.
SITE_FRAMES = int(os.environ.get("RDMAFS_SITE_FRAMES", "6"))


class _Orders(ctypes.Structure):
    """As in tests/preload/scarce_memory.c."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("armed", "famine", "refused", "frames")),
        ("failed_sites", ctypes.c_uint64 * 8192),
    )


class ScarceMemory:
    """Directs the allocator of the programs that are started with `prefix`."""

    def __init__(self, cluster: Cluster) -> None:
        path = cluster.path(cluster.site.client, "orders")
        library = build_directory() / "preload/scarce_memory.so"
        assert library.exists(), f"{library} is not built: run make test-programs"
        with open(path, "w+b") as stream:
            stream.truncate(ctypes.sizeof(_Orders))
            self._orders = _Orders.from_buffer(mmap.mmap(stream.fileno(), 0))
        self._orders.frames = SITE_FRAMES
        self.prefix = ["env", f"LD_PRELOAD={library}", f"SCARCE_MEMORY_FILE={path}"]

    def refused(self) -> int:
        return int(self._orders.refused)

    def sweep(self) -> Iterator[None]:
        """In each round one allocation fails, at a new site, until a round meets none."""
        before = None
        while before != self.refused():
            before = self.refused()
            self._orders.armed = 1
            yield
            self.relent()

    def relent(self) -> None:
        """Nothing more fails in this round."""
        self._orders.armed = 0

    @contextmanager
    def famine(self) -> Iterator[None]:
        """Every allocation fails."""
        self._orders.famine = 1
        try:
            yield
        finally:
            self._orders.famine = 0


@contextmanager
def no_descriptors(daemon: Daemon) -> Iterator[None]:
    """It keeps those that it has, and gets EMFILE for any other."""
    pid = daemon.stats()["pid"]
    limit = daemon.machine.call(processes.limit_descriptors, pid, 0)
    try:
        yield
    finally:
        daemon.machine.call(processes.limit_descriptors, pid, limit)


def assert_at_rest(daemon: Daemon, pid: int) -> None:
    """A thread that spins is runnable whenever one looks, however busy the machine is."""
    resting = 0

    def has_rested() -> bool:
        nonlocal resting
        states = daemon.machine.call(processes.thread_states, pid)
        assert states, "it has ended"
        resting = 0 if "R" in states else resting + 1
        return resting == 4

    wait_until("it rests", has_rested)
