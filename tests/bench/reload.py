"""A second load, which the page cache should serve as fast as it serves a local file."""

from rig.remote.content import File

from . import clusters, patterns
from .results import Cell, Result, Table, at_least, medians, none
from .settings import Settings

CACHED = ["seq", *patterns.MAPPED]


def run(settings: Settings) -> Result:
    result, rows = Result(), list[list[Cell]]()
    with clusters.on_loopback() as cluster:
        machine = cluster.site.client
        file = cluster.publish(File("model", settings.size))
        server = clusters.serve_on_loopback(cluster, file)
        mount = cluster.mount(server, memory=None)
        paths = [server.path(file.name), mount.path(file.name)]
        # Pages that a write left behind can be larger than those that a read brings in.
        machine.run("sync", paths[0])
        machine.run("dd", f"if={paths[0]}", "iflag=nocache", "count=0")
        for path in paths:
            patterns.load(machine, "seq", path)
        fetched = mount.stats()["bytes"]["remote"]
        for pattern in CACHED:
            turns = [
                [patterns.load(machine, pattern, path).rate for path in paths]
                for _ in range(settings.runs + 2)
            ]
            local, mounted = medians(turns)
            rows.append([pattern, local, mounted])
            result.targets.append(at_least(f"{pattern} / local file", mounted / local, 0.9))
        result.targets.append(
            none("bytes fetched again", mount.stats()["bytes"]["remote"] - fetched)
        )
    result.tables.append(Table("MiB/s from the page cache", ["", "local file", "rdmafs"], rows))
    return result
