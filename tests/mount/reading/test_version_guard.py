"""Changes that leave a file's size and mtime as they were."""

import dataclasses
import errno
import os

import pytest

from rig.caches import Cache, wait_until_stored
from rig.machine import finish
from rig.remote import meddling
from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

OLD = File("folder/weights.bin", 24 * MIB)
NEW = File("incoming", OLD.size, seed=1)
ANOTHER_USER = 1


@pytest.fixture
def leaseless(cluster):
    """A server that neither owns the files nor has CAP_LEASE."""
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    prefix = ["setpriv", "--bounding-set=-lease", "--inh-caps=-lease"]
    server = cluster.serve(prefix=prefix, memory="4M")
    for file in OLD, NEW:
        cluster.publish(file)
        server.machine.call(os.chown, server.path(file.name), ANOTHER_USER, ANOTHER_USER)
        server.machine.call(os.utime, server.path(file.name), (9, 9))
    return server


def begin_reading(cluster, server):
    opened = cluster.mount(server, prefetch="off").open(OLD, direct=True)
    opened.read(0, MIB)
    return opened


def assert_old_bytes_until_stale(opened):
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        opened.read_all()


def test_chmod_does_not_excuse_an_overwrite(cluster, leaseless):
    opened = begin_reading(cluster, leaseless)
    leaseless.machine.run("cp", "-p", leaseless.path(NEW.name), leaseless.path(OLD.name))
    leaseless.machine.call(os.chmod, leaseless.path(OLD.name), 0o444)
    assert_old_bytes_until_stale(opened)


def test_renamed_folder_does_not_excuse_an_overwrite(cluster, leaseless):
    opened = begin_reading(cluster, leaseless)
    leaseless.machine.call(os.rename, leaseless.path("folder"), leaseless.path("moved"))
    # An overwrite before the server's next read is a gap that docs/semantics.md admits.
    opened.read(OLD.size // 2, MIB)
    leaseless.machine.run("cp", "-p", leaseless.path(NEW.name), leaseless.path("moved/weights.bin"))
    assert_old_bytes_until_stale(opened)


@pytest.mark.parametrize("mode", [0o444, 0o644], ids=["another", "same"])
def test_chmod_alone_disturbs_no_reader(cluster, leaseless, mode):
    opened = begin_reading(cluster, leaseless)
    leaseless.machine.call(os.chmod, leaseless.path(OLD.name), mode)
    assert opened.read_all() == OLD.size


def test_what_was_read_under_a_writer_does_not_outlive_it(cluster):
    draft = File("mapped", 4 * MIB)
    final = dataclasses.replace(draft, seed=1)
    server = cluster.serve()
    path = server.path(draft.name)
    server.machine.call(meddling.store_mapped, path, draft)
    # It stays open, so that the server keeps the version and what it has read of it.
    cluster.mount(server).open(draft).read_all()
    server.machine.call(meddling.store_mapped, path, final)
    server.machine.call(meddling.unmap, path)
    assert cluster.mount(server).read_all(final) == final.size


def test_overwritten_file_takes_nothing_that_its_successor_cached(cluster):
    """Stores through a mapping move no timestamp, so both have one version and one cache entry."""
    old = File("mapped", 24 * MIB)
    new = dataclasses.replace(old, seed=1)
    server, cache = cluster.serve(memory="4M"), Cache(cluster)
    server.machine.call(meddling.store_mapped, server.path(old.name), old)
    mount = cache.mount(server, prefetch="off", attr_timeout=0)
    opened = mount.open(old, direct=True)
    finish(opened.start_reading(opened.whole()[:20]))
    wait_until_stored(mount, 20 * MIB)
    cache.control(mount, "cache", "evict", "--all")
    server.machine.call(meddling.store_mapped, server.path(old.name), new)
    assert_old_bytes_until_stale(opened)
    server.machine.call(meddling.unmap, server.path(old.name))
    cache.warm(mount, new)
    with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        opened.read(22 * MIB, MIB)


def test_prepare_refuses_a_file_that_is_open_for_writing(cluster):
    file = File("mapped", MIB)
    server = cluster.serve()
    path = server.path(file.name)
    server.machine.call(meddling.store_mapped, path, file)
    status, output = cluster.control(server, "prepare", path)
    assert status == 1
    assert "open for writing" in output
    server.machine.call(meddling.unmap, path)
    wait_until("it is prepared", lambda: cluster.control(server, "prepare", path)[0] == 0)


def test_writer_that_wrote_nothing_does_not_spoil_a_rename(cluster):
    cluster.publish(OLD)
    cluster.publish(NEW)
    server = cluster.serve()
    opened = begin_reading(cluster, server)
    server.machine.call(meddling.open_for_writing_and_close, server.path(OLD.name))
    server.machine.call(os.rename, server.path(NEW.name), server.path(OLD.name))
    assert opened.read_all() == OLD.size


def test_chmod_and_restart_while_the_links_are_down(cluster):
    cluster.publish(OLD)
    server = cluster.serve()
    mount = cluster.mount(server, prefetch="off")
    opened = mount.open(OLD, direct=True)
    opened.read(0, MIB)
    server.process.kill()
    server.machine.call(os.chmod, server.path(OLD.name), 0o444)
    mount.fault("unreachable", link="all")
    read = opened.start_reading([(8 * MIB, MIB)])
    cluster.restart(server)
    wait_until("the file is opened again", lambda: read.done() or server.stats()["open_files"])
    # A round trip, by the end of which the mount has heard of the new version.
    assert not mount.machine.call(os.path.exists, mount.path("absent"))
    mount.fault("clear")
    assert finish(read) == MIB
