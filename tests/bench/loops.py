"""Processor time in each thread for each MiB, which is what limits the speed on a fast card."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from rig.cluster import Cluster, build_directory, unused_port
from rig.mounts import Mount
from rig.programs import Daemon, Json, Server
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
# The most that the loop may take in a load, as a part of the baseline's in another.
BOUNDS = [
    (LANDING, MAPPED, 0.25),
    (MAPPED, MAPPED, 0.6),
    (SERVING, SERVING, 0.333),
    (FILLING, FILLING, 0.333),
]
GIGABITS = [100, 400, 3200]


@dataclass
class Figures:
    """For each load and run: µs for each MiB by thread, the longest turn in ms, and MiB/s."""

    costs: dict[str, list[defaultdict[str, float]]] = field(default_factory=dict)
    turns: dict[str, list[float]] = field(default_factory=dict)
    rates: dict[str, list[float]] = field(default_factory=dict)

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
    longest = daemon.machine.call(usage.take_longest_turn_ms, record)
    figures.turns.setdefault(load, []).append(longest)


@dataclass(frozen=True)
class Setup:
    """A file, and how to serve it on `listen` and to mount it from `address`."""

    cluster: Cluster
    file: File
    listen: str = clusters.LOOPBACK
    address: str = clusters.LOOPBACK
    server_options: Json = field(default_factory=dict)
    mount_options: Json = field(default_factory=dict)

    @contextmanager
    def served(self, prefix: Sequence[str] = ()) -> Iterator[Server]:
        port = unused_port()
        options: Json = {"memory": 2 * self.file.size, **self.server_options}
        server = self.cluster.serve(addresses=[self.listen], port=port, prefix=prefix, **options)
        server.endpoint = f"{self.address}:{port}"
        self.cluster.prepare(server, self.file)
        yield server
        server.process.terminate()

    @contextmanager
    def mounted(
        self, server: Server, prefix: Sequence[str] = (), resident: bool = False
    ) -> Iterator[Mount]:
        options = {"memory": None, "resident": 2 * self.file.size if resident else None}
        mount = self.cluster.mount(server, prefix=prefix, **(options | self.mount_options))
        mount.machine.call(memory.touch_free, 2 * self.file.size)
        yield mount
        mount.unmount()

    def read(self, mount: Mount) -> float:
        """MiB/s."""
        return patterns.load(mount.machine, "mmap", mount.path(self.file.name)).rate


def _has_resident_files(mount: Mount) -> bool:
    return bool(mount.stats().get("resident", {}).get("enabled"))


def _measure_costs(setup: Setup, figures: Figures, resident: bool) -> None:
    file = setup.file
    with setup.served() as server:
        with setup.mounted(server) as mount, _costs_kept(figures, FILLING, server, file):
            setup.read(mount)
        with (
            setup.mounted(server) as mount,
            _costs_kept(figures, MAPPED, mount, file),
            _costs_kept(figures, SERVING, server, file),
        ):
            figures.rates.setdefault(MAPPED, []).append(setup.read(mount))
        with setup.mounted(server, resident=resident) as mount:
            if _has_resident_files(mount):
                with _costs_kept(figures, LANDING, mount, file):
                    figures.rates.setdefault(LANDING, []).append(setup.read(mount))
                assert mount.stats()["resident"]["opens"], "the file was not resident"


def _measure_turns(setup: Setup, figures: Figures, resident: bool) -> None:
    """Timing each turn costs time, so these are loads of their own."""
    cluster, site = setup.cluster, setup.cluster.site
    there, here = (cluster.directory(machine, "turns") for machine in (site.server, site.client))
    preload = ["env", f"LD_PRELOAD={build_directory()}/preload/loop_turns.so"]
    prefix = [*preload, f"LOOP_TURNS={here}"]
    with setup.served([*preload, f"LOOP_TURNS={there}"]) as server:
        with (
            setup.mounted(server, prefix) as mount,
            _longest_turn_kept(figures, MAPPED, mount, here),
            _longest_turn_kept(figures, FILLING, server, there),
        ):
            setup.read(mount)
        with setup.mounted(server, prefix, resident) as mount:
            if _has_resident_files(mount):
                with _longest_turn_kept(figures, LANDING, mount, here):
                    setup.read(mount)


def run(settings: Settings) -> Result:
    with clusters.on_loopback() as cluster:
        return measure(Setup(cluster, publish(cluster, settings)), settings)[0]


def publish(cluster: Cluster, settings: Settings) -> File:
    file = cluster.publish(File("model", 2 * settings.size))
    cluster.site.server.run("sync", f"{cluster.root()}/{file.name}")
    return file


def measure(setup: Setup, settings: Settings) -> tuple[Result, Figures]:
    """Also returns this build's figures."""
    builds = {BASELINE: settings.baseline.resolve()} if settings.baseline else {}
    builds[OURS] = build_directory()
    figures = {name: Figures() for name in builds}
    for _ in range(settings.runs):
        for name, build in builds.items():
            setup.cluster.build = build
            _measure_costs(setup, figures[name], resident=name == OURS)
            _measure_turns(setup, figures[name], resident=name == OURS)
    ours = figures[OURS]
    result = Result([_cost_table(figures), _turn_table(figures), _arithmetic_table(ours)])
    for load, against, bound in BOUNDS if settings.baseline else []:
        if load in ours.costs:
            ratio = ours.cost(load) / figures[BASELINE].cost(against)
            result.targets.append(at_most(f"{load}: loop / baseline's", ratio, bound))
    longest = max(median(runs) for runs in ours.turns.values())
    result.targets.append(at_most("longest turn of a loop, ms", longest, 2))
    return result, ours


def _busy_threads(load: str, builds: Iterable[Figures]) -> list[str]:
    """The loop, and the others that have used a microsecond for each MiB in some build."""
    busy = {
        thread
        for each in builds
        for run in each.costs.get(load, [])
        for thread in list(run)
        if each.cost(load, thread) >= 1
    }
    return [usage.LOOP, *sorted(busy - {usage.LOOP})]


def _arithmetic_table(figures: Figures) -> Table:
    columns = ["", "threads", *(f"{gigabits:,} Gb/s" for gigabits in GIGABITS)]
    table = Table("Arithmetic, not a measurement: the cores that a speed would take", columns, [])
    for load in sorted(figures.costs, key=LOADS.index):
        for thread in _busy_threads(load, [figures]):
            cores_per_gigabit = figures.cost(load, thread) / 1e6 * 1e9 / 8 / MIB
            cells: list[Cell] = [round(cores_per_gigabit * each, 2) for each in GIGABITS]
            table.rows.append([load, thread, *cells])
    return table


def _cost_table(figures: dict[str, Figures]) -> Table:
    table = Table("Processor time for each MiB, µs", ["", "threads", *figures], [])
    for load in sorted(figures[OURS].costs, key=LOADS.index):
        for thread in _busy_threads(load, figures.values()):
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
