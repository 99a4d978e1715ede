"""Filesystems that are mounted in an export, or on it, and that come, go, die and hang."""

import errno
import os

import pytest

from rig.cluster import program
from rig.disks import DelayedDisk
from rig.remote import kernel
from rig.remote.content import File

pytestmark = pytest.mark.tcp_only

SHARDS = [File(f"llama/model-{number}-of-2.safetensors", 5000) for number in (1, 2)]


def cover_with_dead_mount(cluster, path):
    cluster.site.server.call(kernel.mount_dead, path)
    cluster.before_stopping(lambda: cluster.site.server.run("umount", "-lc", path))


def error_of(machine, function, *arguments):
    with pytest.raises(OSError) as raised:
        machine.call(function, *arguments)
    return raised.value.errno


def test_entries_that_cannot_be_examined_are_listed_and_never_pass_as_whole(cluster):
    for shard in SHARDS:
        cluster.publish(shard)
    cover_with_dead_mount(cluster, cluster.directory(cluster.site.server, "models/bucket"))
    cover_with_dead_mount(cluster, f"{cluster.root()}/{SHARDS[1].name}")
    server = cluster.serve()
    mount = cluster.mount(server, attr_timeout="1h")
    assert sorted(mount.machine.call(os.listdir, mount.point)) == ["bucket", "llama"]
    assert len(mount.machine.call(os.listdir, mount.path("llama"))) == 2
    assert mount.read_all(SHARDS[0]) == SHARDS[0].size
    for name in ("bucket", SHARDS[1].name):
        assert error_of(mount.machine, os.stat, mount.path(name)) == errno.EIO

    source = f"{server.endpoint}:/models/llama"
    copy = cluster.path(mount.machine, "copy")
    both = f"{server.endpoint},{cluster.serve().endpoint}:/models/llama"
    for words in (["get", source, copy], ["sync", source, copy], ["diff", both]):
        status, output = cluster.run(mount.machine, program("rdmafsctl"), *words)
        assert status != 0 and "model-2-of-2" in output, output


def test_replica_with_a_shard_that_cannot_be_examined_is_not_the_authority(cluster):
    for root in ("first", "second"):
        for shard in SHARDS:
            cluster.publish(shard, root)
    cover_with_dead_mount(cluster, f"{cluster.root('first')}/{SHARDS[1].name}")
    mount = cluster.mount(cluster.serve("first"), cluster.serve("second"))
    assert [mount.read_all(shard) for shard in SHARDS] == [shard.size for shard in SHARDS]


@pytest.mark.parametrize("follow_symlinks", [None, True])
def test_hung_submount_holds_up_no_listing_of_its_parent(cluster, follow_symlinks):
    file = cluster.publish(File("f", 99), "platter")
    disk = DelayedDisk.as_root(cluster, "models/nfs", "platter")
    server = cluster.serve()
    mount = cluster.mount(server, follow_symlinks=follow_symlinks)
    disk.hang()
    assert mount.machine.call(os.listdir, mount.point) == ["nfs"]
    disk.mend()
    assert mount.machine.call(os.listdir, mount.path("nfs")) == [file.name]
    copy = cluster.path(mount.machine, "copy")
    words = ["sync", f"{server.endpoint}:/models", copy]
    status, output = cluster.run(mount.machine, program("rdmafsctl"), *words)
    assert status == 0 and mount.machine.call(os.listdir, f"{copy}/nfs") == [file.name], output
