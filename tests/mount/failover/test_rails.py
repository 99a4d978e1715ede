"""Two rails, and real faults on the wire."""

import os

import pytest

from rig import rails
from rig.remote.content import File
from rig.sites import server_address
from rig.waiting import wait_until

BOTH_RAILS = [server_address(0), server_address(1)]


def links_on(mount, rail):
    return [link for link in mount.links() if link["remote"].startswith(f"{BOTH_RAILS[rail]}:")]


def states_on(mount, rail):
    return {link["state"] for link in links_on(mount, rail)}


@pytest.mark.parametrize(
    ("qps", "each"), [pytest.param(1, 1, marks=pytest.mark.above_provider), (4, 2)]
)
def test_links_are_spread_over_the_rails(cluster, qps, each):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=qps)
    assert [len(links_on(mount, rail)) for rail in (0, 1)] == [each, each]
    with mount.load(file):
        wait_until("every link carries", lambda: not mount.links(bytes=0))


@pytest.mark.parametrize("fault", [rails.silenced, rails.link_down, rails.device_removed])
def test_one_rail_fails_and_heals(cluster, fault):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2, link_attempts=3)
    (healthy,), (broken,) = links_on(mount, 0), links_on(mount, 1)
    with mount.load(file, readers=2) as load:
        with fault(cluster.site, 1):
            wait_until("it leaves service", lambda: mount.link(broken["id"])["state"] != "ok")
            states = []

            def has_failed():
                states.append(mount.link(broken["id"])["state"])
                return states[-1] == "failed"

            wait_until("it shows failed", has_failed)
            assert set(states) <= {"draining", "recovering", "failed"}
            assert fault is not rails.silenced or "recovering" in states
            load.advance()
        mount.wait_until_carrying(id=broken["id"])
    assert mount.link(broken["id"])["failures"] == 1
    assert mount.link(healthy["id"])["failures"] == 0
    assert mount.stats()["fatal_errors"] == 0


@pytest.mark.also_ucx
@pytest.mark.above_provider
def test_control_connection_moves_to_the_other_rail(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2)
    with mount.load(file, readers=2) as load, rails.silenced(cluster.site, 0):
        late = cluster.publish(File("late", 1000, seed=1))
        assert mount.machine.call(os.stat, mount.path(late.name)).st_size == late.size
        assert mount.read_all(late) == late.size
        load.advance(file.size)
        assert states_on(mount, 1) == {"ok"}


@pytest.mark.tcp_only
def test_old_attributes_are_not_served_while_the_control_connection_moves(cluster):
    old = cluster.publish(File("file", 1000))
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2, attr_timeout=0)
    assert mount.read_all(old) == old.size
    with rails.silenced(cluster.site, 0):
        new = cluster.publish(File("file", 2000, seed=1))
        assert mount.machine.call(os.stat, mount.path(new.name)).st_size == new.size
