"""Open files come back after a restart, without being read."""

import os
import signal

import pytest

from rig.remote import reading, trees
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def test_more_files_than_a_server_queues_come_back(cluster):
    names = [str(number) for number in range(6000)]
    server = cluster.serve()
    server.machine.call(trees.touch_all, server.root, names)
    mount = cluster.mount(server)
    mount.machine.call(reading.open_all, [mount.path(name) for name in names])
    server.process.kill()
    cluster.restart(server)
    wait_until("all are open again", lambda: server.stats()["open_files"] == len(names))


def test_files_that_found_no_room_come_back_when_there_is_some(cluster):
    names = [str(number) for number in range(160)]
    server = cluster.serve(prefix=["prlimit", "--nofile=256:256"])
    server.machine.call(trees.touch_all, server.root, names)
    mount = cluster.mount(server)
    mount.machine.call(reading.open_all, [mount.path(name) for name in names[:80]])
    worker = mount.stats()["pid"]
    mount.machine.call(os.kill, worker, signal.SIGSTOP)
    server.process.kill()
    cluster.restart(server)
    rival = cluster.mount(server)
    rivals = rival.machine.call(reading.open_all, [rival.path(name) for name in names[80:]])
    mount.machine.call(os.kill, worker, signal.SIGCONT)
    wait_until("some are refused", lambda: server.stats()["errors"].get("capacity"))
    rival.machine.call(reading.close_files, rivals)
    wait_until("all are open again", lambda: server.stats()["open_files"] == 80)
