"""Rails that share no subnet and cannot reach each other, numbered so that guesses go wrong."""

import pytest

from rig import admin, rails
from rig.remote import network
from rig.remote.content import KIB, File
from rig.sites import client_address, server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only

FILE = File("small", 256 * KIB)
# By rail. Each address is nearest to the wrong partner's.
CLIENT = ["10.72.0.2", "10.73.0.2"]
SERVER = ["10.73.9.1", "10.72.9.1"]
RIGHT = set(zip(CLIENT, SERVER, strict=True))


def routing(rail, subnet_address, own, partner):
    """Pairs of commands, to do and to undo. Each rail has a routing table, chosen by source."""
    old, new = f"{subnet_address}/24 dev eth{rail}", f"{own}/32 dev eth{rail}"
    added = [
        ("address", new),
        ("route", f"{partner} dev eth{rail} src {own}"),
        ("route", f"10.72.0.0/15 dev eth{rail} table {100 + rail}"),
        ("rule", f"from {own} table {100 + rail}"),
    ]
    return [
        (f"address delete {old}", f"address add {old}"),
        *((f"{kind} add {what}", f"{kind} delete {what}") for kind, what in added),
    ]


@pytest.fixture
def server(cluster):
    site = cluster.site
    ends = [
        (site.client, client_address, CLIENT, SERVER),
        (site.server, server_address, SERVER, CLIENT),
    ]
    changes = [
        (machine, [step for n in (0, 1) for step in routing(n, usual(n), own[n], other[n])])
        for machine, usual, own, other in ends
    ]
    for machine, steps in changes:
        machine.call(network.configure, [do for do, _ in steps])
    try:
        cluster.publish(FILE)
        yield cluster.serve(addresses=SERVER[::-1])
    finally:
        for machine, steps in changes:
            machine.call(network.configure, [undo for _, undo in reversed(steps)])


def pairs_of(mount):
    return {(link["local"], link["remote"].split(":")[0]) for link in mount.links(state="ok")}


def test_wrong_guesses_are_no_alarm(cluster, server):
    mount = cluster.mount(server)
    wait_until("both rails have links", lambda: pairs_of(mount) == RIGHT)
    mount.wait_until_healthy()
    assert mount.read_all(FILE) == FILE.size
    stats = mount.stats()
    assert {link["paired_by"] for link in mount.links(transport="verbs")} == {"trial"}
    assert stats["servers"][0]["speed_mbps"] == server.stats()["speed_mbps"] > 0
    assert (stats["recent_errors"], stats["servers"][0]["unpaired"]) == ([], [])
    assert "trial" in cluster.control(mount, "status")[1]


@pytest.mark.above_provider
def test_doctor_finds_the_rails_and_one_that_breaks_is_an_alarm(cluster, server):
    mount = cluster.mount(server)
    wait_until("both rails have links", lambda: pairs_of(mount) == RIGHT)
    mount.wait_until_healthy()
    report = admin.examine(cluster, mount)
    assert (report.at("problem"), report.at("warning")) == ([], ["key"])
    report.expect("ok", "read", f"verbs rxe1 > {SERVER[1]}")

    with rails.device_removed(cluster.site, 1):
        wait_until("it is reported", lambda: mount.stats()["recent_errors"])
        assert mount.links(device="rxe1")
    wait_until("the rail is back", lambda: pairs_of(mount) == RIGHT)


@pytest.mark.above_provider
def test_option_overrules_the_guesses(cluster, server):
    mount = cluster.mount(server, rails="10.73.0.0/16=10.72.9.1+10.99.0.1=10.73.9.1", qps=2)
    assert pairs_of(mount) == {(CLIENT[1], SERVER[1])}
    assert [link["paired_by"] for link in mount.links()] == ["option"] * 2
    assert "no RDMA port in use here has an address in 10.99.0.1/32" in mount.process.log()

    mount = cluster.start_mount(server, rails=f"{CLIENT[0]}=10.99.0.1", foreground=False)
    assert mount.process.wait() != 0
    assert "no pair of rails= names" in mount.process.log()


@pytest.mark.above_provider
def test_port_without_a_partner_is_only_listed_until_it_has_one(cluster, server):
    mute = [SERVER[0], "dev", "eth0"]
    cluster.site.client.run("ip", "neighbour", "replace", *mute, "lladdr", "02:00:00:00:00:00")
    try:
        mount = cluster.mount(server)
        wait_until("the guesses have failed", lambda: "stay unused" in mount.process.log())
        stats = mount.stats()
        unpaired = [each.split(":")[0] for each in stats["servers"][0]["unpaired"]]
        assert unpaired == [CLIENT[0], SERVER[0]]
        assert (stats["recent_errors"], len(stats["links"])) == ([], 4)
        status = cluster.control(mount, "status")[1]
        assert "ports without a rail" in status
        assert "degraded" not in status
    finally:
        cluster.site.client.run("ip", "neighbour", "delete", *mute)
    wait_until("a later round finds the rail", lambda: pairs_of(mount) == RIGHT)
