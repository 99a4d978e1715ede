"""Processor time in each thread for each MiB, which is what limits the speed on a fast card."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from rig.cluster import Cluster, build_directory
from rig.mounts import Mount
from rig.programs import Daemon, Server
from rig.remote.content import MIB, File

from . import clusters, patterns
from .remote import memory, usage
from .results import Cell, Result, Table, at_most
from .settings import Settings

OURS, BASELINE = "this build", "baseline"
MAPPED, LANDING, SERVING, FILLING = LOADS = [
    "mount, a mapped read",
    "mount, landing a resident file",
    "server, from its arena",
    "server, from the page cache",
]


@dataclass
class Figures:
    """Each run's microseconds for each MiB, by load and thread; and its longest turns, in ms."""

    costs: dict[str, list[defaultdict[str, float]]] = field(default_factory=dict)
    turns: dict[str, list[float]] = field(default_factory=dict)

    def cost(self, load: str, thread: str = usage.LOOP) -> float:
        return median(run[thread] for run in self.costs[load])


@contextmanager
def _costs_kept(figures: Figures, load: str, daemon: Daemon, file: File) -> Iterator[None]:
    pid = daemon.stats()["pid"]
    before = daemon.machine.call(usage.thread_nanoseconds, pid)
    yield
    costs = defaultdict[str, float](float)
    for (thread, name), spent in daemon.machine.call(usage.thread_nanoseconds, pid).items():
        costs[name] += (spent - before.get((thread, name), 0)) / 1000 / (file.size / MIB)
    figures.costs.setdefault(load, []).append(costs)


@contextmanager
def _longest_turn_kept(figures: Figures, load: str, daemon: Daemon, place: str) -> Iterator[None]:
    record = f"{place}/{daemon.stats()['pid']}"
    daemon.machine.call(usage.take_longest_turn_ms, record)
    yield
    figures.turns.setdefault(load, []).append(
        daemon.machine.call(usage.take_longest_turn_ms, record)
    )


def _read(mount: Mount, file: File) -> None:
    patterns.load(mount.machine, "mmap", mount.path(file.name))


@contextmanager
def _served(cluster: Cluster, file: File, prefix: list[str]) -> Iterator[Server]:
    server = cluster.serve(addresses=[clusters.LOOPBACK], memory=2 * file.size, prefix=prefix)
    cluster.prepare(server, file)
    yield server
    server.process.terminate()


@contextmanager
def _mounted(
    cluster: Cluster, server: Server, file: File, prefix: list[str], resident: bool = False
) -> Iterator[Mount]:
    budget = 2 * file.size if resident else None
    mount = cluster.mount(server, memory=None, prefix=prefix, resident=budget)
    mount.machine.call(memory.touch_free, 2 * file.size)
    yield mount
    assert not resident or mount.stats()["resident"]["opens"], "the file was not resident"
    mount.unmount()


def _measure_costs(cluster: Cluster, file: File, figures: Figures, resident: bool) -> None:
    with _served(cluster, file, []) as server:
        with (
            _mounted(cluster, server, file, []) as mount,
            _costs_kept(figures, FILLING, server, file),
        ):
            _read(mount, file)
        with (
            _mounted(cluster, server, file, []) as mount,
            _costs_kept(figures, MAPPED, mount, file),
            _costs_kept(figures, SERVING, server, file),
        ):
            _read(mount, file)
        if resident:
            with (
                _mounted(cluster, server, file, [], resident) as mount,
                _costs_kept(figures, LANDING, mount, file),
            ):
                _read(mount, file)


def _measure_turns(cluster: Cluster, file: File, figures: Figures, resident: bool) -> None:
    """Timing each turn costs time, so these are loads of their own."""
    place = cluster.directory(cluster.site.client, "turns")
    library = build_directory() / "preload/loop_turns.so"
    prefix = ["env", f"LD_PRELOAD={library}", f"LOOP_TURNS={place}"]
    with _served(cluster, file, prefix) as server:
        with (
            _mounted(cluster, server, file, prefix) as mount,
            _longest_turn_kept(figures, MAPPED, mount, place),
            _longest_turn_kept(figures, FILLING, server, place),
        ):
            _read(mount, file)
        if resident:
            with (
                _mounted(cluster, server, file, prefix, resident) as mount,
                _longest_turn_kept(figures, LANDING, mount, place),
            ):
                _read(mount, file)


def run(settings: Settings) -> Result:
    builds = {OURS: build_directory()} | (
        {BASELINE: settings.baseline} if settings.baseline else {}
    )
    figures = {name: Figures() for name in builds}
    with clusters.on_loopback() as cluster:
        file = cluster.publish(File("model", 2 * settings.size))
        cluster.site.server.run("sync", f"{cluster.root()}/{file.name}")
        for _ in range(settings.runs):
            for name, build in builds.items():
                cluster.build = build
                _measure_costs(cluster, file, figures[name], resident=name == OURS)
                _measure_turns(cluster, file, figures[name], resident=name == OURS)
    ours = figures[OURS]
    result = Result([_cost_table(figures), _turn_table(figures)])
    if baseline := figures.get(BASELINE):
        for load, against, bound in [
            (LANDING, MAPPED, 1 / 4),
            (MAPPED, MAPPED, 0.6),
            (SERVING, SERVING, 0.333),
            (FILLING, FILLING, 0.333),
        ]:
            ratio = ours.cost(load) / baseline.cost(against)
            result.targets.append(at_most(f"{load}: loop / baseline's", ratio, bound))
    longest = max(median(runs) for runs in ours.turns.values())
    result.targets.append(at_most("longest turn of a loop, ms", longest, 2))
    return result


def _cost_table(figures: dict[str, Figures]) -> Table:
    table = Table("Processor time for each MiB, µs", ["", "threads", *figures], [])
    for load in LOADS:
        having = [each for each in figures.values() if load in each.costs]
        threads = {thread for each in having for run in each.costs[load] for thread in run}
        busy = [name for name in threads if any(each.cost(load, name) >= 1 for each in having)]
        for thread in [usage.LOOP, *sorted(set(busy) - {usage.LOOP})]:
            cells: list[Cell] = [
                each.cost(load, thread) if load in each.costs else "" for each in figures.values()
            ]
            table.rows.append([load, thread, *cells])
    return table


def _turn_table(figures: dict[str, Figures]) -> Table:
    table = Table("The loop's longest turn in a first pass, ms", ["", *figures], [])
    for load in figures[OURS].turns:
        cells: list[Cell] = [
            median(each.turns[load]) if load in each.turns else "" for each in figures.values()
        ]
        table.rows.append([load, *cells])
    return table
