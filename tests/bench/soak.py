"""Checked reads through a long storm of random faults."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from rig.cluster import build_directory
from rig.mounts import Mount
from rig.programs import Daemon, Server
from rig.remote.content import MIB, File, shard_name

from . import clusters
from .faults import Storm
from .remote import readers, usage
from .remote.readers import Habit, Tally
from .results import Cell, Result, Table, Target, at_least, at_most, none
from .settings import Settings

FILES = [File(f"shard{seed}", 48 * MIB + 4321, seed) for seed in range(4)]
# Two of these fit in the resident budget at a time, and none of the files above does.
SHARDS = [File(shard_name(index, 4), 18 * MIB + 77, 10 + index) for index in range(4)]
HABITS = [
    Habit(FILES[0], "direct"),
    Habit(FILES[1], "direct", scattered=True),
    Habit(FILES[1], "buffered"),
    Habit(FILES[2], "mmap"),
    Habit(FILES[3], "mmap", scattered=True),
    *readers.shard_habits(SHARDS),
]
SPELL_SECONDS = 20
FAULTS_PER_SECOND = 1000 / 600
COUNTERS = ["failovers", "recoveries", "checksum_errors", "fatal_errors", "lease_expiries"]
RESIDENT_COUNTERS = ["opens", "landed", "evictions"]


class Sample(NamedTuple):
    seconds: float
    mount_mib: float
    mount_descriptors: float
    server_mib: float
    server_descriptors: float
    other_servers_mib: float
    other_servers_descriptors: float


def run(settings: Settings) -> Result:
    logs = build_directory() / "bench"
    with clusters.on_two_rails() as cluster, open(logs / "soak-faults.log", "w") as journal:
        servers = clusters.serve_replicas(cluster, FILES + SHARDS, 3, memory="32M", lease_time="2s")
        mount = cluster.mount(*servers, memory="32M", max_rate="96M", timeout="20s", resident="40M")
        storm = Storm(cluster, mount, servers, settings.seed, journal)
        mount.machine.call(readers.start, mount.point, HABITS, settings.seed)
        samples = _endure(storm, mount, servers, settings.soak_seconds, logs / "soak-mount.log")
        tallies = mount.machine.call(readers.stop)
        stats = mount.stats()
    totals: list[list[Cell]] = [
        ["seed", str(settings.seed)],
        ["MiB read and checked", sum(tally.bytes_read for tally in tallies) // MIB],
        ["MiB fetched", stats["bytes"]["remote"] // MIB],
        ["longest stall, s", max(tally.longest_seconds for tally in tallies)],
    ]
    totals += [[f"`{name}`", stats[name]] for name in COUNTERS]
    totals += [[f"`resident.{name}`", stats["resident"][name]] for name in RESIDENT_COUNTERS]
    totals += [[f"faults: {kind}", count] for kind, count in sorted(storm.counts.items())]
    tables = [Table("Totals", ["", "count"], totals), _usage_table(samples)]
    targets = [
        at_least("faults", storm.counts.total(), round(settings.soak_seconds * FAULTS_PER_SECOND)),
        at_least("resident files landed", stats["resident"]["landed"], 1),
        *_reader_targets(tallies),
        *_growth_targets(samples),
    ]
    return Result(tables, targets, [line for each in tallies for line in _complaints(each)[:5]])


def _endure(
    storm: Storm, mount: Mount, servers: list[Server], seconds: float, log: Path
) -> list[Sample]:
    """Samples between spells, once every link is back, so that the samples are comparable."""
    start = time.monotonic()
    samples = []
    while (left := start + seconds - time.monotonic()) > 0:
        try:
            storm.blow(min(left, SPELL_SECONDS))
            mount.wait_until_healthy()
        finally:
            log.write_text(mount.process.log())
        others = map(max, *(_usage(server) for server in servers[1:]))
        elapsed = round(time.monotonic() - start)
        samples.append(Sample(elapsed, *_usage(mount), *_usage(servers[0]), *others))
        errors = sum(len(_complaints(each)) for each in mount.machine.call(readers.tallies))
        print(f"  {elapsed} s: {storm.counts.total()} faults, {errors} bad reads", flush=True)
    return samples


def _usage(daemon: Daemon) -> list[float]:
    pid, call = daemon.stats()["pid"], daemon.machine.call
    return [call(usage.private_mib, pid), call(usage.descriptors, pid)]


def _complaints(tally: Tally) -> list[str]:
    return tally.wrong + tally.failed


def _usage_table(samples: list[Sample]) -> Table:
    owners = ["mount", "server never killed", "largest other server"]
    columns = ["s", *(f"{owner}, {unit}" for owner in owners for unit in ("MiB", "descriptors"))]
    shown = [*samples[: -1 : math.ceil(len(samples) / 6)], samples[-1]]
    return Table("Private memory and descriptors", columns, [list(each) for each in shown])


def _reader_targets(tallies: list[Tally]) -> list[Target]:
    return [
        none("reads with wrong bytes", sum(len(tally.wrong) for tally in tallies)),
        none("failed reads", sum(len(tally.failed) for tally in tallies)),
    ]


def _peaks(samples: list[Sample]) -> list[float]:
    return [max(figures) for figures in zip(*samples, strict=True)]


def _growth_targets(samples: list[Sample]) -> list[Target]:
    """Flat means that the peak of the last third is hardly above that of the first."""
    third = math.ceil(len(samples) / 3)
    first, last = _peaks(samples[:third]), _peaks(samples[-third:])
    growth = Sample(*(after - before for before, after in zip(first, last, strict=True)))
    return [
        at_most("growth of the mount, MiB", growth.mount_mib, 4),
        at_most("growth of the mount, descriptors", growth.mount_descriptors, 4),
        at_most("growth of the server, MiB", growth.server_mib, 4),
        at_most("growth of the server, descriptors", growth.server_descriptors, 4),
    ]
