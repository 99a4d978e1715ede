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
ONLY_IN_THE_FULL_SET = pytest.mark.above_provider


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


@pytest.mark.parametrize(
    "listen", [server_address(1), pytest.param("0.0.0.0", marks=ONLY_IN_THE_FULL_SET)]
)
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
        pytest.param("client", True, marks=ONLY_IN_THE_FULL_SET),
        pytest.param("server", False, marks=ONLY_IN_THE_FULL_SET),
        pytest.param("server", True, marks=ONLY_IN_THE_FULL_SET),
    ],
)
def test_links_let_go_of_a_removed_address(cluster, side, busy):
    machine, address = side_of(cluster, side)
    file = cluster.publish() if busy or side == "server" else None
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2)
    assert machine.call(network.gid_holders, "rxe1")
    with mount.load(file) if busy else nullcontext() as load:
        flap(machine, address, lambda: wait_until_let_go(machine))
        if busy:
            load.advance(MIB)
    # Only a READ tells an idle client: the server had no GID from which to disconnect.
    with mount.load(file) if side == "server" else nullcontext():
        wait_until("the rail works again", lambda: mount.stats()["recoveries"])


@ONLY_IN_THE_FULL_SET
def test_links_end_when_their_address_is_back_at_once(cluster):
    machine, address = side_of(cluster, "client")
    mount = cluster.mount(cluster.serve(addresses=BOTH_RAILS), qps=2)
    change = [f"address {verb} {address}/24 dev eth1" for verb in ("delete", "add")]
    machine.call(network.configure, change)
    wait_until("the idle link ends", lambda: mount.links(device="rxe1")[0]["failures"])
    mount.wait_until_healthy()
    # The link may have kept the address from its index, where the next case expects it.
    cluster.unmount_all()
    wait_until_let_go(machine)
    machine.call(network.configure, change)


@ONLY_IN_THE_FULL_SET
def test_a_dial_lets_go_of_a_removed_address(cluster):
    machine, address = side_of(cluster, "client")
    server = cluster.serve(addresses=BOTH_RAILS)
    with silenced(cluster.site, 1):
        mount = cluster.start_mount(server, qps=2)
        mount.wait_until_mounted()
        wait_until("a dial is parked", lambda: mount.links(device="rxe1", state="recovering"))
        flap(machine, address, lambda: wait_until_let_go(machine))
        # Removing the address has also removed what silenced this side.
        entry = [server_address(1), "dev", "eth1", "lladdr", "02:00:00:00:00:00"]
        machine.run("ip", "neighbour", "replace", *entry)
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


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=ONLY_IN_THE_FULL_SET)])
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
        wait_until("the link is gone", lambda: not links_on(cluster.site.server, "rxe0"))


@ONLY_IN_THE_FULL_SET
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


@ONLY_IN_THE_FULL_SET
def test_a_device_that_is_left_out_is_not_opened(cluster):
    server = cluster.serve(addresses=BOTH_RAILS, devices="rxe1")
    for daemon in (server, cluster.mount(server, devices="rxe1", qps=1)):
        assert daemon.machine.call(network.open_devices, daemon.stats()["pid"]) == {"rxe1"}
