"""The doctor's verdicts on RDMA devices and rails, each caused for real."""

from contextlib import contextmanager

import pytest

from rig import admin, rails
from rig.remote.content import KIB, MIB, File
from rig.sites import client_address, server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only

FILE = File("small", 256 * KIB)
WITHOUT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.fixture
def server(cluster):
    cluster.publish(FILE)
    return cluster.serve(addresses=[server_address(0), server_address(1)])


def limited_to(limit):
    return ["prlimit", f"--memlock={limit}", "setpriv", "--bounding-set=-ipc_lock"]


def with_device_files(change):
    """A prefix under which /dev/infiniband is a copy, changed by a shell command."""
    copy = "mount -t tmpfs none /mnt; cp -a /dev/infiniband/. /mnt"
    return admin.after(f"{copy}; mount --bind /mnt /dev/infiniband; cd /mnt; {change}")


@contextmanager
def changed(machine, change, undo):
    machine.run("ip", *change.split())
    try:
        yield
    finally:
        machine.run("ip", *undo.split())


def test_healthy_rails_are_each_read_and_the_server_knows_what_was_read(cluster, server):
    mount = cluster.mount(server)
    assert mount.read_all(FILE) == FILE.size
    wait_until("the server has heard", lambda: server.stats()["bytes"]["read"] == FILE.size)
    (client,) = server.request({"cmd": "activity"})["clients"]
    assert client["bytes"] == FILE.size
    assert f"verbs rxe1 > {server_address(1)}" in cluster.control(mount, "status")[1]

    report = admin.examine(cluster, mount)
    assert (report.at("problem"), report.at("warning")) == ([], ["key"])
    for rail in 0, 1:
        report.expect("ok", "port", f"rxe{rail}/1 is active (RoCE on eth{rail})")
        report.expect("ok", "mtu", f"rxe{rail}/1", "4096")
        report.expect("ok", "gid", f"rxe{rail}/1", "RoCE v2", client_address(rail))
        report.expect("ok", "read", f"verbs rxe{rail} > {server_address(rail)}", "256 KiB")


def test_devices_that_cannot_be_used(cluster, server):
    report = admin.doctor(cluster, server.endpoint, "--devices=mlx9")
    report.expect("problem", "devices", "mlx9", fix="rxe")
    for change, check, words, fix in [
        ("rm uverbs*", "devices", "libibverbs cannot use it", "ib_uverbs"),
        ("rm rdma_cm", "devices", "rdma_cm", "modprobe rdma_ucm"),
        ("chmod 0 uverbs*", "port", "rxe0/1 cannot be opened", "uverbs"),
    ]:
        prefix = [*with_device_files(change), *WITHOUT_OVERRIDE]
        report = admin.doctor(cluster, server.endpoint, prefix=prefix)
        report.expect("problem", check, words, fix=fix)
        report.one("verbs", "the server offers them, but here")


def test_device_without_a_provider(cluster, server):
    prefix = admin.after("mount -t tmpfs none /etc/libibverbs.d")
    report = admin.doctor(cluster, server.endpoint, prefix=prefix)
    report.expect("problem", "devices", "rxe1", "no provider", fix="rdma-core")


def test_limits_on_locked_memory(cluster, server):
    report = admin.doctor(cluster, server.endpoint, prefix=limited_to(64 * KIB))
    report.expect("problem", "memlock", "64 KiB", "verbs cannot be used", fix="ulimit -l")
    report = admin.doctor(cluster, server.endpoint, prefix=limited_to(16 * MIB))
    report.expect("warning", "memlock", "16 MiB", "shrink", fix="ulimit -l")

    mount = cluster.mount(server, prefix=limited_to(16 * MIB), memory="64M")
    admin.examine(cluster, mount).expect("warning", "memlock", "from 64 MiB to 6 MiB")
    mount = cluster.mount(server, prefix=limited_to(64 * KIB), transport="auto")
    report = admin.examine(cluster, mount)
    report.expect("warning", "memlock", "keeps it off verbs", fix="LimitMEMLOCK")
    report.expect("warning", "transport", "fallen back to TCP")


def test_port_with_a_small_mtu_and_without_an_address(cluster, server):
    client, address = cluster.site.client, f"{client_address(1)}/24 dev eth1"
    with (
        changed(client, "link set eth1 mtu 1500", "link set eth1 mtu 9000"),
        changed(client, f"address delete {address}", f"address add {address}"),
    ):
        report = admin.doctor(cluster, server.endpoint)
    report.expect("warning", "mtu", "rxe1/1 uses 1024", fix="ip link set eth1 mtu 9000")
    report.expect("ok", "mtu", "rxe0/1")
    report.expect("warning", "gid", "rxe1/1 has no GID", fix="dev eth1")
    report.expect("ok", "gid", "rxe0/1")


def test_mtu_that_differs_between_the_hosts(cluster, server):
    with changed(cluster.site.server, "link set eth1 mtu 1500", "link set eth1 mtu 9000"):
        report = admin.doctor(cluster, server.endpoint, "--timeout=10s")
    report.expect("problem", "read", "verbs rxe1", fix="MTU")
    report.expect("ok", "read", "verbs rxe0")


def test_port_that_is_down(cluster, server):
    with rails.link_down(cluster.site, 1):
        spare = admin.doctor(cluster, server.endpoint)
        needed = admin.doctor(cluster, server.endpoint, "--devices=rxe1")
    spare.expect("warning", "port", "rxe1/1 is down", fix="ip link set eth1 up")
    spare.expect("ok", "read", "verbs rxe0")
    needed.expect("problem", "port", "rxe1/1 is down")
