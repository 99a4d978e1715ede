"""A seeded storm of faults that spares one path."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import TextIO

from rig import rails
from rig.cluster import Cluster
from rig.disks import HANG, DelayedDisk
from rig.mounts import Mount
from rig.programs import Json, Server

from . import faults
from .faults import Fault

STATUSES = ["WR_FLUSH_ERR", "RETRY_EXC_ERR", "REM_ACCESS_ERR", "GENERAL_ERR"]
LINK_KINDS = [
    *["delay", "stall", "qp_error", "post_error", "completion", "corrupt", "unreachable"],
    "control_error",
]
RAIL_KINDS = {
    "silent rail": rails.silenced,
    "port down": rails.link_down,
    "address removed": rails.device_removed,
}
WORKER_KINDS = {"stopped worker": faults.stop_worker, "killed worker": faults.kill_worker}
SERVER_KINDS = ["killed server", "frozen server"]
DISK_KINDS = [
    f"{how} {disk}"
    for disk in ["export"] * 2 + ["state directory", "cache disk", "key disk"]
    for how in ("hung", "slow")
]
KINDS = [*LINK_KINDS * 3, *RAIL_KINDS, *SERVER_KINDS * 3, *DISK_KINDS * 3, *WORKER_KINDS]
MEAN_GAP_SECONDS = 0.1
# Twice the longest stall that is allowed, so that waiting for a fault to heal does not pass.
LONGEST_FAULT_SECONDS = 6
# One call of a reader should not meet two faults of the worker.
LEAST_WORKER_SECONDS = 6


@dataclass(frozen=True)
class Store:
    server: Server
    export: DelayedDisk
    state: DelayedDisk


@dataclass(frozen=True)
class Node:
    mount: Mount
    cache: DelayedDisk | None
    key: DelayedDisk
    keeps_its_worker: bool


@dataclass
class _Active:
    kind: str
    until: float
    undo: ExitStack


class Storm:
    """Faults overlap, but never touch one server, its export, or the links to it over one rail.

    The first server is never killed, so that its memory can be followed from start to end.
    `pairs` has each two kinds that have overlapped.
    """

    def __init__(
        self, cluster: Cluster, node: Node, stores: list[Store], seed: int, journal: TextIO
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.pairs: set[frozenset[str]] = set()
        self._cluster = cluster
        self._node = node
        self._stores = stores
        self._journal = journal
        self._random = random.Random(seed)
        self._active: dict[str, _Active] = {}
        self._worker_since = time.monotonic()

    def blow(self, seconds: float) -> None:
        """Chooses a path to spare, injects faults for this long, and heals them all."""
        spared, rail = self._random.choice(self._stores), self._random.randrange(2)
        self.note(f"sparing {spared.server.endpoint} on rail {rail}")
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._heal(due=time.monotonic())
            kind = self._random.choice(KINDS)
            if kind in WORKER_KINDS:
                self._replace_worker(kind)
            elif drawn := self._draw(kind, spared, rail):
                self._begin(kind, *drawn)
            time.sleep(self._random.expovariate(1 / MEAN_GAP_SECONDS))
        self._heal(due=float("inf"))

    def _draw(self, kind: str, spared: Store, spared_rail: int) -> tuple[str, Fault] | None:
        """A victim and its fault, if there can be one of this kind."""
        if kind in RAIL_KINDS:
            rail = 1 - spared_rail
            return f"rail {rail}", RAIL_KINDS[kind](self._cluster.site, rail)
        if kind in DISK_KINDS:
            return self._draw_disk_fault(kind, spared)
        if kind == "killed server":
            server = self._draw_store(self._stores[1:], spared).server
            return server.endpoint, faults.killed(self._cluster, server)
        if kind == "frozen server":
            server = self._draw_store(self._stores, spared).server
            return server.endpoint, faults.frozen(server)
        exposed = [
            link["id"]
            for link in self._node.mount.links()
            if link["server"] != spared.server.endpoint
            or (faults.rail_of(link) != spared_rail and kind != "control_error")
        ]
        if not exposed:
            return None
        link_id, arguments = self._random.choice(exposed), self._draw_arguments(kind)
        self.note(f"link {link_id}: drew {arguments}")
        return f"link {link_id}", faults.injected(self._node.mount, kind, link_id, **arguments)

    def _draw_store(self, stores: list[Store], spared: Store) -> Store:
        return self._random.choice([each for each in stores if each is not spared])

    def _draw_disk_fault(self, kind: str, spared: Store) -> tuple[str, Fault] | None:
        """A server and its disks are one victim: a process that a disk holds cannot be stopped."""
        how, _, victim = kind.partition(" ")
        if victim == "export":
            store = self._draw_store(self._stores, spared)
            victim, disk = store.server.endpoint, store.export
        elif victim == "state directory":
            store = self._random.choice(self._stores)
            victim, disk = store.server.endpoint, store.state
        elif victim == "key disk":
            disk = self._node.key
        elif self._node.cache:
            disk = self._node.cache
        else:
            return None
        delay = HANG if how == "hung" else self._random.choice([50, 300, 1500])
        names, data = self._random.choice([(delay, delay), (delay, delay), (0, delay), (delay, 0)])
        self.note(f"{victim}: drew {names} ms for names, {data} ms for data")
        return victim, disk.delayed(names, data)

    def _draw_arguments(self, kind: str) -> Json:
        choice = self._random.choice
        by_kind: dict[str, Json] = {
            "delay": {"delay_us": choice([1000, 30_000, 400_000, 2_500_000])},
            "post_error": {"errno": choice(["EAGAIN", "ENOMEM", "EINVAL"])},
            "completion": {"status": choice(STATUSES), "synthesize": choice([True, False])},
        }
        arguments = by_kind.get(kind, {})
        if kind not in ("qp_error", "unreachable") and choice([True, False]):
            arguments["count"] = self._random.randint(1, 5)
        return arguments

    def _count(self, kind: str, victim: str) -> None:
        self.note(f"{victim}: {kind}")
        self.counts[kind] += 1
        self.pairs |= {frozenset([kind, other.kind]) for other in self._active.values()}

    def _begin(self, kind: str, victim: str, fault: Fault) -> None:
        seconds = self._random.uniform(0, LONGEST_FAULT_SECONDS)
        if victim in self._active:
            return
        self._count(kind, victim)
        self._active[victim] = _Active(kind, time.monotonic() + seconds, ExitStack())
        self._active[victim].undo.enter_context(fault)

    def _replace_worker(self, kind: str) -> None:
        """The supervisor heals this fault. The faults of links end with the worker."""
        age = time.monotonic() - self._worker_since
        if self._node.keeps_its_worker or age < LEAST_WORKER_SECONDS:
            return
        self._count(kind, "worker")
        WORKER_KINDS[kind](self._node.mount)
        self.note("worker: replaced")
        self._worker_since = time.monotonic()
        for active in self._active.values():
            active.until = 0 if active.kind in LINK_KINDS else active.until

    def _heal(self, due: float) -> None:
        for victim in [name for name, active in self._active.items() if active.until <= due]:
            self._active.pop(victim).undo.close()
            self.note(f"{victim}: healed")

    def note(self, text: str) -> None:
        print(datetime.now().time(), text, file=self._journal, flush=True)
