"""Requests that wait through an outage side by side."""

import signal

import pytest

from rig.machine import finish
from rig.remote import meddling, processes
from rig.remote.content import MIB
from rig.restarts import kill_worker
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def test_waiting_for_buffers_after_an_outage_is_no_timeout(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(), timeout="2s", prefetch="off", max_rate="4M")
    opened = mount.open(file, direct=True)
    mount.fault("unreachable", link="all")
    wait_until("no link is ok", lambda: not mount.links(state="ok"))
    # Four times as many extents as there are buffers, and twice the timeout's worth of bytes.
    reads = [opened.start_reading([(index * 2 * MIB, MIB)]) for index in range(16)]
    wait_until(
        "every read waits",
        lambda: mount.machine.call(meddling.blocked_calls, opened.descriptor) >= len(reads),
    )
    mount.fault("clear")
    assert {finish(read) for read in reads} == {MIB}


def test_deadline_outlasts_the_worker(cluster):
    """No worker lives for as long as the timeout."""
    file, server = cluster.publish(), cluster.serve()
    mount = cluster.mount(server, timeout="2s", prefetch="off")
    opened = mount.open(file, direct=True)
    server.process.kill()
    read = opened.start_reading([(4 * MIB, MIB)])

    def has_ended():
        if mount.stats()["uptime_us"] > 1_500_000:
            kill_worker(mount)
        return read.done()

    wait_until("the read ends", has_ended)
    with pytest.raises(OSError, match="Input/output error"):
        finish(read)


def test_each_look_up_in_a_directory_can_be_killed(cluster):
    server = cluster.serve()
    mount = cluster.mount(server, attr_timeout="1h")
    server.process.kill()

    def start_looking(name):
        process = cluster.spawn(mount.machine, "stat", mount.path(name))
        wait_until("it waits", lambda: mount.machine.call(processes.awaits_fuse, process.pid))
        return process

    for process in reversed([start_looking(name) for name in "abc"]):
        process.signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
