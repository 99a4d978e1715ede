"""With many servers, connections, threads and messages follow what is read."""

import os

import pytest

from rig import rails, restarts
from rig.cluster import unused_port
from rig.remote import processes
from rig.remote.content import KIB, MIB, File
from rig.sites import server_address
from rig.waiting import wait_until

RELAYS = 18
FEW_STORES = 64
SMALL = File("config.json", 3 * KIB)


def awake(mount):
    return [each for each in mount.stats()["servers"] if not each["dormant"]]


def has_queue_pair(cluster):
    return "type RC" in cluster.run(cluster.site.client, "rdma", "resource", "show", "qp")[1]


def absent_servers(count):
    port = unused_port()
    return [f"127.0.1.{1 + index}:{port}" for index in range(count)]


def start_fleet(cluster):
    """Returns once every relay has been met."""
    origin = cluster.serve()
    relays = [cluster.relay(origin, client={"qps": 1}) for _ in range(RELAYS)]
    mount = cluster.start_mount(*relays, memory="64M", attr_timeout="1h")
    mount.wait_until_mounted()
    wait_until("most sessions are dormant", lambda: len(awake(mount)) <= 3)
    assert {each["state"] for each in mount.stats()["servers"]} == {"ok"}
    return origin, relays, mount


@pytest.mark.tcp_only
def test_a_mount_spends_only_on_the_relays_that_it_reads_from(cluster):
    large, machine = cluster.publish(), cluster.site.client
    cluster.publish(SMALL)
    origin, relays, mount = start_fleet(cluster)
    pid = mount.stats()["pid"]
    assert machine.call(processes.tcp_counter, "ActiveOpens") <= RELAYS + 3
    assert mount.links() == []

    segments = machine.call(processes.tcp_counter, "OutSegs")
    assert mount.read_all(SMALL) == SMALL.size
    assert machine.call(processes.tcp_counter, "OutSegs") - segments < 5 * RELAYS
    assert [link["weight"] for link in mount.links()] == [pytest.approx(1)]

    opened = mount.open(large)
    assert opened.read_all() == large.size
    linked = [link["server"] for link in mount.links()]
    assert len(linked) == len(set(linked)) > 4
    most_threads = min(max(len(os.sched_getaffinity(0)), 4), len(linked))
    assert machine.call(processes.count_threads, pid, "tcp-link") <= most_threads
    assert origin.machine.call(processes.count_threads, origin.stats()["pid"], "tcp-serve") <= max(
        len(os.sched_getaffinity(0)), 4
    )
    descriptors = machine.call(processes.count_descriptors, pid)

    opened.close()
    wait_until("every session is dormant", lambda: not awake(mount) and not mount.links())
    most_descriptors = descriptors - 2 * len(linked)
    wait_until(
        "their descriptors and threads are gone",
        lambda: (
            machine.call(processes.count_descriptors, pid) <= most_descriptors
            and machine.call(processes.count_threads, pid, "tcp-link") == 0
        ),
    )
    wait_until("no relay has a session", lambda: not any(r.stats()["sessions"] for r in relays))
    stats = mount.stats()
    assert stats["failovers"] == 0
    assert {(each["failures"], each["sessions"]) for each in stats["servers"]} == {(0, 1)}


@pytest.mark.tcp_only
def test_dormant_relays_that_died_hang_or_restarted_fail_no_read(cluster):
    large = cluster.publish()
    _, relays, mount = start_fleet(cluster)
    in_use = {each["server"] for each in awake(mount)}
    dormant = [relay for relay in relays if relay.endpoint not in in_use]
    for relay in dormant[:8]:
        relay.process.kill()
    for relay in dormant[:4]:
        cluster.restart(relay)
    for relay in dormant[8:11]:
        relay.process.freeze()

    opened = mount.open(large, direct=True)
    assert opened.read_all() == large.size
    stats = mount.stats()
    assert stats["failovers"] == sum(each["failures"] for each in stats["servers"]) == 0
    assert "has gone since it was last used" in mount.process.log()
    down = {each["server"] for each in stats["servers"] if each["state"] != "ok"}
    assert down <= {relay.endpoint for relay in dormant[4:11]}

    for relay in dormant[8:11]:
        relay.process.thaw()
    restarts.kill_worker(mount)
    assert opened.read_all() == large.size


@pytest.mark.tcp_only
def test_a_store_among_few_keeps_its_links_on_every_rail(cluster):
    """It may be the only one with a file, and a rail that dies while it is idle must show."""
    both = [server_address(0), server_address(1)]
    mount = cluster.start_mount(cluster.serve(addresses=both), *absent_servers(FEW_STORES - 1))
    mount.wait_until_mounted()

    def remotes():
        up = [link for link in mount.links() if link["state"] == "ok"]
        return sorted(link["remote"].split(":")[0] for link in up)

    wait_until("each rail has two links", lambda: remotes() == sorted(2 * both))


def test_links_are_made_on_demand_moved_off_a_dead_rail_and_closed_when_idle(cluster):
    file = cluster.publish(File("weights.bin", 40 * MIB))
    both = [server_address(0), server_address(1)]
    stores = [cluster.serve(addresses=both) for _ in range(2)]
    for store in stores:
        cluster.prepare(store, file)
    mount = cluster.start_mount(*stores, *absent_servers(FEW_STORES + 1 - len(stores)))
    mount.wait_until_mounted()
    assert mount.links() == []
    assert not (cluster.site.has_verbs and has_queue_pair(cluster))

    def remotes():
        """Once each store has one link, which is up."""
        links = mount.links()
        settled = sorted((link["server"], link["transport"], link["state"]) for link in links) == [
            (endpoint, cluster.transport, "ok") for endpoint in sorted(s.endpoint for s in stores)
        ]
        return [link["remote"].split(":")[0] for link in links] if settled else []

    with mount.load(file, readers=4, length=MIB // 4) as load:
        before = wait_until("each store has one link", remotes)
        assert mount.stats()["failovers"] == 0
        dead = both.index(max(before))
        with rails.silenced(cluster.site, dead):
            wait_until("both use the other rail", lambda: remotes() == [both[1 - dead]] * 2)
            load.advance(MIB)
    # The 5 s are spent only where queue pairs are at stake.
    if cluster.site.has_verbs:
        failovers = mount.stats()["failovers"]
        wait_until("the idle links are closed", lambda: not mount.links())
        wait_until("no queue pair is left", lambda: not has_queue_pair(cluster))
        # The mount has buffers for only four of these extents.
        opened = mount.open(file, direct=True)
        assert all(opened.read(extent * 8 * MIB, 4096) for extent in range(5))
        assert has_queue_pair(cluster)
        assert mount.stats()["failovers"] == failovers
