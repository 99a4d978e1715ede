"""What only real verbs can show."""

import pytest

from rig.remote.content import KIB, MIB, File
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only

BOTH_RAILS = [server_address(0), server_address(1)]


def test_read_is_one_sided(cluster):
    file = cluster.publish(File("leased", 2 * MIB))
    server = cluster.serve(lease_time="20s")
    mount = cluster.mount(server, prefetch="off")
    opened = mount.open(file, direct=True)
    opened.read(0, 4 * KIB)
    before = mount.bytes_carried(transport="verbs")

    server.process.freeze()
    assert opened.read(MIB, 64 * KIB) == 64 * KIB
    assert mount.bytes_carried(transport="verbs") >= before + 64 * KIB
    assert server.process.is_frozen()


def test_links_share_their_device_s_threads(cluster):
    file = cluster.publish(File("small", 4 * MIB))
    mount = cluster.mount(cluster.serve(addresses=[server_address(0)]), qps=24)
    wait_until("all links are up", lambda: len(mount.links(state="ok")) == 24)
    assert mount.read_all(file) == file.size
    tasks = f"/proc/{mount.stats()['pid']}/task"
    _, names = cluster.run(mount.machine, "sh", "-c", f"cat {tasks}/*/comm")
    assert 1 <= names.split().count("verbs-reap") <= 2


def test_falls_back_to_tcp_and_returns_to_verbs(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(), transport="auto", qps=2)

    def wait_until_active(transport):
        wait_until(
            f"{transport} is active", lambda: mount.stats()["transport"]["active"] == transport
        )
        mount.wait_until_carrying(transport=transport)

    with mount.load(file) as load:
        wait_until_active("verbs")
        for link in mount.links(transport="verbs"):
            mount.fault("unreachable", link=link["id"])
        wait_until_active("tcp")
        load.advance()
        assert mount.stats()["transport"]["reason"]
        assert "TCP" in mount.process.log().upper()

        mount.fault("clear")
        wait_until_active("verbs")
        wait_until("the TCP links are gone", lambda: not mount.links(transport="tcp"))


def test_tcp_can_be_chosen_beside_a_device(cluster):
    file = cluster.publish(File("small", 2 * MIB))
    mount = cluster.mount(cluster.serve(), transport="tcp")
    assert mount.read_all(file) == file.size
    assert {link["transport"] for link in mount.links()} == {"tcp"}


@pytest.mark.parametrize("side", ["client", "server"])
def test_only_the_named_devices_are_used(cluster, side):
    file = cluster.publish(File("small", 2 * MIB))
    server = cluster.serve(addresses=BOTH_RAILS, devices="rxe1" if side == "server" else None)
    mount = cluster.mount(server, devices="rxe1" if side == "client" else None)
    assert mount.read_all(file) == file.size
    assert {link["device"] for link in mount.links()} == {"rxe1"}
    assert [each["verbs"] for each in server.stats()["addresses"]] == [side == "client", True]


def test_unknown_device_is_named(cluster):
    mount = cluster.start_mount(cluster.serve(), devices="mlx9", timeout="2s", foreground=False)
    assert mount.process.wait() != 0
    assert "mlx9" in mount.process.log()
    assert not mount.is_mounted()
