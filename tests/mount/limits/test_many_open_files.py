"""Open files come back after a restart, without being read."""

import pytest

from rig.remote import reading, trees
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def test_more_files_than_are_asked_for_at_once_come_back(cluster):
    names = [str(number) for number in range(700)]
    server = cluster.serve()
    server.machine.call(trees.touch_all, server.root, names)
    mount = cluster.mount(server)
    mount.machine.call(reading.open_all, [mount.path(name) for name in names])
    server.process.kill()
    cluster.restart(server)
    wait_until("all are open again", lambda: server.stats()["open_files"] == len(names))


def test_files_of_a_big_session_come_back_after_those_of_a_small_one(cluster):
    names = [str(number) for number in range(120)]
    server = cluster.serve(prefix=["prlimit", "--nofile=256:256"])
    server.machine.call(trees.touch_all, server.root, names)
    big, small = cluster.mount(server), cluster.mount(server)
    big.machine.call(reading.open_all, [big.path(name) for name in names[:100]])
    small.machine.call(reading.open_all, [small.path(name) for name in names[100:]])
    big.process.freeze()
    server.process.kill()
    cluster.restart(server)
    wait_until("the small one is back", lambda: server.stats()["open_files"] >= 20)
    big.process.thaw()
    wait_until("all are open again", lambda: server.stats()["open_files"] == len(names))


def test_spare_that_had_no_room_gets_the_files_when_it_has(cluster):
    names = [str(number) for number in range(160)]
    origin = cluster.serve()
    spare = cluster.serve("spare", prefix=["prlimit", "--nofile=256:256"])
    for server in (origin, spare):
        server.machine.call(trees.touch_all, server.root, names)
    rival = cluster.mount(spare)
    rivals = rival.machine.call(reading.open_all, [rival.path(name) for name in names[80:]])
    mount = cluster.mount(origin, spare)
    mount.machine.call(reading.open_all, [mount.path(name) for name in names[:80]])
    wait_until("some are refused", lambda: spare.stats()["errors"].get("capacity"))
    rival.machine.call(reading.close_files, rivals)
    rival.unmount()
    wait_until("the spare has all", lambda: spare.stats()["open_files"] == 80)
