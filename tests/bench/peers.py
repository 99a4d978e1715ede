"""Cold reads through rdmafs and through other FUSE mounts, in turns."""

import os
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from rig.remote.content import File

from . import clusters, patterns, systems
from .patterns import PATTERNS, UNITS
from .remote import memory, usage
from .remote.loader import LoadError
from .results import Cell, Result, Table, at_least, medians
from .settings import Settings
from .systems import System

WANTED = {"seq": 1.5, "direct": 1.3, "mmap": 2, "tensors": 2, "ranks": 2, "rand4k": 1}
# With resident files: of the best peer, and of rdmafs without them.
RESIDENT_WANTED = {
    "seq": (2.5, 1.7),
    "direct": (1.8, 1.3),
    **dict.fromkeys(patterns.MAPPED, (3, 1.8)),
}
LIMIT_SECONDS = 4
CONTENDER_SHARE = 0.6
GIB = 1 << 30


class Run(NamedTuple):
    rate: float
    client_cost: float
    server_cost: float


# By system, then by pattern.
Runs = dict[str, dict[str, list[Run]]]


def run(settings: Settings) -> Result:
    peers = systems.installed_peers()
    notes = [f"{name} is not installed: left out." for name in systems.PEERS if name not in peers]
    with clusters.on_loopback() as cluster, ExitStack() as stack:
        file = cluster.publish(File("model", settings.size))
        serving = {
            name: stack.enter_context(systems.serve(name, cluster, cluster.root(), file.name))
            for name in [*systems.OURS, *peers]
        }
        cluster.site.server.call(os.sync)
        runs = _take_turns(serving, settings.runs, notes)
    rates = {
        name: [median(each.rate for each in runs[name][pattern]) for pattern in PATTERNS]
        for name in runs
    }
    table = Table(UNITS, ["", *PATTERNS], [[name, *rates[name]] for name in rates])
    result = Result([table, _cost_table(runs)], notes=notes)
    for index, pattern in enumerate(PATTERNS):
        best = max((rates[name][index] for name in peers), default=0)
        usual, resident = (rates[name][index] for name in systems.OURS)
        of_peer, of_usual = RESIDENT_WANTED.get(pattern, (0, 0))
        comparisons = [
            (f"{pattern} / best peer", usual, best, WANTED[pattern]),
            (f"{pattern}, resident / best peer", resident, best, of_peer),
            (f"{pattern}, resident / rdmafs", resident, usual, of_usual),
        ]
        result.targets += [
            at_least(name, rate / other, wanted)
            for name, rate, other, wanted in comparisons
            if other and wanted
        ]
    return result


def _take_turns(serving: dict[str, System], rounds: int, notes: list[str]) -> Runs:
    runs: Runs = {name: {pattern: [] for pattern in PATTERNS} for name in serving}
    for system in serving.values():
        _load_cold(system, "seq", patterns.AMPLE_SECONDS)  # Fills the server's memory.
    for _ in range(rounds):
        for pattern in PATTERNS:
            for name in _contenders(runs, pattern):
                try:
                    runs[name][pattern].append(_load_cold(serving[name], pattern, LIMIT_SECONDS))
                except LoadError as error:
                    runs[name][pattern].append(Run(0, 0, 0))
                    notes.append(f"{name} failed, which counts as 0: {error}")
    return runs


def _contenders(runs: Runs, pattern: str) -> list[str]:
    """Everyone at first; after that, no peer that is far behind the best."""
    best = {
        name: max((each.rate for each in runs[name][pattern]), default=0)
        for name in runs
        if name not in systems.OURS
    }
    return [
        *systems.OURS,
        *(name for name in best if best[name] >= CONTENDER_SHARE * max(best.values())),
    ]


def _load_cold(system: System, pattern: str, limit: float) -> Run:
    machine = system.cluster.site.client
    with system.mounted() as mounted:
        path = f"{mounted.point}/{system.file}"
        machine.call(memory.touch_free, 2 * machine.call(os.path.getsize, path))
        pids = [mounted.daemon.pid, system.server.pid]
        before = [machine.call(usage.processor_seconds, pid) for pid in pids]
        load = patterns.load(machine, pattern, path, limit)
        after = [machine.call(usage.processor_seconds, pid) for pid in pids]
    gib = load.bytes_read / GIB
    return Run(load.rate, (after[0] - before[0]) / gib, (after[1] - before[1]) / gib)


def _cost_table(runs: Runs) -> Table:
    def cell(repeats: list[Run]) -> str:
        _, client, server = medians(repeats)
        return f"{client:.2f} + {server:.2f}"

    bulk = [pattern for pattern in PATTERNS if pattern != "rand4k"]
    rows: list[list[Cell]] = [[name, *(cell(runs[name][each]) for each in bulk)] for name in runs]
    return Table("CPU seconds per GiB read, client + server", ["", *bulk], rows)
