"""What a server goes on doing while one of its disks hangs, and work that it gives up."""

import errno
import json
import os
import signal
import struct

import pytest

from rig.admin import examine
from rig.cluster import program
from rig.disks import HANG, DelayedDisk
from rig.remote import sockets
from rig.remote.content import MIB, File
from rig.speaker import FOLLOWS_SYMLINKS, Message, Speaker, lease_request, open_request, text
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

EXTENT = 2 * MIB


def join(cluster, server, needs=0):
    return Speaker(cluster.site.client, server.endpoint, needs=needs).join()


def hollow(cluster, name, size, root="models"):
    cluster.publish(File(name, 0), root)
    cluster.site.server.call(os.truncate, f"{cluster.root(root)}/{name}", size)
    return name


def test_hung_submount_holds_up_nothing_else_of_its_sessions(cluster):
    healthy = cluster.publish(File("healthy", 2 * EXTENT))
    stuck = hollow(cluster, "stuck", 64 * EXTENT, "platter")
    disk = DelayedDisk.as_root(cluster, "models/nfs", "platter")
    server = cluster.serve()
    server.machine.call(os.symlink, f"nfs/{stuck}", server.path("link"))
    plain, following = join(cluster, server), join(cluster, server, FOLLOWS_SYMLINKS)
    plain.ask(Message.OPEN, open_request(f"nfs/{stuck}", 2))
    disk.hang()
    plain.send(Message.LEASE, [lease_request(extent, 2) for extent in range(64)])
    plain.send(Message.LOOKUP, [text(f"nfs/absent{index}") for index in range(40)])
    following.send(Message.OPEN, [open_request("link", handle) for handle in range(2, 42)])
    prepare = json.dumps({"cmd": "prepare", "path": server.path(f"nfs/{stuck}")}) + "\n"
    server.machine.call(sockets.connect, server.control, prepare.encode(), 17)

    for speaker in plain, following:
        assert speaker.ask(Message.LOOKUP, text(healthy.name))
        assert speaker.ask(Message.OPEN, open_request(healthy.name))
        assert speaker.ask(Message.LEASE, lease_request())
    wait_until("it is known to hang", lambda: server.stats()["disks"]["hung"] == 1)
    cluster.prepare(server, healthy)
    lister = join(cluster, server, FOLLOWS_SYMLINKS)
    listing = lister.ask(Message.LIST, text("") + struct.pack("<Q", 0))
    assert all(text(name) in listing for name in ("healthy", "link", "nfs"))
    wait_until("names hang too", lambda: server.stats()["disks"]["troubled"][0]["names"] == "hung")
    assert [each["path"] for each in server.stats()["disks"]["troubled"]] == [disk.point]
    assert f"{disk.point} is hung" in cluster.control(server, "status")[1]
    examine(cluster, server).expect("problem", "disks", disk.point)

    disk.mend()
    assert not any(isinstance(following.answer(), OSError) for _ in range(40))
    absent = (each for each in iter(plain.answer, None) if isinstance(each, OSError))
    assert all(next(absent).errno == errno.ENOENT for _ in range(40))
    assert server.process.log().count(f"{disk.point} hangs or is slow") == 1
    assert not server.process.terminate()


def test_sessions_that_only_wait_for_a_hung_disk_take_no_share_of_the_arena(cluster):
    healthy, stuck = hollow(cluster, "healthy", 6 * EXTENT), hollow(cluster, "f", 1, "platter")
    disk = DelayedDisk.as_root(cluster, "models/nfs", "platter")
    server = cluster.serve(memory="32M", lease_time="60s")
    reader, *waiters = (join(cluster, server) for _ in range(5))
    for waiter in waiters:
        waiter.ask(Message.OPEN, open_request(f"nfs/{stuck}"))
    disk.delay(0, HANG)
    for waiter in waiters:
        waiter.send(Message.LEASE, [lease_request()])
    wait_until("it is read", lambda: server.stats()["fills"] == 1)
    reader.ask(Message.OPEN, open_request(healthy))
    reader.send(Message.LEASE, [lease_request(extent) for extent in range(6)])
    wait_until("it has more than a sixth of 16 slots", lambda: server.stats()["leases"] == 6)


def test_long_listing_does_not_make_a_disk_that_answers_count_as_hung(cluster):
    names = [hollow(cluster, f"file{index}", 0, "platter") for index in range(25)]
    disk = DelayedDisk.as_root(cluster, "models", "platter")
    server = cluster.serve()
    speaker = join(cluster, server)
    with disk.delayed(45):
        listing = speaker.ask(Message.LIST, text("") + struct.pack("<Q", 0))
    assert all(text(name) in listing for name in names)
    assert server.stats()["disks"]["stalls"] == 0


