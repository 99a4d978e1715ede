"""The programs' command lines and control sockets."""

import json
import os
import signal
import stat

import pytest

from rig.cluster import program
from rig.remote import processes
from rig.remote.content import MIB, File

pytestmark = pytest.mark.tcp_only


@pytest.mark.parametrize("name", ["rdmafs", "rdmafs-server", "rdmafsctl"])
def test_help_and_version(cluster, name):
    for flag in "--help", "--version":
        status, output = cluster.run(cluster.site.client, program(name), flag)
        assert status == 0
        assert name in output
    assert cluster.run(cluster.site.client, program(name), "--no-such-flag")[0] == 2


def test_mount_is_readable_when_the_command_returns(cluster):
    file = cluster.publish()
    mount = cluster.start_mount(cluster.serve(), foreground=False)
    assert mount.process.wait() == 0
    assert mount.read_all(file) == file.size
    assert mount.stats()["pid"] != mount.process.pid


def test_terminated_mount_unmounts_itself(cluster):
    mount = cluster.mount(cluster.serve())
    mount.process.signal(signal.SIGTERM)
    assert mount.process.wait() == 0
    assert not mount.is_mounted()


def test_automatic_transport_says_why_it_chose_tcp(cluster):
    file = cluster.publish(File("small", MIB))
    mount = cluster.mount(cluster.serve(), transport=None)
    assert mount.read_all(file) == file.size
    transport = mount.stats()["transport"]
    assert (transport["requested"], transport["active"]) == ("auto", "tcp")
    assert transport["reason"]
    assert transport["reason"] in mount.process.log()


def test_stats_through_rdmafsctl(cluster):
    file = cluster.publish(File("small", 3 * MIB))
    server = cluster.serve()
    mount = cluster.mount(server, qps=3)
    mount.read_all(file)

    def stats_of(daemon):
        status, output = cluster.control(daemon, "stats")
        assert status == 0
        return json.loads(output)

    client, served = stats_of(mount), stats_of(server)
    assert [client["pid"]] == mount.machine.call(processes.children_of, mount.process.pid)
    assert served["pid"] == server.process.pid
    whole = dict.fromkeys(["remote", "delivered", "copied"], file.size)
    assert client["bytes"] == {**whole, "cache": 0, "direct": 0}
    assert [link["server"] for link in client["links"]] == [server.endpoint] * 3
    assert (served["sessions"], served["links"]) == (1, 3)


def test_malformed_requests_get_an_error(cluster):
    server = cluster.serve()
    for daemon in server, cluster.mount(server):
        assert stat.S_IMODE(daemon.machine.call(os.stat, daemon.control).st_mode) == 0o600
        for line in [b"stats", b'{"cmd":', b"42", b"{}", b'{"cmd":null}', b'{"cmd":"dance"}']:
            error = daemon.request(line)["error"]
            assert (error["category"], error["recoverable"]) == ("request", False)
        assert "dance" in error["message"]
        assert daemon.stats()["ok"]


def test_fault_through_rdmafsctl(cluster):
    mount = cluster.mount(cluster.serve(), qps=2)
    first, second = mount.wait_until_healthy()
    assert cluster.control(mount, "fault", "delay", f"link={second}", "delay_us=10")[0] == 0
    assert [mount.link(first)["faults"], mount.link(second)["faults"]] == [[], ["delay"]]
    assert cluster.control(mount, "fault", "clear")[0] == 0
    assert mount.link(second)["faults"] == []

    status, output = cluster.control(mount, "fault", "earthquake", "link=all")
    assert status != 0
    assert "earthquake" in output


def test_missing_control_socket_is_named(cluster):
    absent = cluster.path(cluster.site.client, "absent")
    status, output = cluster.run(cluster.site.client, program("rdmafsctl"), "-s", absent, "stats")
    assert status == 1
    assert absent in output
