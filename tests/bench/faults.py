"""Faults of servers, links and workers. Most last for a `with` block."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from rig.cluster import Cluster
from rig.mounts import Mount
from rig.programs import Json, Server
from rig.remote import processes
from rig.sites import server_address
from rig.waiting import wait_until

Fault = AbstractContextManager[None]


@contextmanager
def killed(cluster: Cluster, server: Server) -> Iterator[None]:
    server.process.kill()
    yield
    cluster.restart(server)


@contextmanager
def frozen(server: Server) -> Iterator[None]:
    server.process.freeze()
    yield
    server.process.thaw()


@contextmanager
def injected(mount: Mount, kind: str, link: int, **arguments: object) -> Iterator[None]:
    mount.fault(kind, link=link, **arguments)
    yield
    # The link may have ended with its worker.
    if any(each["id"] == link for each in mount.links()):
        mount.fault("clear", link=link)


def rail_of(link: Json) -> int:
    return 0 if link["remote"].startswith(f"{server_address(0)}:") else 1


def stop_worker(mount: Mount) -> None:
    _signal_worker(mount, signal.SIGSTOP)


def kill_worker(mount: Mount) -> None:
    _signal_worker(mount, signal.SIGKILL)


def _signal_worker(mount: Mount, number: int) -> None:
    """Returns when another worker answers."""

    def another_answers() -> bool:
        # A worker that a hung disk keeps from dying takes connections, and never answers them.
        with suppress(OSError, ValueError):
            request = mount.control, b'{"cmd": "stats"}', 0.5
            reply = mount.machine.call(processes.exchange_line, *request)
            return bool(json.loads(reply)["pid"] != worker)
        return False

    def children() -> set[int]:
        return set(mount.machine.call(processes.children_of, mount.process.pid))

    worker, before = mount.stats()["pid"], children()
    mount.machine.call(os.kill, worker, number)
    wait_until("another worker starts", lambda: children() - before)
    wait_until("another worker answers", another_answers)
