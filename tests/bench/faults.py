"""Faults that last for a `with` block, and a seeded storm of them that spares one path."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TextIO

from rig import rails
from rig.cluster import Cluster
from rig.mounts import Mount
from rig.programs import Json, Server
from rig.sites import server_address

Fault = AbstractContextManager[None]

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
SERVER_KINDS = ["killed server", "frozen server"]
MEAN_GAP_SECONDS = 0.3
LONGEST_FAULT_SECONDS = 4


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
def injected(mount: Mount, kind: str, link: int | str, **arguments: object) -> Iterator[None]:
    mount.fault(kind, link=link, **arguments)
    yield
    mount.fault("clear", link=link)


def rail_of(link: Json) -> int:
    return 0 if link["remote"].startswith(f"{server_address(0)}:") else 1


@dataclass
class _Active:
    until: float
    undo: ExitStack


class Storm:
    """Faults overlap, but never touch the links to one server over one rail.

    The first server is never killed, so that its memory can be followed from start to end.
    """

    def __init__(
        self, cluster: Cluster, mount: Mount, servers: list[Server], seed: int, journal: TextIO
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._cluster = cluster
        self._mount = mount
        self._servers = servers
        self._journal = journal
        self._random = random.Random(seed)
        self._active: dict[str, _Active] = {}

    def blow(self, seconds: float) -> None:
        """Chooses a path to spare, injects faults for this long, and heals them all."""
        spared = self._random.choice(self._servers), self._random.randrange(2)
        self._note(f"sparing {spared[0].endpoint} on rail {spared[1]}")
        links = self._mount.links()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._heal(due=time.monotonic())
            self._begin(*self._draw(links, *spared))
            time.sleep(self._random.expovariate(1 / MEAN_GAP_SECONDS))
        self._heal(due=float("inf"))

    def _draw(self, links: list[Json], spared: Server, spared_rail: int) -> tuple[str, str, Fault]:
        """A kind, its victim, and the fault."""
        kind = self._random.choice([*LINK_KINDS * 3, *RAIL_KINDS, *SERVER_KINDS * 2])
        if kind in RAIL_KINDS:
            rail = 1 - spared_rail
            return kind, f"rail {rail}", RAIL_KINDS[kind](self._cluster.site, rail)
        if kind in SERVER_KINDS:
            kill = kind == "killed server"
            candidates = self._servers[1:] if kill else self._servers
            server = self._random.choice([each for each in candidates if each is not spared])
            return kind, server.endpoint, killed(self._cluster, server) if kill else frozen(server)
        exposed = [
            link["id"]
            for link in links
            if link["server"] != spared.endpoint
            or (rail_of(link) != spared_rail and kind != "control_error")
        ]
        link_id, arguments = self._random.choice(exposed), self._draw_arguments(kind)
        return kind, f"link {link_id}", injected(self._mount, kind, link_id, **arguments)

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

    def _begin(self, kind: str, victim: str, fault: Fault) -> None:
        seconds = self._random.uniform(0, LONGEST_FAULT_SECONDS)
        if victim in self._active:
            return
        self._note(f"{victim}: {kind}")
        self._active[victim] = _Active(time.monotonic() + seconds, ExitStack())
        self._active[victim].undo.enter_context(fault)
        self.counts[kind] += 1

    def _heal(self, due: float) -> None:
        for victim in [name for name, active in self._active.items() if active.until <= due]:
            self._active.pop(victim).undo.close()
            self._note(f"{victim}: healed")

    def _note(self, text: str) -> None:
        print(time.strftime("%T"), text, file=self._journal, flush=True)
