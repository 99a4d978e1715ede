"""Addresses that are removed, added again or moved, and who listens on them."""

from contextlib import contextmanager, nullcontext

import pytest

from rig.cluster import unused_port
from rig.rails import silenced
from rig.remote import network
from rig.remote.content import MIB, File
from rig.sites import client_address, server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only

BOTH_RAILS = [server_address(0), server_address(1)]
SMALL = File("small", MIB)


def side_of(cluster, side):
    """A machine, and its address on rail 1."""
    site = cluster.site
    return (
        (site.server, server_address(1)) if side == "server" else (site.client, client_address(1))
    )


def flap(machine, address, pause=lambda: None):
    """Removes the address from rail 1 and adds it again. It must return at its old index."""
    index = machine.call(network.gid_index, "rxe1", address)
    change = [f"address {verb} {address}/24 dev eth1" for verb in ("delete", "add")]
    machine.call(network.configure, change[:1])
    try:
        pause()
    finally:
        machine.call(network.configure, change[1:])
    wait_until("its GID is back", lambda: machine.call(network.gid_index, "rxe1", address))
    assert machine.call(network.gid_index, "rxe1", address) == index


def wait_until_let_go(machine):
    wait_until("nothing holds the GID", lambda: not machine.call(network.gid_holders, "rxe1"))


def links_on(machine, device):
    return [line for line in machine.call(network.gid_holders, device) if "LISTEN" not in line]


def renew_device(machine):
    """Soft-RoCE makes no new connection once it has had to disconnect one from a missing GID."""
    machine.run("rdma", "link", "delete", "rxe1")
    machine.run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "eth1")


@pytest.mark.parametrize("listen", ["0.0.0.0", server_address(1)])
def test_a_server_without_links_holds_no_gid(cluster, listen):
    cluster.publish(SMALL)
    port = unused_port()
    server = cluster.serve(addresses=[listen], port=port)
    flap(*side_of(cluster, "server"))
    assert not any(each["holds_gid"] for each in server.stats()["addresses"])
    mount = cluster.mount(f"{server_address(1)}:{port}", devices="rxe1")
    assert mount.read_all(SMALL) == SMALL.size


@pytest.mark.parametrize(
    ("side", "busy"),
    [
        ("client", False),
        ("client", True),
        ("server", False),
        pytest.param("server", True, marks=pytest.mark.above_provider),
    ],
)
def test_links_let_go_of_a_removed_address(cluster, side, busy):
    machine, address = side_of(cluster, side)
    cluster.publish(SMALL)
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2)
    assert machine.call(network.gid_holders, "rxe1")
    with mount.load(cluster.publish()) if busy else nullcontext() as load:
        flap(machine, address, lambda: wait_until_let_go(machine))
        if busy:
            load.advance(MIB)
    renew_device(machine)
    wait_until("the rail works again", lambda: mount.links(device="rxe1", state="ok"))


@pytest.mark.above_provider
def test_links_end_when_their_address_is_back_at_once(cluster):
    machine, address = side_of(cluster, "client")
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2)
    change = [f"address {verb} {address}/24 dev eth1" for verb in ("delete", "add")]
    machine.call(network.configure, change)
    wait_until("the idle link ends", lambda: mount.links(device="rxe1")[0]["failures"])
    renew_device(machine)
    mount.wait_until_healthy()


@pytest.mark.above_provider
def test_a_dial_lets_go_of_a_removed_address(cluster):
    machine, address = side_of(cluster, "client")
    server = cluster.serve(addresses=BOTH_RAILS)
    with silenced(cluster.site, 1):
        mount = cluster.start_mount(server, qps=2)
        mount.wait_until_mounted()
        wait_until("a dial is parked", lambda: mount.links(device="rxe1", state="recovering"))
        flap(machine, address, lambda: wait_until_let_go(machine))
        # Removing the address has also removed what silenced this side.
        machine.run("ip", "neighbour", "replace", server_address(1), "dev", "eth1")
    renew_device(machine)
    mount.wait_until_healthy()


@contextmanager
def on_the_other_wire(site):
    """Rail 1's addresses move to eth0, and so to rxe0, on both machines."""

    def move(source, target):
        for machine, address in [
            (site.server, server_address(1)),
            (site.client, client_address(1)),
        ]:
            change = [f"delete {address}/24 dev {source}", f"add {address}/24 dev {target}"]
            machine.call(network.configure, [f"address {each}" for each in change])

    move("eth1", "eth0")
    try:
        yield
    finally:
        move("eth0", "eth1")


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.above_provider)])
def test_an_address_that_moves_is_served_on_its_new_device(cluster, shared):
    cluster.publish(SMALL)
    port = unused_port()
    if shared:
        cluster.serve(addresses=[server_address(0)], port=port)
    server = cluster.serve(addresses=[server_address(1)], port=port)
    mount = cluster.mount(server, qps=1)
    with on_the_other_wire(cluster.site):
        wait_until("the link is on rxe0", lambda: mount.links(device="rxe0", state="ok"))
        assert mount.read_all(SMALL) == SMALL.size
        assert f"listening for verbs on {server.endpoint}, device rxe0" in server.process.log()
        cluster.unmount_all()
        for machine in (cluster.site.server, cluster.site.client):
            wait_until_let_go(machine)
            renew_device(machine)
        wait_until("the link is gone", lambda: not links_on(cluster.site.server, "rxe0"))


def test_two_servers_share_a_port(cluster):
    cluster.publish(SMALL)
    port = unused_port()
    servers = [cluster.serve(addresses=[address], port=port) for address in BOTH_RAILS]
    for rail, server in enumerate(servers):
        mount = cluster.mount(server, qps=1)
        assert mount.read_all(SMALL) == SMALL.size
        assert mount.links(device=f"rxe{rail}", state="ok")
        assert server.stats()["addresses"][0]["holds_gid"]
        assert "another program has the same port" in server.process.log()
    cluster.unmount_all()

    machine, address = side_of(cluster, "server")
    wait_until("the link is gone", lambda: not links_on(machine, "rxe1"))
    flap(machine, address, lambda: wait_until_let_go(machine))
    assert cluster.mount(servers[1], qps=1).read_all(SMALL) == SMALL.size


def test_a_device_that_is_left_out_is_not_opened(cluster):
    server = cluster.serve(addresses=BOTH_RAILS, devices="rxe1")
    for daemon in (server, cluster.mount(server, devices="rxe1", qps=1)):
        assert daemon.machine.call(network.open_devices, daemon.stats()["pid"]) == {"rxe1"}
