"""Without descriptors both programs wait or give errors, do not spin, and carry on afterwards."""

import os

import pytest

from rig.caches import Cache, fetched_by_reading
from rig.machine import finish
from rig.remote import processes
from rig.remote.content import KIB, MIB, File
from rig.scarcity import assert_at_rest, no_descriptors
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("weights", 4 * MIB)


def wait_until_it_complains(daemon):
    wait_until("it says so", lambda: "Too many open files" in daemon.process.log())


@pytest.fixture
def server(cluster):
    cluster.publish(FILE)
    return cluster.serve()


@pytest.mark.parametrize("side", ["mount", "server"])
def test_control_request_waits(cluster, server, side):
    daemon = cluster.mount(server) if side == "mount" else server
    pid = daemon.stats()["pid"]
    with no_descriptors(daemon):
        reply = daemon.machine.start(processes.exchange_line, daemon.control, b'{"cmd":"stats"}')
        wait_until_it_complains(daemon)
        assert_at_rest(daemon, pid)
    assert b'"ok":true' in finish(reply)


def test_server_accepts_later_and_serves_its_clients_meanwhile(cluster, server):
    opened = cluster.mount(server).open(FILE, direct=True)
    pid = server.stats()["pid"]
    with no_descriptors(server):
        late = cluster.start_mount(server)
        wait_until_it_complains(server)
        assert opened.read_all() == FILE.size
        assert_at_rest(server, pid)
    late.wait_until_mounted()
    assert late.read_all(FILE) == FILE.size


def test_server_that_cannot_open_never_says_that_a_file_is_missing(cluster, server):
    unseen = cluster.publish(File("folder/unseen", KIB))
    mount = cluster.mount(server, attr_timeout="1h", timeout="1s")
    for name in FILE.name, "folder":
        mount.machine.call(os.stat, mount.path(name))
    calls = [
        lambda: mount.read_all(FILE),
        lambda: mount.machine.call(os.listdir, mount.path("folder")),
        lambda: mount.machine.call(os.stat, mount.path(unseen.name)),
    ]
    with no_descriptors(server):
        for call in calls:
            with pytest.raises(OSError, match=r"Input/output error|Too many open files"):
                call()
        wait_until_it_complains(server)
    assert all(call() for call in calls)


def test_mount_dials_later(cluster, server):
    mount = cluster.mount(server, prefetch="off")
    opened, pid = mount.open(FILE, direct=True), mount.stats()["pid"]
    with no_descriptors(mount):
        server.process.kill()
        cluster.restart(server)
        read = opened.start_reading(opened.whole())
        wait_until_it_complains(mount)
        assert_at_rest(mount, pid)
        assert not read.done()
    assert finish(read) == FILE.size
    mount.wait_until_healthy()


def test_cache_that_cannot_be_opened_fails_no_read_and_is_kept(cluster, server):
    cache = Cache(cluster)
    cache.fill(server, FILE)
    uncached = cluster.publish(File("uncached", MIB, seed=1))
    mount = cache.mount(server, passthrough="off")
    with no_descriptors(mount):
        for file in FILE, uncached:
            assert mount.read_all(file, direct=True) == file.size
    mount.unmount()
    assert fetched_by_reading(cache.mount(server), FILE) == 0
