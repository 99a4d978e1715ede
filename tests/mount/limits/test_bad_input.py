"""A mistake gives one line that names the value, a failing status, and no mount."""

import pytest

from rig.cluster import program, unused_port
from rig.remote import processes
from rig.remote.content import File
from rig.sites import server_address

pytestmark = pytest.mark.tcp_only

FAILED, WRONG_USAGE = 1, 2


def assert_refused(process, naming, status):
    assert process.wait() == status, process.log()
    (line,) = process.log().splitlines()
    assert naming in line


def assert_mount_refused(cluster, source, naming, status, **arguments):
    mount = cluster.start_mount(source, foreground=False, **arguments)
    assert_refused(mount.process, naming, status)
    assert not mount.is_mounted()
    assert not mount.answers()


@pytest.mark.parametrize(
    ("option", "value", "naming"),
    [
        ("colour", "blue", "colour"),
        ("memory", "12parsecs", "12parsecs"),
        ("memory", "1K", "1K"),
        ("memory", "99999999999999999999G", "99999999999999999999G"),
        ("qps", "-3", "-3"),
        ("rails", "10.0.0.1=store", "'store' is not an IP address"),
        ("timeout", "soon", "soon"),
        ("tos", "256", "256"),
        ("transport", "pigeon", "pigeon"),
    ],
)
def test_bad_mount_option(cluster, option, value, naming):
    assert_mount_refused(cluster, cluster.serve(), naming, WRONG_USAGE, **{option: value})


@pytest.mark.parametrize("export", ["absent", "models/absent"])
def test_unknown_export(cluster, export):
    assert_mount_refused(cluster, cluster.serve(), "absent", FAILED, export=export)


def test_unknown_host(cluster):
    assert_mount_refused(cluster, "nowhere.invalid", "nowhere.invalid", FAILED, timeout="1s")


def test_nobody_listens(cluster):
    endpoint = f"{server_address(0)}:{unused_port()}"
    assert_mount_refused(cluster, endpoint, endpoint, FAILED, timeout="1s")


def test_missing_mount_point(cluster):
    point = cluster.path(cluster.site.client, "absent")
    assert_mount_refused(cluster, cluster.serve(), point, FAILED, point=point)


def test_busy_mount_point(cluster):
    file = cluster.publish(File("small", 100))
    server = cluster.serve()
    first = cluster.mount(server)
    second = cluster.start_mount(server, point=first.point, foreground=False)
    assert_refused(second.process, first.point, FAILED)
    assert first.machine.call(processes.mounts_on, first.point) == 1
    assert first.read_all(file) == file.size


def test_no_fuse_device(cluster):
    empty_dev = 'mount -t tmpfs none /dev && touch /dev/null && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", empty_dev, "sh"]
    assert_mount_refused(cluster, cluster.serve(), "/dev/fuse", FAILED, prefix=prefix)


def test_verbs_without_a_device(cluster):
    assert_mount_refused(cluster, cluster.serve(), "verbs", FAILED, transport="verbs", timeout="1s")


@pytest.mark.parametrize(
    ("flag", "value", "naming"),
    [("colour", "blue", "colour"), ("memory", "heaps", "heaps"), ("lease_time", "1ms", "1ms")],
)
def test_bad_server_flag(cluster, flag, value, naming):
    assert_refused(cluster.start_server(**{flag: value}).process, naming, WRONG_USAGE)


def test_missing_directory_to_export(cluster):
    machine = cluster.site.server
    absent, state = cluster.path(machine, "absent"), cluster.path(machine, "state")
    process = cluster.spawn(machine, program("rdmafs-server"), "--state-dir", state, absent)
    assert_refused(process, absent, FAILED)


def test_port_in_use(cluster):
    port = unused_port()
    first = cluster.serve(port=port)
    assert_refused(cluster.start_server(port=port).process, first.endpoint, FAILED)
