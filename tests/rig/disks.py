"""Disks that can be made slow, or to hang."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from .cluster import Cluster, build_directory
from .machine import Machine
from .remote import meddling, processes
from .waiting import wait_until

HANG = -1
FAIL = -2  # for data only: reads give EIO


class DelayedDisk:
    """Shows the directory `platter` at `point`, for reading and writing, and with no cache.

    Write to `platter` to prepare files. A caller that the disk holds cannot be killed.
    """

    def __init__(self, cluster: Cluster, machine: Machine, point: str, platter: str) -> None:
        self.point = point
        self.platter = platter
        self._machine = machine
        self._knob = f"{platter}.knob"
        self.delay(0)
        program = str(build_directory() / "delayed-disk")
        cluster.spawn(machine, program, platter, point, self._knob, kind="disk")
        cluster.before_stopping(self.mend)
        wait_until("the disk is mounted", lambda: machine.call(processes.mounts_on, point))

    @classmethod
    def as_root(cls, cluster: Cluster, root: str, platter: str) -> "DelayedDisk":
        """On the server's machine, the root `root` shows what is in the root `platter`."""
        return cls(cluster, cluster.site.server, cluster.root(root), cluster.root(platter))

    def delay(self, names_ms: int, data_ms: int | None = None) -> None:
        """Each call takes this long, or HANG. By default, data is as slow as names are."""
        delays = struct.pack("ii", names_ms, names_ms if data_ms is None else data_ms)
        self._machine.call(meddling.overwrite_start, self._knob, delays)

    def hang(self) -> None:
        self.delay(HANG)

    def mend(self) -> None:
        self.delay(0)

    @contextmanager
    def delayed(self, names_ms: int, data_ms: int | None = None) -> Iterator[None]:
        self.delay(names_ms, data_ms)
        try:
            yield
        finally:
            self.mend()
