"""Keeping replicas alike: sync beside rsync and get, and listings over three replicas."""

import json
import shutil

from rig.cluster import Cluster, program
from rig.library import remote_name
from rig.programs import Server
from rig.remote.content import MIB, File

from . import clusters
from .remote import datasets
from .results import Cell, Result, Table, UnavailableError, at_least, at_most, medians
from .settings import Settings

SHARDS = 4


def run(settings: Settings) -> Result:
    if not shutil.which("rsync"):
        raise UnavailableError("rsync is not installed")
    count = 100_000 * settings.mib // 1024
    with clusters.on_loopback() as cluster:
        got, synced = _copy_a_model(cluster, settings)
        servers = _serve_small_files(cluster, count)
        first, rsync, idle = _copy_small_files(cluster, servers, settings.runs)
        one, three = medians(
            [
                [_find(cluster, some, count) for some in (servers[:1], servers)]
                for _ in range(settings.runs)
            ]
        )
    rates: list[list[Cell]] = [["`get`", got], ["a first `sync`", synced]]
    times: list[list[Cell]] = [
        ["a first `sync`, run once", first],
        ["`rsync -aH`, nothing to do", rsync],
        ["`sync`, nothing to do", idle],
        ["cold `find`, one replica", one],
        ["cold `find`, three replicas", three],
    ]
    tables = [
        Table(f"A model of {settings.mib:,} MiB, to a disk", ["", "MiB/s"], rates),
        Table(f"{count:,} files", ["", "s"], times),
    ]
    targets = [
        at_least("a first `sync` / `get`", synced / got, 0.8),
        at_most("time of an idle `sync` / `rsync -aH`", idle / rsync, 2),
        at_most("time of `find`, three replicas / one", three / one, 2),
    ]
    return Result(tables, targets)


def _seconds(cluster: Cluster, *command: str) -> float:
    return cluster.site.client.start(datasets.time_command, command).result()[0]


def _copy_a_model(cluster: Cluster, settings: Settings) -> list[float]:
    """MiB/s of get and of sync. Each starts with nothing left for the disk to write."""

    def copy(command: str) -> float:
        machine.run("rm", "-rf", destination)
        machine.run("sync", "--file-system", server.root)
        seconds = _seconds(cluster, program("rdmafsctl"), command, source, destination)
        return settings.size / MIB / seconds

    for number in range(1, SHARDS + 1):
        name = f"llama/model-{number:05}-of-{SHARDS:05}.safetensors"
        cluster.publish(File(name, settings.size // SHARDS, seed=number))
    server = cluster.serve(addresses=[clusters.LOOPBACK], memory=None)
    machine, source = cluster.site.client, remote_name([server])
    destination = cluster.path(machine, "copy")
    copy("get")  # Fills the server's memory.
    return medians([[copy("get"), copy("sync")] for _ in range(settings.runs)])


def _serve_small_files(cluster: Cluster, count: int) -> list[Server]:
    """Three stores: the original, and empty ones for a copy by sync and a copy by rsync."""
    machine, roots = cluster.site.server, [f"files/{index}" for index in range(3)]
    machine.run("mount", "-t", "tmpfs", "-o", "nr_inodes=0", "files", cluster.root("files"))
    machine.start(datasets.write_small_tree, cluster.root(roots[0]), count).result()
    return [cluster.serve(root, addresses=[clusters.LOOPBACK], memory=None) for root in roots]


def _copy_small_files(cluster: Cluster, servers: list[Server], runs: int) -> list[float]:
    """The seconds of a first sync, and then of rsync and sync with nothing to do."""
    rsync = ["rsync", "-aH", f"{servers[0].root}/", servers[2].root]
    sync = [program("rdmafsctl"), "--json", "sync", remote_name(servers[:1]), servers[1].root]
    _seconds(cluster, *rsync)
    first = _seconds(cluster, *sync)
    summary = json.loads(cluster.site.client.start(datasets.time_command, sync).result()[1])
    assert not any(summary[name] for name in ("added", "replaced", "adjusted")), summary
    turns = [[_seconds(cluster, *rsync), _seconds(cluster, *sync)] for _ in range(runs)]
    return [first, *medians(turns)]


def _find(cluster: Cluster, servers: list[Server], count: int) -> float:
    mount = cluster.mount(*servers, memory=None)
    command = ["find", mount.point, "-name", "sample-*", "-printf", "%s\\n"]
    seconds, output = mount.machine.start(datasets.time_command, command).result()
    assert output.count("\n") == count, "find missed some files"
    mount.unmount()
    return seconds
