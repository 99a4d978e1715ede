"""Many mounts loading one model from one server."""

from typing import NamedTuple

from rig.remote.content import MIB, File

from . import clusters, patterns
from .remote.loader import Load, LoadError
from .results import Result, Table, at_least, at_most, none
from .settings import Settings

FEW, MANY = 16, 200


class Outcome(NamedTuple):
    rate: float
    fastest_seconds: float
    slowest_seconds: float
    disk_reads: float
    failovers: int
    errors: list[str]
    causes: list[str]


def run(settings: Settings) -> Result:
    few = _load_together(FEW, settings.size // 2, arena=settings.size, gap=0)
    size = settings.size // 8
    # They arrive at twice the rate at which the few were served, so a queue builds up.
    many = _load_together(MANY, size, arena=size * 3 // 4, gap=size / MIB / few.rate / 2)
    columns = ["mounts", "MiB/s in all", "fastest, s", "slowest, s", "reads of the model from disk"]
    targets = [
        at_most(f"{FEW}: reads of the model from disk", few.disk_reads, 1),
        at_most(f"{FEW}: slowest / fastest", few.slowest_seconds / few.fastest_seconds, 2),
        none("failed loads", len(few.errors + many.errors)),
        none("failovers", few.failovers + many.failovers),
        at_least(f"throughput of {MANY} / of {FEW}", many.rate / few.rate, 0.7),
    ]
    table = Table("One server", columns, [[FEW, *few[:4]], [MANY, *many[:4]]])
    return Result([table], targets, (few.errors + many.errors + few.causes + many.causes)[:5])


def _load_together(count: int, size: int, arena: int, gap: float) -> Outcome:
    with clusters.on_loopback() as cluster:
        file = cluster.publish(File("model", size))
        server = cluster.serve(addresses=[clusters.LOOPBACK], memory=arena)
        mounts = [cluster.start_mount(server, memory="16M") for _ in range(count)]
        for mount in mounts:
            mount.wait_until_mounted()
            mount.wait_until_healthy()
        paths = [mount.path(file.name) for mount in mounts]
        outcomes = patterns.load_many(cluster.site.client, "direct1m", paths, gap)
        stats = [mount.stats() for mount in mounts]
        disk_reads = server.stats()["bytes"]["disk"] / size
    loads = [each for each in outcomes if isinstance(each, Load)]
    errors = [str(each) for each in outcomes if isinstance(each, LoadError)]
    errors += ["a load ran out of time" for load in loads if load.bytes_read < size]
    seconds = sorted(load.seconds for load in loads)
    span = max(load.end for load in loads) - min(load.start for load in loads)
    rate = sum(load.bytes_read for load in loads) / MIB / span
    failovers = sum(each["failovers"] for each in stats)
    failed = [link for each in stats for link in each["links"] if link["last_error"]]
    causes = {link["last_error"]["message"] for link in failed}
    notes = [f"A link of one of the {count} failed: {cause}" for cause in causes]
    return Outcome(rate, seconds[0], seconds[-1], disk_reads, failovers, errors, notes)
