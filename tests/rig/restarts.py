"""Kills and replaces a mount's worker."""

import contextlib
import json
import os
import signal

from .cluster import Cluster, program
from .mounts import Mount
from .programs import Json
from .remote import content, processes
from .waiting import wait_until


def worker_of(mount: Mount, other_than: int = 0) -> int:
    """Waits until a worker answers, and returns its pid."""

    def answering() -> int | None:
        stats: Json = {}
        with contextlib.suppress(OSError, json.JSONDecodeError):
            stats = mount.stats()
        return None if stats.get("pid") == other_than else stats.get("pid")

    return wait_until("a new worker answers", answering)


def kill_worker(mount: Mount, number: int = signal.SIGKILL) -> int:
    """Returns the pid of the next one."""
    pid = worker_of(mount)
    mount.machine.call(os.kill, pid, number)
    return worker_of(mount, other_than=pid)


def kill_newborn(mount: Mount) -> None:
    """Kills the worker, and then the next one as soon as it exists."""
    first = worker_of(mount)
    mount.machine.call(os.kill, first, signal.SIGKILL)
    (second,) = wait_until(
        "another starts",
        lambda: set(mount.machine.call(processes.children_of, mount.process.pid)) - {first},
    )
    mount.machine.call(os.kill, second, signal.SIGKILL)
    worker_of(mount, other_than=second)


class Installation:
    """A path at which rdmafs is installed, and can be replaced as a package manager would."""

    def __init__(self, cluster: Cluster) -> None:
        self._machine = cluster.site.client
        self.path = os.path.join(cluster.directory(self._machine, "bin"), "rdmafs")
        self.install_copy()
        # The rig's own program becomes $0, and is left out.
        self.prefix = ["sh", "-c", f'exec {self.path} "$@"']

    def _move_into_place(self) -> None:
        self._machine.call(os.chmod, f"{self.path}.new", 0o755)
        self._machine.call(os.rename, f"{self.path}.new", self.path)

    def install_copy(self) -> None:
        self._machine.run("cp", program("rdmafs"), f"{self.path}.new")
        self._move_into_place()

    def install_script(self, commands: str) -> None:
        self._machine.call(content.write_text, f"{self.path}.new", f"#!/bin/sh\n{commands}\n")
        self._move_into_place()

    def runs_as(self, pid: int) -> bool:
        return self._machine.call(os.path.samefile, f"/proc/{pid}/exe", self.path)
