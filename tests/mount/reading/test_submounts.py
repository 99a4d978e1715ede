"""Filesystems that are mounted in an export, or on it, and that come, go, die and hang."""

import errno
import os
import shutil

import pytest

from rig.cluster import program
from rig.disks import DelayedDisk
from rig.remote import kernel, processes
from rig.remote.content import File
from rig.speaker import Message, Speaker, text
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

SHARDS = [File(f"llama/model-{number}-of-2.safetensors", 5000) for number in (1, 2)]


def cover_with_dead_mount(cluster, path):
    cluster.site.server.call(kernel.mount_dead, path)
    cluster.before_stopping(lambda: cluster.site.server.run("umount", "-lc", path))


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
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            mount.machine.call(os.stat, mount.path(name))

    source = f"{server.endpoint}:/models/llama"
    copy = cluster.path(mount.machine, "copy")
    both = f"{server.endpoint},{cluster.serve().endpoint}:/models/llama"
    for words in (["get", source, copy], ["sync", source, copy], ["diff", both]):
        status, output = cluster.run(mount.machine, program("rdmafsctl"), *words)
        assert status != 0, output
        assert "model-2-of-2" in output, output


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
    assert status == 0, output
    assert mount.machine.call(os.listdir, f"{copy}/nfs") == [file.name], output


def is_vacant(server):
    return server.stats()["exports"][0]["vacant"]


def test_export_follows_its_disk_and_an_empty_mount_point_is_an_outage(cluster):
    old, new = cluster.publish(File("old", 99)), cluster.publish(File("new", 99), "disk")
    server = cluster.serve()
    mount = cluster.mount(server, attr_timeout=0)
    opened = mount.open(old)
    server.machine.call(os.unlink, server.path(old.name))

    server.machine.run("mount", "--bind", cluster.root("disk"), server.root)
    assert mount.machine.call(os.listdir, mount.point) == [new.name]
    assert mount.read_all(new) == new.size

    def unmounts():
        cluster.run(server.machine, "umount", server.root)
        return not server.machine.call(processes.mounts_on, server.root)

    wait_until("the disk is no longer busy", unmounts)
    looking = mount.machine.start(os.stat, mount.path(new.name))
    wait_until("the server misses its disk", lambda: is_vacant(server))
    assert opened.read_all() == old.size
    server.machine.run("mount", "--bind", cluster.root("disk"), server.root)
    assert looking.result().st_size == new.size
    assert not is_vacant(server)
    wait_until("the disk is no longer busy", unmounts)


def test_directory_that_is_removed_is_an_outage_until_it_is_made_again(cluster):
    cluster.publish(File("old", 99))
    server = cluster.serve()
    mount = cluster.mount(server, attr_timeout=0)
    server.machine.call(shutil.rmtree, server.root)
    listing = mount.machine.start(os.listdir, mount.point)
    wait_until("the server misses its directory", lambda: is_vacant(server))
    older_mount = Speaker(mount.machine, server.endpoint).join()
    with pytest.raises(FileNotFoundError):
        older_mount.ask(Message.LOOKUP, text("old"))
    cluster.publish(File("new", 99), "next")
    server.machine.call(os.rename, cluster.root("next"), server.root)
    assert listing.result() == ["new"]
