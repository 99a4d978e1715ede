"""An inode follows its content: it outlasts a chmod, and a swapped directory is another one."""

import dataclasses
import os
import stat
from pathlib import Path

import pytest

from rig import library
from rig.remote import content
from rig.remote.content import MIB, File
from rig.restarts import kill_worker
from rig.revisions import Revision
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

OLD, NEW = Revision(1), Revision(2)
FILE = File("weights.bin", 4 * MIB)


def swap(server):
    server.machine.call(os.rename, server.path("llama"), server.path("previous"))
    server.machine.call(os.rename, server.path("next"), server.path("llama"))


def serve_two_revisions(cluster):
    OLD.write(cluster, "models")
    NEW.at("next").write(cluster, "models")
    return cluster.serve()


def node_of(mount, name):
    return mount.machine.call(os.getxattr, mount.path(name), "system.rdmafs.node")


@pytest.mark.parametrize("first_step", ["open", "listing", "look-up"])
def test_load_that_begins_after_a_swap_gets_the_new_directory(cluster, first_step):
    """The kernel has the old names, and the server has an old shard open."""
    server = serve_two_revisions(cluster)
    added = cluster.publish(File("next/added", 9))
    mount = cluster.mount(server, attr_timeout="1h")
    OLD.load(mount)
    held = mount.open(OLD.shards[0], direct=True)
    swap(server)
    if first_step == "listing":
        assert "added" in mount.machine.call(os.listdir, mount.path("llama"))
    if first_step == "look-up":
        assert mount.machine.call(os.stat, mount.path("llama/added")).st_size == added.size
    for shard in NEW.shards:
        assert mount.read_all(shard) == shard.size
    assert held.read_all() == OLD.shards[0].size


def test_library_lists_the_new_directory_after_a_swap(cluster):
    server = serve_two_revisions(cluster)
    cluster.publish(File("next/added", 9))
    script = cluster.path(cluster.site.client, "swap.py")
    text = f"""
import os, rdmafs
client = rdmafs.Client("{library.remote_name([server])}", "attr_timeout=1h")
client.listdir("llama")
os.rename("{server.path("llama")}", "{server.path("previous")}")
os.rename("{server.path("next")}", "{server.path("llama")}")
print("added" in client.listdir("llama"))
"""
    cluster.site.client.call(content.write_text, script, text)
    assert cluster.run(cluster.site.client, *library.python_command(), script) == (0, "True\n")


@pytest.mark.parametrize("crash", [False, True], ids=["same-worker", "new-worker"])
def test_descriptor_of_a_swapped_directory_gets_no_new_file(cluster, crash):
    server = serve_two_revisions(cluster)
    mount = cluster.mount(server, attr_timeout="1h")
    directory = mount.machine.call(os.open, mount.path("llama"), os.O_PATH)
    if crash:
        kill_worker(mount)
    swap(server)
    with pytest.raises(OSError, match="Stale file handle"):
        mount.machine.call(os.stat, "config.json", dir_fd=directory)
    mount.machine.call(os.close, directory)


def test_mount_of_the_swapped_directory_itself_follows_it(cluster):
    server = serve_two_revisions(cluster)
    mount = cluster.mount(server, export="models/llama", attr_timeout="1h")
    OLD.at(".").load(mount)
    held = mount.open(OLD.at(".").shards[0], direct=True)
    swap(server)
    NEW.at(".").load(mount)
    assert held.read_all() == OLD.shards[0].size


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open"])
def test_chmod_keeps_the_inode_and_its_pages(cluster, is_open):
    cluster.publish(FILE)
    server = cluster.serve()
    mount = cluster.mount(server, attr_timeout=0)
    mount.read_all(FILE)
    held = mount.open(FILE) if is_open else None
    node = node_of(mount, FILE.name)
    server.machine.call(os.chmod, server.path(FILE.name), 0o400)
    assert stat.S_IMODE(mount.machine.call(os.stat, mount.path(FILE.name)).st_mode) == 0o400
    assert mount.read_all(FILE) == FILE.size
    assert not held or held.read_all() == FILE.size
    assert node_of(mount, FILE.name) == node
    assert mount.stats()["bytes"]["remote"] == FILE.size


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open"])
def test_overwrite_that_looks_like_a_chmod_shows_no_old_page(cluster, is_open):
    cluster.publish(FILE)
    server = cluster.serve()
    server.machine.call(os.utime, server.path(FILE.name), (9, 9))
    mount = cluster.mount(server, attr_timeout=0)
    mount.read_all(FILE)
    if is_open:
        mount.open(FILE)
    new = cluster.publish(dataclasses.replace(FILE, seed=1))
    server.machine.call(os.utime, server.path(FILE.name), (9, 9))
    assert mount.read_all(new) == new.size


def test_returning_replica_with_another_file_moves_no_reader(cluster):
    """Both files begin the same, and neither server learns a digest."""
    old, new = (File(FILE.name, 6 * MIB, seed, header=bytes(2 * MIB)) for seed in (1, 2))
    cluster.publish(old, "second")
    servers = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    mount = cluster.mount(*servers, attr_timeout=0, prefetch="off")
    held = mount.open(old, direct=True)
    held.read(0, MIB)
    cluster.publish(new, "first")
    assert mount.read_all(new) == new.size
    assert held.read_all() == old.size


def test_file_that_is_mounted_alone_outlasts_a_chmod(cluster):
    cluster.publish(FILE)
    server = cluster.serve()
    mount = cluster.mount(server)
    point = Path(cluster.path(mount.machine, "alone"))
    mount.machine.call(point.touch)
    mount.machine.run("mount", "--bind", mount.path(FILE.name), str(point))
    try:
        assert mount.machine.call(point.read_bytes) == FILE.bytes_at(0, FILE.size)
        wait_until("it is closed", lambda: not server.stats()["open_files"])
        server.machine.call(os.chmod, server.path(FILE.name), 0o444)
        assert mount.machine.call(point.read_bytes) == FILE.bytes_at(0, FILE.size)
    finally:
        mount.machine.run("umount", str(point))


def test_inode_number_does_not_change_as_a_file_grows(cluster):
    """cp refuses a file whose number changes between its stat and its open."""
    cluster.publish(dataclasses.replace(FILE, size=MIB))
    mount = cluster.mount(cluster.serve(), attr_timeout="1h")
    before = mount.machine.call(os.stat, mount.path(FILE.name))
    cluster.publish(FILE)
    after = mount.machine.call(os.fstat, mount.open(FILE).descriptor)
    assert (after.st_ino, after.st_size) == (before.st_ino, FILE.size)
