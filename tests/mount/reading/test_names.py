"""Listings, attributes and symbolic links are the source's."""

import errno
import os

import pytest

from rig.remote import trees
from rig.remote.content import MIB, File
from rig.waiting import wait_until


def test_random_tree_matches_its_source(cluster):
    entries = 40 if cluster.site.has_verbs else 600
    cluster.site.server.call(trees.grow, cluster.root(), seed=7, entries=entries)
    mount = cluster.mount(cluster.serve())
    seen = mount.machine.call(trees.describe, mount.point)
    assert len(seen) == entries
    assert seen == cluster.site.server.call(trees.describe, cluster.root())


@pytest.mark.tcp_only
def test_listing_that_takes_many_replies(cluster):
    names = [f"{number:05}-{'n' * (number % 200)}" for number in range(5000)]
    cluster.site.server.call(trees.touch_all, cluster.root(), names)
    mount = cluster.mount(cluster.serve())
    assert sorted(mount.machine.call(os.listdir, mount.point)) == names


@pytest.mark.tcp_only
def test_symbolic_links_are_resolved_by_the_client(cluster):
    cluster.publish(File("blobs/0a1b", MIB))
    server = cluster.serve()
    server.machine.call(os.symlink, "blobs/0a1b", server.path("model"))
    server.machine.call(os.symlink, "/not/there", server.path("broken"))
    mount = cluster.mount(server)
    assert mount.read_all(File("model", MIB)) == MIB
    assert mount.machine.call(os.readlink, mount.path("broken")) == "/not/there"


@pytest.mark.tcp_only
def test_statfs_gives_the_size_of_the_source(cluster):
    server = cluster.serve()
    mount = cluster.mount(server)
    source = server.machine.call(os.statvfs, server.root)
    seen = mount.machine.call(os.statvfs, mount.point)
    assert seen.f_blocks * seen.f_frsize == source.f_blocks * source.f_frsize
    assert seen.f_flag & os.ST_RDONLY


@pytest.mark.tcp_only
def test_nothing_can_be_written(cluster):
    file = cluster.publish(File("small", 10))
    mount = cluster.mount(cluster.serve())
    path, new = mount.path(file.name), mount.path("new")
    attempts = [(os.open, path, os.O_WRONLY), (os.unlink, path), (os.chmod, path, 0o777)]
    for attempt in [*attempts, (os.mkdir, new), (os.rename, path, new)]:
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            mount.machine.call(*attempt)


@pytest.mark.tcp_only
def test_missing_name_appears_once_published(cluster):
    mount = cluster.mount(cluster.serve(), attr_timeout="200ms")
    with pytest.raises(FileNotFoundError):
        mount.machine.call(os.stat, mount.path("late"))
    file = cluster.publish(File("late", MIB))
    wait_until("it appears", lambda: mount.machine.call(os.path.exists, mount.path("late")))
    assert mount.read_all(file) == MIB


@pytest.mark.tcp_only
def test_subdirectory_as_the_root(cluster):
    cluster.publish(File("family/small/weights", MIB))
    mount = cluster.mount(cluster.serve(), export="models/family/small")
    assert mount.machine.call(os.listdir, mount.point) == ["weights"]
    assert mount.read_all(File("weights", MIB)) == MIB


@pytest.mark.tcp_only
def test_inode_number_survives_a_remount(cluster):
    files = [cluster.publish(File(name, 10)) for name in ("first", "second")]
    server = cluster.serve()
    numbers = []
    for order in files, reversed(files):
        mount = cluster.mount(server)
        numbers.append({f: mount.machine.call(os.stat, mount.path(f.name)).st_ino for f in order})
        mount.unmount()
    assert numbers[0] == numbers[1]
    assert len(set(numbers[0].values())) == 2


@pytest.mark.tcp_only
def test_asking_for_the_time_of_birth_is_answered(cluster):
    file = cluster.publish(File("small", 9))
    mount = cluster.mount(cluster.serve())
    assert cluster.run(mount.machine, "stat", "--format=%W %s", mount.path(file.name)) == (
        0,
        "0 9\n",
    )
