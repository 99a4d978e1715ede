"""Leases and sessions end, and what they held is used again."""

import itertools
import time

import pytest

from rig.machine import finish
from rig.remote.content import KIB, MIB, File
from rig.waiting import wait_until


def held_by_clients(server):
    stats = server.stats()
    return [stats[name] for name in ("sessions", "links", "leases", "open_files")]


def test_lease_expires_under_a_delayed_read(cluster):
    wanted = cluster.publish(File("wanted", 2 * MIB, seed=1))
    churn = cluster.publish(File("churn", 24 * MIB, seed=2))
    server = cluster.serve(memory="4M", lease_time="300ms")
    mount = cluster.mount(server, qps=1, prefetch="off")
    opened = mount.open(wanted, direct=True)
    offsets = itertools.cycle(range(0, wanted.size, 64 * KIB))

    def fills_during_a_delayed_read():
        mount.fault("delay", link="all", delay_us=900_000, count=1)
        before = server.stats()["fills"]
        assert opened.read(next(offsets), 64 * KIB) == 64 * KIB
        return server.stats()["fills"] - before

    # Another client goes round a file that neither it nor the arena can hold, taking free slots.
    with cluster.mount(server).load(churn):
        wait_until("both slots are refilled", lambda: fills_during_a_delayed_read() >= 4)
    assert mount.stats()["lease_expiries"] >= 1
    assert mount.stats()["fatal_errors"] == 0


@pytest.mark.also_ucx
def test_dead_client_is_forgotten(cluster):
    file = cluster.publish()
    server = cluster.serve(session_timeout="3s")
    mount = cluster.mount(server, prefetch="off")
    mount.open(file, direct=True).read(0, 4 * KIB)
    assert all(held_by_clients(server))
    mount.process.kill()
    wait_until("the server holds nothing", lambda: not any(held_by_clients(server)))


@pytest.mark.above_provider
def test_frozen_client_is_forgotten_and_comes_back(cluster):
    file = cluster.publish()
    server = cluster.serve(session_timeout="3s")
    mount = cluster.mount(server, prefetch="off")
    opened = mount.open(file, direct=True)
    opened.read(0, 4 * KIB)
    assert all(held_by_clients(server))
    mount.process.freeze()
    wait_until("the server holds nothing", lambda: not any(held_by_clients(server)))
    read = opened.start_reading(opened.whole())
    mount.process.thaw()
    assert finish(read) == file.size


@pytest.mark.above_provider
def test_client_waits_for_a_free_session(cluster):
    file = cluster.publish(File("small", MIB))
    server = cluster.serve(max_sessions=1)
    first = cluster.mount(server)
    second = cluster.start_mount(server, foreground=False)
    wait_until("it is refused", lambda: server.stats()["errors"].get("capacity"))
    first.unmount()
    assert second.process.wait() == 0
    assert second.read_all(file) == file.size


@pytest.mark.tcp_only
def test_full_server_says_so(cluster):
    server = cluster.serve(max_sessions=1)
    cluster.mount(server)
    refused = cluster.start_mount(server, foreground=False, timeout="1s")
    assert refused.process.wait() == 1
    assert "--max-sessions" in refused.process.log()
    assert server.stats()["sessions"] == 1


@pytest.mark.tcp_only
def test_file_closed_without_a_connection_is_let_go_though_the_client_keeps_resuming(cluster):
    file, server = cluster.publish(File("small", KIB)), cluster.serve(session_timeout="2s")
    mount = cluster.mount(server, qps=1, prefetch="off")
    opened = mount.open(file, direct=True)
    mount.fault("control_error", link="all")
    wait_until("the connection is lost", lambda: mount.stats()["servers"][0]["failures"])
    opened.close()
    mount.fault("clear")

    def is_let_go():
        mount.fault("control_error", link="all", count=1)
        time.sleep(1.5)
        return server.stats()["open_files"] == 0

    wait_until("the server closes it", is_let_go)


def serve_one_lease_at_a_time(cluster):
    """A session's share of two slots is one, and nothing but a RELEASE frees it."""
    return cluster.serve(memory="4M", lease_time="10m", session_timeout="20m")


@pytest.mark.tcp_only
def test_lease_given_up_without_a_connection_is_released_later(cluster):
    file = cluster.publish(File("small", MIB))
    mount = cluster.mount(serve_one_lease_at_a_time(cluster), qps=1, prefetch="off")
    opened = mount.open(file, direct=True)
    mount.fault("stall", link="all")
    read = opened.start_reading([(0, 4 * KIB)])
    wait_until("the lease is in use", lambda: mount.links()[0]["in_flight"])
    mount.fault("control_error", link="all")
    wait_until("the READ is handed back", lambda: mount.links()[0]["reposted"])
    mount.fault("clear")
    assert finish(read) == 4 * KIB


@pytest.mark.tcp_only
def test_lease_whose_grant_was_lost_is_released(cluster):
    file = cluster.publish(File("small", MIB))
    server = serve_one_lease_at_a_time(cluster)
    # With the extent in its arena, the server grants it before it sees the connection end.
    assert cluster.mount(server).read_all(file) == file.size
    mount = cluster.mount(server, qps=1, prefetch="off")
    opened = mount.open(file, direct=True)
    server.process.freeze()
    read = opened.start_reading([(0, 4 * KIB)])
    wait_until("it gives up", lambda: mount.stats()["servers"][0]["state"] != "ok")
    server.process.thaw()
    assert finish(read) == 4 * KIB
