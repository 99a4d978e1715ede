"""Under a low RLIMIT_MEMLOCK buffers shrink, or the message gives the limit and the fix."""

import re

import pytest

from rig.remote.content import KIB, MIB, File

pytestmark = pytest.mark.verbs_only


def limited_to(limit):
    return ["prlimit", f"--memlock={limit}", "setpriv", "--bounding-set=-ipc_lock"]


def assert_explains_the_limit(log, limit="64 KiB"):
    (line, *_) = [line for line in log.splitlines() if "RLIMIT_MEMLOCK" in line]
    assert f"is {limit}" in line
    assert re.search(r"need .*\d MiB", line)
    assert "ulimit -l" in line


def test_buffers_shrink_to_fit_8_mib(cluster):
    file = cluster.publish()
    server = cluster.serve(prefix=limited_to(8 * MIB), memory=None)
    mount = cluster.mount(server, prefix=limited_to(8 * MIB), memory=None, devices="rxe0")
    assert mount.read_all(file) == file.size
    assert mount.bytes_carried(transport="verbs") >= file.size
    assert server.stats()["arena"]["used"] <= 8 * MIB


# Buffers count once for each device, and the guest has two.
@pytest.mark.parametrize(("limit", "shown"), [(64 * KIB, "64 KiB"), (8 * MIB, "8 MiB")])
def test_verbs_mount_explains_a_limit_that_is_too_low(cluster, limit, shown):
    server = cluster.serve()
    mount = cluster.start_mount(server, prefix=limited_to(limit), timeout="3s", foreground=False)
    assert mount.process.wait() == 1
    assert_explains_the_limit(mount.process.log(), shown)
    assert not mount.is_mounted()


@pytest.mark.parametrize("side", ["client", "server"])
def test_automatic_transport_explains_64_kib_and_uses_tcp(cluster, side):
    file = cluster.publish(File("small", 2 * MIB))
    prefixes = {"client": [], "server": [], side: limited_to(64 * KIB)}
    server = cluster.serve(prefix=prefixes["server"])
    mount = cluster.start_mount(server, prefix=prefixes["client"], transport="auto")
    mount.wait_until_mounted()
    assert mount.read_all(file) == file.size
    assert mount.stats()["transport"]["active"] == "tcp"
    assert_explains_the_limit({"client": mount, "server": server}[side].process.log())