def test_hung_state_directory_holds_up_no_open(cluster):
    files = [cluster.publish(File(f"file{index}", 2 * EXTENT)) for index in range(2)]
    disk = DelayedDisk.as_root(cluster, "state", "state-platter")
    server = cluster.serve(state_dir=disk.point)
    for file in files:
        cluster.prepare(server, file)
    wait_until("they are closed", lambda: server.stats()["open_files"] == 0)
    speaker = join(cluster, server)
    disk.delay(0, HANG)
    for handle, file in enumerate(files):
        assert speaker.ask(Message.OPEN, open_request(file.name, handle))
        assert speaker.ask(Message.LEASE, lease_request(0, handle))
        wait_until("it is remembered", lambda: server.stats()["state_dir"]["state"] != "ok")
    assert server.stats()["state_dir"]["passed_over"] >= len(files)
    disk.mend()
    wait_until("the digests come late", lambda: server.stats()["digests"]["loaded"] == len(files))
    assert not server.process.terminate()


def test_state_directory_that_fails_is_logged_once(cluster):
    file = cluster.publish(File("file", 2 * EXTENT))
    machine = cluster.site.server
    state = cluster.directory(machine, "state")
    server = cluster.serve(state_dir=state)
    machine.run("touch", f"{state}/digests")
    for _ in range(2):
        assert cluster.control(server, "prepare", server.path(file.name))[0] == 1
    wait_until("it is failing", lambda: server.stats()["state_dir"]["state"] == "failing")
    assert server.process.log().count("cannot keep a digest") == 1
    machine.run("rm", "-r", state)
    cluster.prepare(server, file)
    wait_until("it has recovered", lambda: server.stats()["state_dir"]["state"] == "ok")


def test_digests_are_kept_for_all_open_files_and_given_up_for_deleted_ones(cluster):
    count, size = 600, 1 << 40
    server = cluster.serve(digest_rate="1M")
    names = [hollow(cluster, "first", size), hollow(cluster, "second", size)]
    server.machine.run("sh", "-c", f"cd {server.path('')} && truncate -s 4M $(seq {count})")
    names += [str(number + 1) for number in range(count)]
    speaker = join(cluster, server)
    speaker.ask(Message.OPEN, open_request(names[0], 0, wants_digest=True))
    speaker.send(Message.OPEN, [open_request(names[i], i, True) for i in range(1, len(names))])
    wait_until("all are wanted", lambda: server.stats()["digests"]["pending"] == len(names))
    speaker.send(Message.LEAVE, [b""])
    wait_until("the unused are limited", lambda: server.stats()["open_files"] <= 512)

    command = "-s", server.control, "prepare", server.path(hollow(cluster, "third", size))
    preparing = cluster.spawn(server.machine, program("rdmafsctl"), *command)
    wait_until("it is read", lambda: server.stats()["bytes"]["disk"] > 32 * EXTENT)
    server.machine.run("find", server.path(""), "-type", "f", "-delete")
    assert preparing.wait() == 1
    assert "has been deleted" in preparing.log()
    wait_until("all are closed", lambda: server.stats()["open_files"] == 0)


def test_sync_does_not_wait_for_a_server_that_freezes_while_it_prepares(cluster):
    cluster.publish(File("file", 2 * EXTENT))
    disk = DelayedDisk.as_root(cluster, "state", "state-platter")
    source, local = cluster.serve(), cluster.serve("copy", state_dir=disk.point)
    disk.delay(0, HANG)
    command = "-s", local.control, "sync", f"{source.endpoint}:/models", cluster.root("copy")
    syncing = cluster.spawn(local.machine, program("rdmafsctl"), *command)
    wait_until("it prepares", lambda: local.stats()["digests"]["computed"])
    local.process.signal(signal.SIGSTOP)
    # Without its socket, the question that finds it frozen fails at once and not after 10 s.
    local.machine.call(os.unlink, local.control)
    assert syncing.wait() == 1
    assert "it is stopped or stuck" in syncing.log()
    disk.mend()
    local.process.thaw()
    assert not local.process.terminate()


def test_server_starts_although_its_state_directory_hangs(cluster):
    file = cluster.publish(File("file", 1))
    disk = DelayedDisk.as_root(cluster, "state", "state-platter")
    disk.hang()
    server = cluster.serve(state_dir=f"{disk.point}/below")
    assert join(cluster, server).ask(Message.OPEN, open_request(file.name))
    examine(cluster, server).expect("warning", "state_dir", "no state directory")
    assert "does not answer" in server.process.log()
    disk.mend()
    wait_until("it is used", lambda: server.stats()["state_dir"]["state"] == "ok")
    cluster.prepare(server, file)
    assert server.machine.call(os.listdir, f"{disk.platter}/below/digests")
