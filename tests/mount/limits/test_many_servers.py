"""Hundreds of servers. One process stands for most of them, at as many addresses."""

import re

import pytest

from rig import admin
from rig.cluster import program, unused_port
from rig.remote import content, network
from rig.remote.content import File
from rig.restarts import kill_worker
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

LIMIT = 1024


def addresses(prefix, count):
    return [f"{prefix}.{100 + index // 100}.{100 + index % 100}" for index in range(count)]


def routed(cluster, prefix, count):
    """Addresses that all lead to the server machine."""
    subnet = f"{prefix}.0.0/16"
    cluster.site.server.call(network.configure, [f"route add local {subnet} dev lo"])
    cluster.site.client.call(network.configure, [f"route add {subnet} via {server_address(0)}"])
    return addresses(prefix, count)


def resolve_to(cluster, answer):
    hosts = "".join(f"{each} many.test\n" for each in answer)
    cluster.site.client.call(content.write_text, "/etc/hosts", hosts)


def test_source_with_hundreds_of_addresses(cluster):
    """The source is longer than a path may be, and the last server alone has the file."""
    site, port = cluster.site, unused_port()
    file = cluster.publish(File("small", 1000), "last")
    cluster.publish(File("other", 1000))
    cluster.serve(addresses=["0.0.0.0"], port=port)
    absent = f"{server_address(0)}:{unused_port()}"
    many = [f"{address}:{port}" for address in routed(cluster, "10.200", 254)]
    metrics = f"127.0.0.1:{unused_port()}"
    mount = cluster.start_mount(*many, absent, cluster.serve("last"), metrics=metrics)
    mount.wait_until_mounted()

    def wait_until_connected():
        wait_until("all connect", lambda: mount.stats()["server_counts"]["up"] == 255)

    wait_until_connected()
    opened = mount.open(file, direct=True)
    kill_worker(mount)
    assert opened.read_all() == file.size
    wait_until_connected()

    source = f"{many[0]},{many[1]},+254:/models"
    assert f"\n{source} {mount.point} " in cluster.run(site.client, "cat", "/proc/self/mounts")[1]
    _, status = cluster.control(mount, "status")
    assert source in status, status
    assert re.search(rf"{absent} +connecting", status), status
    assert len(status.splitlines()) < 100, status
    samples = admin.scrape(site.client, metrics)
    assert samples["rdmafs_mount_servers"] == 256
    assert samples[f'rdmafs_mount_server_up{{server="{absent}",address="{absent}"}}'] == 0
    assert sum(name.startswith("rdmafs_mount_server_up") for name in samples) <= 64

    copy = cluster.path(site.client, "copy")
    code, output = cluster.run(site.client, program("rdmafsctl"), "get", mount.path("other"), copy)
    assert code == 0, output


def test_addresses_beyond_the_limit_are_left_out_with_a_warning(cluster):
    file, server = cluster.publish(File("small", 1000)), cluster.serve()
    address, _, port = server.endpoint.partition(":")
    resolve_to(cluster, [address, *addresses("10.201", LIMIT + 5)])
    mount = cluster.start_mount(f"many.test:{port}")
    mount.wait_until_mounted()
    assert mount.read_all(file) == file.size
    assert mount.stats()["server_counts"] == {"all": LIMIT, "up": 1, "relays": 0, "left_out": 6}
    assert mount.process.log().count(f"6 addresses, because a mount may have at most {LIMIT}") == 1


def test_name_that_answers_with_a_part_of_its_relays_keeps_the_others(cluster):
    cluster.publish(File("small", 1000))
    port, many = unused_port(), routed(cluster, "10.202", 22)
    cluster.relay(cluster.serve(), addresses=["0.0.0.0"], port=port)
    resolve_to(cluster, many[:20])
    mount = cluster.start_mount(f"many.test:{port}", resolve_interval="200ms")
    mount.wait_until_mounted()

    def known():
        return {each["address"].partition(":")[0] for each in mount.stats()["servers"]}

    report = admin.examine(cluster, mount)
    report.expect("note", "servers", "16 of 20")
    report.expect("ok", "servers", "all 20")
    report.expect("ok", "models")
    wait_until("they are dormant", lambda: all(s["dormant"] for s in mount.stats()["servers"]))
    resolve_to(cluster, many[18:])
    wait_until("the new ones are added", lambda: many[-1] in known())
    assert known() == set(many)
    resolve_to(cluster, many[2:])
    wait_until("those that have left are forgotten", lambda: known() == set(many[2:]))
