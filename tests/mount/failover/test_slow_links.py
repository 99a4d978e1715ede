"""A thin or distant link is slow, and is not taken for a dead one."""

import pytest

from rig import rails
from rig.prerequisites import require
from rig.remote import bad_cable
from rig.remote.content import KIB, MIB, File
from rig.restarts import kill_worker
from rig.sites import server_address

pytestmark = pytest.mark.tcp_only


def assert_nothing_went_wrong(mount):
    stats = mount.stats()
    assert (stats["failovers"], stats["lease_expiries"], stats["recent_errors"]) == (0, 0, [])
    assert [server["last_error"] for server in stats["servers"]] == [None]


def test_stripes_outlast_their_deadline_and_their_lease(cluster):
    file = cluster.publish(File("small", MIB))
    mount = cluster.mount(cluster.serve(lease_time="2s"))
    shape = "tc qdisc add dev eth0 root tbf rate 3mbit burst 20k latency 200ms"
    status, output = cluster.run(cluster.site.server, *shape.split())
    require(f"no tbf: {output}" if status else None)
    assert mount.read_all(file, direct=True) == file.size
    assert_nothing_went_wrong(mount)


def test_handshake_takes_over_a_second(cluster):
    file = cluster.publish(File("small", KIB))
    server = cluster.serve()
    distant = cluster.site.client.call(bad_cable.start, server.endpoint, damages=False, delay=0.18)
    mount = cluster.mount(distant)
    assert mount.read_all(file) == file.size
    assert_nothing_went_wrong(mount)


def test_new_worker_finds_the_rail_that_is_not_silent(cluster):
    file = cluster.publish(File("small", MIB))
    mount = cluster.mount(cluster.serve(addresses=[server_address(0), server_address(1)]))
    opened = mount.open(file, direct=True)
    with rails.silenced(cluster.site, 0):
        kill_worker(mount)
        assert opened.read_all() == file.size


def test_new_worker_does_not_wait_for_a_near_server_that_is_silent(cluster):
    file = File("small", KIB)
    frozen, sound = cluster.serve_replicas(file, 2)
    # A server of unknown distance is waited for longer than this.
    mount = cluster.mount(frozen, sound, timeout="1200ms")
    frozen.process.freeze()
    kill_worker(mount)
    assert mount.read_all(file) == file.size
