"""The read_ahead option, from each kind of process that may give it."""

import os

import pytest

from rig import admin
from rig.mounts import Mount
from rig.remote.content import KIB, MIB
from rig.waiting import wait_until

pytestmark = [
    pytest.mark.tcp_only,
    pytest.mark.skipif(
        not os.access("/sys/class/bdi", os.W_OK), reason="only root may set the read-ahead"
    ),
]


def window_of(cluster, mount):
    device = mount.machine.call(os.stat, mount.point).st_dev
    setting = f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb"
    window = int(cluster.run(mount.machine, "cat", setting)[1]) * KIB
    assert mount.stats()["read_ahead"] == window
    return window


def test_a_takeover_changes_it_only_if_it_gives_it(cluster):
    server = cluster.serve()
    again = {"handover": cluster.path(cluster.site.client, "handover"), "takeover": True}
    first = cluster.mount(server, read_ahead="256K", **again)
    assert window_of(cluster, first) == 256 * KIB
    assert (
        window_of(cluster, cluster.mount(server, point=first.point, read_ahead="4M", **again))
        == 4 * MIB
    )
    last = cluster.mount(server, point=first.point, **again)
    assert window_of(cluster, last) == 4 * MIB
    assert "read_ahead" not in last.process.log()


def test_a_supervisor_or_its_worker_may_give_it(cluster):
    server, handover = cluster.serve(), cluster.path(cluster.site.client, "handover")
    old = cluster.start_mount(server, role="supervisor", handover=handover)
    worker = cluster.start_mount(
        server, point="/absent", role="worker", handover=handover, read_ahead="2M"
    )
    mount = Mount(worker.process, worker.control, old.point)
    mount.wait_until_mounted()
    assert window_of(cluster, mount) == 2 * MIB
    new = cluster.start_mount(
        server,
        point=old.point,
        role="supervisor",
        handover=handover,
        takeover=True,
        read_ahead="8M",
    )
    assert old.process.wait() == 0
    wait_until("it is set", lambda: mount.stats()["read_ahead"] == 8 * MIB)
    assert window_of(cluster, mount) == 8 * MIB
    new.process.terminate()


def test_where_it_cannot_be_set_the_log_says_why(cluster):
    server, handover = cluster.serve(), cluster.path(cluster.site.client, "handover")
    first = cluster.mount(server, handover=handover)
    assert window_of(cluster, first) == MIB
    second = cluster.mount(
        server,
        point=first.point,
        handover=handover,
        takeover=True,
        read_ahead="4M",
        prefix=admin.after("mount -o remount,bind,ro /sys"),
    )
    assert "read-ahead to 4 MiB (Read-only file system)" in second.process.log()
    assert window_of(cluster, second) == MIB
    admin.examine(cluster, second).expect("warning", "read-ahead", "below 4 MiB", fix="echo 4096")
    second.process.terminate()
