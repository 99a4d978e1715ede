"""A rollout: many nodes load one model, each through the relays of all."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from rig.cluster import Cluster
from rig.mounts import Mount
from rig.programs import Server
from rig.remote.content import File
from rig.waiting import wait_until

from . import clusters, patterns
from .fleet import Fleet, bytes_sent
from .remote import loader, usage
from .remote.loader import Load, LoadError
from .results import Result, Table, at_most, none
from .settings import Settings

FEW, MANY = 16, 200
PORT_MBIT = 200
_PORT = 7471


@dataclass
class Outcome:
    fastest_seconds: float
    slowest_seconds: float
    copies: float
    busy_cores: float
    alarms: int  # failovers, errors and servers given up, in all mounts and relays
    errors: list[str]

    def row(self, name: str, alone_seconds: float) -> list[str | float]:
        times = [self.fastest_seconds, self.slowest_seconds, self.slowest_seconds / alone_seconds]
        return [name, *times, self.copies, self.busy_cores]


@dataclass
class Rollout:
    cluster: Cluster
    file: File
    origin: Server
    relays: list[Server]
    mounts: list[Mount]

    def load(self, spread_seconds: float = 0, kill_after_seconds: float | None = None) -> Outcome:
        """Each load is timed from its own start."""
        machine = self.cluster.site.client
        paths = [mount.path(self.file.name) for mount in self.mounts]
        gap = spread_seconds / max(len(paths) - 1, 1)
        start, used = time.monotonic(), machine.call(usage.processor_seconds, 1)
        loading = machine.start(
            loader.run_many, patterns.PROGRAM, "direct1m", paths, patterns.AMPLE_SECONDS, gap
        )
        if kill_after_seconds is not None:
            time.sleep(kill_after_seconds)
            for relay in self.relays[::4]:
                relay.process.kill()
        outcomes = loading.result()
        used = machine.call(usage.processor_seconds, 1) - used
        return self._outcome(outcomes, used / (time.monotonic() - start))

    def _outcome(self, outcomes: list[Load | LoadError], busy_cores: float) -> Outcome:
        loads = [each for each in outcomes if isinstance(each, Load)]
        errors = [str(each) for each in outcomes if isinstance(each, LoadError)]
        errors += ["a load ran out of time" for load in loads if load.bytes_read < self.file.size]
        seconds = sorted(load.seconds for load in loads)
        alive = [relay for relay in self.relays if relay.process.status() is None]
        clients = [mount.stats() for mount in self.mounts]
        servers = [relay.stats() for relay in alive]
        alarms = sum(sum(each["errors"].values()) for each in clients + servers)
        clients += [client for each in servers for client in each["relays"]]
        alarms += sum(each["failovers"] for each in clients)
        alarms += sum(mount.process.log().count(" has gone since ") for mount in self.mounts)
        copies = bytes_sent(self.origin) / self.file.size
        return Outcome(seconds[0], seconds[-1], copies, busy_cores, alarms, errors)


def _wait_until_it_has_met_all(mount: Mount) -> None:
    def states() -> set[str]:
        return {server["state"] for server in mount.stats()["servers"]}

    wait_until("the mount has met its servers", lambda: states() == {"ok"}, 300)


@contextmanager
def rollout(nodes: int, size: int, relayed: bool) -> Iterator[Rollout]:
    """Nothing is prepared, and no process has read anything."""
    arena, buffers = ("256M", "768M") if nodes <= FEW else ("32M", "32M")
    with clusters.on_loopback() as cluster:
        fleet = Fleet(cluster, PORT_MBIT)
        file = cluster.publish(File("model.safetensors", size))
        store, *hosts = (fleet.add_host() for _ in range(nodes + 1))
        origin = cluster.serve(addresses=[store.address], prefix=store.prefix, memory=None)
        fleet.name("relays", hosts)
        relays = [
            cluster.relay(
                origin, addresses=[host.address], port=_PORT, prefix=host.prefix, memory=arena
            )
            for host in (hosts if relayed else [])
        ]
        source = f"relays:{_PORT}" if relayed else origin.endpoint
        mounts = [cluster.start_mount(source, prefix=host.prefix, memory=buffers) for host in hosts]
        for mount in mounts:
            mount.wait_until_mounted()
            _wait_until_it_has_met_all(mount)
        yield Rollout(cluster, file, origin, relays, mounts)


def _load(nodes: int, size: int, relayed: bool, **arguments: float) -> Outcome:
    with rollout(nodes, size, relayed) as each:
        return each.load(**arguments)


def few(settings: Settings) -> Result:
    size = settings.size
    alone = _load(1, size, relayed=False)
    length = alone.slowest_seconds
    direct = _load(FEW, size // FEW, relayed=False)
    cases: dict[str, dict[str, float]] = {
        "together": {},
        "starts spread": {"spread_seconds": length},
        "a quarter killed": {"kill_after_seconds": length / 2},
        "spread and killed": {"spread_seconds": length, "kill_after_seconds": length},
    }
    outcomes = {name: _load(FEW, size, relayed=True, **case) for name, case in cases.items()}
    columns = ["", "fastest, s", "slowest, s", "slowest / alone", "copies", "cores busy"]
    rows = [alone.row("one node alone", length)]
    rows += [direct.row(f"{FEW}, no relays, 1/{FEW} of the model", length / FEW)]
    rows += [outcome.row(f"{FEW}, {name}", length) for name, outcome in outcomes.items()]
    errors = [error for each in [alone, direct, *outcomes.values()] for error in each.errors]
    result = Result([Table(f"Ports of {PORT_MBIT} Mbit/s", columns, rows)], notes=errors[:5])
    for name, outcome in outcomes.items():
        times, copies = (2, 2) if cases[name] else (1.5, 1.2)
        result.targets += [
            at_most(f"{name}: slowest / alone", outcome.slowest_seconds / length, times),
            at_most(f"{name}: copies", outcome.copies, copies),
        ]
    unharmed = [outcomes["together"], outcomes["starts spread"]]
    result.targets += [
        none("failed loads", len(errors)),
        none("errors and failovers with no relay killed", sum(each.alarms for each in unharmed)),
    ]
    return result


def _costs(name: str, peaks: Sequence[usage.Footprint]) -> list[list[str | float]]:
    figures: list[tuple[float, ...]] = list(zip(*peaks, strict=True))
    return [
        [f"{name}, median", *(median(each) for each in figures)],
        [f"{name}, most", *(max(each) for each in figures)],
    ]


def many(settings: Settings) -> Result:
    with rollout(MANY, settings.size // 64, relayed=True) as each:
        machine = each.cluster.site.client
        pids = [daemon.stats()["pid"] for daemon in [*each.mounts, *each.relays]]
        machine.call(usage.start_watching, pids)
        outcome = each.load()
        peaks = machine.call(usage.stop_watching)
    costs = _costs("mount", peaks[:MANY]) + _costs("relay", peaks[MANY:])
    columns = ["fastest, s", "slowest, s", "copies", "cores busy"]
    figures = [outcome.fastest_seconds, outcome.slowest_seconds, outcome.copies, outcome.busy_cores]
    tables = [
        Table(f"{MANY} relays and {MANY} mounts", columns, [[*figures]]),
        Table("Each process at its most", ["", "MiB", "threads", "descriptors"], costs),
    ]
    targets = [
        none("failed loads", len(outcome.errors)),
        none("errors and failovers", outcome.alarms),
        at_most("copies", outcome.copies, 1.5),
    ]
    return Result(tables, targets, outcome.errors[:5])
