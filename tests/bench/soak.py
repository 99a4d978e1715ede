"""Checked reads through a long storm of random faults, on several sites at once."""

import itertools
import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rig import sites
from rig.cluster import Cluster, build_directory
from rig.disks import DelayedDisk
from rig.machine import Machine, finish
from rig.programs import Daemon
from rig.remote import content
from rig.remote.content import MIB, File, shard_name

from . import clusters
from .remote import logs, readers, usage
from .remote.readers import LONGEST_STALL_SECONDS, Habit, Tally
from .results import Cell, Result, Table, Target, at_least, at_most, none
from .settings import Settings
from .storm import KINDS, Node, Store, Storm

# The files in this directory are on a delayed disk at every site, and the others at some.
DEEP = "deep"
FILES = [
    File(f"{directory}/file{seed}", 24 * MIB + 4321, seed)
    for seed, directory in enumerate([DEEP, DEEP, DEEP, "plain"])
]
SMALL = [File(f"{DEEP}/small/{seed}", 5000, seed) for seed in range(4)]
# Two of these fit in the resident budget at a time, and none of the files above does.
SHARDS = [
    File(f"{DEEP}/model/{shard_name(index, 4)}", 6 * MIB + 77, 10 + index) for index in range(4)
]
CONFIG = File(f"{DEEP}/model/config.json", 700)
REPLACED = File(f"{DEEP}/changing/file", 24 * MIB)
PAUSE_SECONDS = 0.25
SITES = 6
SPELL_SECONDS = 30


def _names(files: list[File]) -> tuple[str, ...]:
    return tuple(os.path.basename(file.name) for file in files)


HABITS = [
    replace(habit, pause=PAUSE_SECONDS)
    for habit in [
        Habit(FILES[0], "direct"),
        Habit(FILES[1], "direct", scattered=True),
        Habit(FILES[1], "buffered"),
        Habit(FILES[2], "mmap", scattered=True),
        Habit(FILES[3], "mmap"),
        Habit(SMALL[0], "direct", later=tuple(SMALL[1:]), names=_names(SMALL)),
        Habit(CONFIG, "direct", names=_names([CONFIG, *SHARDS])),
        *readers.shard_habits(SHARDS),
    ]
]


class Usage(NamedTuple):
    worker_mib: float
    worker_descriptors: float
    supervisor_mib: float
    supervisor_descriptors: float
    server_mib: float
    server_descriptors: float


@dataclass
class Record:
    """What one site has seen."""

    counts: Counter[str] = field(default_factory=Counter)
    pairs: set[frozenset[str]] = field(default_factory=set)
    tallies: list[Tally] = field(default_factory=list)
    samples: list[Usage] = field(default_factory=list)
    landed: int = 0


