"""How long readers wait when the mount's worker is killed or upgraded."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

from rig.cluster import Cluster
from rig.mounts import Mount
from rig.remote import streams, trees
from rig.remote.content import MIB, File, shard_name
from rig.restarts import kill_worker
from rig.waiting import wait_until

from . import clusters
from .remote import readers
from .results import Result, Table, at_most, none
from .settings import Settings

KILLS = 200
UPGRADES = 20
WANTED_MILLISECONDS = 500
NAMES = [f"shard-{number:04}" for number in range(300)]
# The budget holds three of these, so they are landed and evicted all the time. The load's other
# file must be larger than the budget, and is then read as usual.
SHARDS = [File(shard_name(index, 5), 3 * MIB + 77, index) for index in range(5)]
RESIDENT: dict[str, Any] = {"resident": "10M", "resident_min": "2M"}


@contextmanager
def mixed_load(cluster: Cluster, mount: Mount, file: File) -> Iterator[list[str]]:
    """Direct, buffered, mapped and resident readers, and a lister, on a mount with RESIDENT.

    Afterwards the list has their problems.
    """
    for shard in SHARDS:
        cluster.publish(shard)
    folder = os.path.join(cluster.root(), "folder")
    cluster.site.server.call(os.mkdir, folder)
    cluster.site.server.call(trees.touch_all, folder, NAMES)
    habits = [readers.Habit(file, access, scattered=True) for access in ("direct", "mmap")]
    habits += [readers.Habit(file, "buffered"), *readers.shard_habits(SHARDS)]
    mount.machine.call(readers.start, mount.point, habits, 0)
    mount.machine.call(streams.start_listing, mount.path("folder"), NAMES)
    problems: list[str] = []
    advance(mount)
    yield problems
    advance(mount)
    problems += mount.machine.call(streams.stop_listing)
    for tally in mount.machine.call(readers.stop):
        problems += tally.wrong + tally.failed


def advance(mount: Mount) -> None:
    """Waits until every reader and the lister have got further."""

    def progress() -> list[int]:
        tallies = mount.machine.call(readers.tallies)
        counts = [each.bytes_read + len(each.wrong + each.failed) for each in tallies]
        return [*counts, mount.machine.call(streams.passes)]

    before = progress()
    wait_until(
        "the load advances",
        lambda: all(now > then for now, then in zip(progress(), before, strict=True)),
    )


def _stalls(mount: Mount, count: int, event: Callable[[], object]) -> list[float]:
    stalls = []
    for _ in range(count):
        mount.machine.call(readers.take_longest_stall)
        event()
        advance(mount)
        stalls.append(mount.machine.call(readers.take_longest_stall) * 1000)
    return stalls


def run(settings: Settings) -> Result:
    file = File("model", settings.size // 2)

    def upgrade() -> None:
        status, output = cluster.control(mount, "upgrade")
        assert status == 0, output

    with clusters.on_two_rails() as cluster:
        cluster.publish(file)
        mount = cluster.mount(cluster.serve(memory=None), memory=None, **RESIDENT)
        with mixed_load(cluster, mount, file) as problems:
            trials = {
                "no event": _stalls(mount, UPGRADES, lambda: None),
                "upgrade": _stalls(mount, UPGRADES, upgrade),
                "SIGKILL": _stalls(mount, KILLS, lambda: kill_worker(mount)),
            }
        reason = mount.stats()["resident"]["reason"]
    notes = [f"No file was resident: {reason}."] if reason else []
    table = Table("Milliseconds, over TCP", ["", "times", "longest stall, median", "worst"], [])
    table.rows += [[name, len(each), median(each), max(each)] for name, each in trials.items()]
    targets = [
        at_most(f"{name}: stall, ms", max(trials[name]), WANTED_MILLISECONDS)
        for name in ("upgrade", "SIGKILL")
    ]
    return Result(
        [table],
        [none("failed calls and wrong bytes", len(problems)), *targets],
        notes + problems[:5],
    )
