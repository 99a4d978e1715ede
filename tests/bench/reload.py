"""A second load, which the page cache should serve as fast as it serves a local file."""

from rig.mounts import Mount
from rig.remote.content import File

from . import clusters, patterns
from .remote import usage
from .results import Cell, Result, Table, at_least, medians, none
from .settings import Settings

CACHED = ["seq", *patterns.MAPPED]


def _fetched(*mounts: Mount) -> int:
    return sum(mount.stats()["bytes"]["remote"] for mount in mounts)


def run(settings: Settings) -> Result:
    result, rows = Result(), list[list[Cell]]()
    with clusters.on_loopback() as cluster:
        machine = cluster.site.client
        file = cluster.publish(File("model", settings.size))
        server = clusters.serve_on_loopback(cluster, file)
        mount = cluster.mount(server, memory=None)
        resident = cluster.mount(server, memory=None, resident=2 * file.size)
        machine.run("mount", "-t", "tmpfs", "-o", "huge=never", "small", cluster.root("small"))
        small_pages = f"{cluster.root('small')}/{file.name}"
        machine.run("cp", server.path(file.name), small_pages)
        paths = [
            server.path(file.name),
            small_pages,
            mount.path(file.name),
            resident.path(file.name),
        ]
        # Pages that a write left behind can be larger than those that a read brings in.
        machine.run("sync", paths[0])
        machine.run("dd", f"if={paths[0]}", "iflag=nocache", "count=0")
        for path in paths:
            patterns.load(machine, "seq", path)
        fetched = _fetched(mount, resident)
        reclaimed = machine.call(usage.reclaimed_bytes)
        for pattern in CACHED:
            turns = [
                [patterns.load(machine, pattern, path).rate for path in paths]
                for _ in range(settings.runs + 2)
            ]
            local, small, mounted, landed = medians(turns)
            rows.append([pattern, local, small, mounted, landed, mounted / small])
            result.targets.append(at_least(f"{pattern} / local file", mounted / local, 0.9))
            result.targets.append(
                at_least(f"{pattern}, resident / local file", landed / local, 0.9)
            )
        result.targets.append(none("bytes fetched again", _fetched(mount, resident) - fetched))
        if reclaimed := machine.call(usage.reclaimed_bytes) - reclaimed:
            result.notes.append(f"Meanwhile the kernel reclaimed {reclaimed:,} bytes of its cache.")
        machine.run("umount", cluster.root("small"))
    columns = ["", "local file", "tmpfs", "rdmafs", "resident", "rdmafs / tmpfs"]
    result.tables.append(Table("MiB/s from the page cache", columns, rows))
    return result