def run(settings: Settings) -> Result:
    with ThreadPoolExecutor(SITES) as pool:
        records = list(pool.map(_run_site, range(SITES), itertools.repeat(settings)))
    counts = sum((record.counts for record in records), Counter[str]())
    tallies = [tally for record in records for tally in record.tallies]
    pairs = {pair for record in records for pair in record.pairs if len(pair) == 2}
    kinds = len(set(KINDS))
    totals: list[list[Cell]] = [
        ["seed", str(settings.seed)],
        ["MiB read and checked", sum(tally.bytes_read for tally in tallies) // MIB],
        [f"pairs of kinds that overlapped, of {kinds * (kinds - 1) // 2}", len(pairs)],
    ]
    totals += [[f"faults: {kind}", count] for kind, count in sorted(counts.items())]
    longest = max(tally.longest_seconds for tally in tallies)
    targets = [
        at_least("faults", counts.total(), settings.soak_faults),
        at_least("resident files landed", sum(record.landed for record in records), 1),
        none("wrong bytes or names", sum(len(tally.wrong) for tally in tallies)),
        none("failed calls", sum(len(tally.failed) for tally in tallies)),
        at_most("longest stall, s", longest, LONGEST_STALL_SECONDS),
        *_growth_targets(records),
    ]
    notes = [
        f"site {index}: {line}"
        for index, record in enumerate(records)
        for line in _complaints(record.tallies)[:10]
    ]
    return Result([Table("Totals", ["", "count"], totals)], targets, notes)


def _run_site(index: int, settings: Settings) -> Record:
    """Samples between spells, once every link is back, so that the samples are comparable."""
    stem, record = build_directory() / "bench" / f"soak{index}", Record()
    seed = settings.seed * SITES + index
    with clusters.on_two_rails() as cluster, open(f"{stem}-faults.log", "w") as journal:
        stores, node = _set_up(cluster, index)
        mount, storm = node.mount, Storm(cluster, node, stores, seed, journal)
        roots = [cluster.root(f"platter{number}") for number in range(len(stores))]
        mount.machine.call(logs.follow, f"{mount.process.name}.log", f"{stem}-mount.log")
        mount.machine.call(readers.start, mount.point, HABITS, seed)
        while storm.counts.total() * SITES < settings.soak_faults:
            file = replace(REPLACED, seed=100 * len(record.samples))
            habit = Habit(file, "direct", scattered=True, pause=PAUSE_SECONDS)
            replacing = mount.machine.start(
                readers.read_across_replacements, mount.point, habit, roots, SPELL_SECONDS - 6
            )
            storm.blow(SPELL_SECONDS)
            record.tallies.append(finish(replacing))
            mount.wait_until_healthy()
            record.landed += mount.stats()["resident"]["landed"]
            supervisor = _usage_of(mount.machine, mount.process.pid)
            record.samples.append(Usage(*_usage(mount), *supervisor, *_usage(stores[0].server)))
            storm.note(f"usage: {record.samples[-1]}")
            bad = _complaints(record.tallies + mount.machine.call(readers.tallies))
            stem.with_name(f"{stem.name}-readers.log").write_text("\n".join(bad))
            print(f"  site {index}: {storm.counts.total()} faults, {len(bad)} bad", flush=True)
        record.tallies += mount.machine.call(readers.stop)
    return replace(record, counts=storm.counts, pairs=storm.pairs)


def _disk(cluster: Cluster, machine: Machine, name: str) -> DelayedDisk:
    point, platter = (cluster.directory(machine, each) for each in (name, f"{name}-platter"))
    return DelayedDisk(cluster, machine, point, platter)


def _set_up(cluster: Cluster, site: int) -> tuple[list[Store], Node]:
    as_submount, cached = site % 2 == 1, site % 3 != 2
    client = cluster.site.client
    key, cache = _disk(cluster, client, "key"), _disk(cluster, client, "cache") if cached else None
    client.call(content.write_text, f"{key.platter}/key", os.urandom(32).hex())
    stores = [_store(cluster, number, f"{key.platter}/key", as_submount) for number in range(3)]
    mount = cluster.mount(
        *(store.server for store in stores),
        memory="16M",
        timeout="20s",
        attr_timeout="1s",
        resident="17M",
        resident_min="4M",
        key_file=f"{key.point}/key",
        cache_dir=cache.point if cache else None,
        cache_size="32M" if cache else None,
    )
    return stores, Node(mount, cache, key, keeps_its_worker=site == 0)


def _store(cluster: Cluster, number: int, key_file: str, as_submount: bool) -> Store:
    root, platter = f"replica{number}", f"platter{number}"
    files = [*FILES, *SMALL, *SHARDS, CONFIG]
    for file in files:
        cluster.publish(file, root if as_submount and not file.name.startswith(DEEP) else platter)
    inner = f"/{DEEP}" if as_submount else ""
    export = DelayedDisk.as_root(cluster, root + inner, platter + inner)
    state = _disk(cluster, cluster.site.server, f"state{number}")
    server = cluster.serve(
        root,
        addresses=[sites.server_address(rail) for rail in range(2)],
        memory="32M",
        lease_time="2s",
        state_dir=state.point,
        key_file=key_file,
    )
    for file in files:
        cluster.prepare(server, file)
    return Store(server, export, state)


def _usage(daemon: Daemon) -> list[float]:
    return _usage_of(daemon.machine, daemon.stats()["pid"])


def _usage_of(machine: Machine, pid: int) -> list[float]:
    figures = usage.private_mib_beside_buffers, usage.descriptors
    return [machine.call(figure, pid) for figure in figures]


def _complaints(tallies: list[Tally]) -> list[str]:
    return sorted(line for each in tallies for line in each.wrong + each.failed + each.stalled)


def _peaks(samples: list[Usage]) -> Usage:
    return Usage(*[max(figures) for figures in zip(*samples, strict=True)])


def _growth(samples: list[Usage]) -> Usage:
    """The peak of the last third, less that of the first."""
    third = math.ceil(len(samples) / 3)
    first, last = _peaks(samples[:third]), _peaks(samples[-third:])
    return Usage(*[after - before for before, after in zip(first, last, strict=True)])


def _growth_targets(records: list[Record]) -> list[Target]:
    """Only the first site keeps one worker from start to end."""
    growths = [_growth(record.samples) for record in records]
    worst = _peaks(growths)
    figures = {
        "worker, MiB": growths[0].worker_mib,
        "worker, descriptors": growths[0].worker_descriptors,
        "supervisors, MiB": worst.supervisor_mib,
        "supervisors, descriptors": worst.supervisor_descriptors,
        "servers, MiB": worst.server_mib,
        "servers, descriptors": worst.server_descriptors,
    }
    return [at_most(f"growth of the {name}", growth, 4) for name, growth in figures.items()]
