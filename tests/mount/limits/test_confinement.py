"""Nothing outside an export or the arena is served, whatever a client with the key asks for."""

import contextlib
import errno
import json
import os
import shutil
import stat
import struct

import pytest

from rig.cluster import program
from rig.machine import finish
from rig.prerequisites import require_other_users
from rig.remote import races, sockets
from rig.remote.content import MIB, File
from rig.speaker import FOLLOWS_SYMLINKS, Message, Speaker, lease_request, open_request, text
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

INSIDE = File("room/file", 100)
OUTSIDE = File("file", 999, seed=1)
BOTH_WAYS = pytest.mark.parametrize("needs", [0, FOLLOWS_SYMLINKS], ids=["plain", "following"])
NOBODY = 65534


@pytest.fixture
def server(cluster):
    """Its export has the root "models-private" beside it."""
    cluster.publish(INSIDE)
    cluster.publish(OUTSIDE, "models-private")
    return cluster.serve()


def speak(cluster, server, needs=0, export="models"):
    return Speaker(cluster.site.client, server.endpoint, needs=needs).join(export)


def size_in(attributes):
    return struct.unpack_from("<Q", attributes, 18)[0]


@contextlib.contextmanager
def exchanging(machine, first, second):
    swaps = machine.start(races.exchange_until_stopped, first, second)
    try:
        yield
    finally:
        machine.call(races.stop)
    assert finish(swaps)


def race(speaker, path):
    """Opens the path until both sides of the race have been met. Returns the sizes seen."""
    answers = []

    def both_met():
        speaker.send(Message.OPEN, [open_request(path, handle) for handle in range(200)])
        answers.extend(speaker.answer() for _ in range(200))
        return 100 <= sum(isinstance(each, OSError) for each in answers) <= len(answers) - 100

    wait_until("the race goes both ways", both_met)
    return {size_in(answer) for answer in answers if not isinstance(answer, OSError)}


@BOTH_WAYS
def test_no_path_leaves_the_export(cluster, server, needs):
    private = cluster.root("models-private")
    links = {"absolute": private, "relative": "../models-private", "chain": "room/../relative"}
    links["back-out"] = f"{server.root}/../models-private"
    for name, target in links.items():
        server.machine.call(os.symlink, target, server.path(name))
    speaker = speak(cluster, server, needs)
    assert size_in(speaker.ask(Message.OPEN, open_request("room/../room/file"))) == INSIDE.size
    for door in [*links, "../models-private", "room/../../models-private"]:
        path = f"{door}/file"
        requests = {Message.LOOKUP: text(path), Message.OPEN: open_request(path)}
        requests[Message.LIST] = text(f"{door}/") + bytes(8)
        for kind, body in requests.items():
            with pytest.raises(PermissionError, match="outside the export"):
                speaker.ask(kind, body)
        with pytest.raises(PermissionError, match="outside the export"):
            speak(cluster, server, needs, f"models/{door}").ask(Message.LOOKUP, text("file"))
    with pytest.raises(FileNotFoundError):
        speaker.ask(Message.OPEN, open_request(f"{private}/file"))


@BOTH_WAYS
def test_directory_swapped_for_a_link_leads_nowhere(cluster, server, needs):
    server.machine.call(os.symlink, cluster.root("models-private"), server.path("door"))
    with exchanging(server.machine, server.path("room"), server.path("door")):
        assert race(speak(cluster, server, needs), "room/file") == {INSIDE.size}


@BOTH_WAYS
def test_directory_renamed_out_is_no_way_out(cluster, server, needs):
    """Once `away` is outside, its ".." is the private directory."""
    inner, outer = cluster.root("models/room/away"), cluster.root("models-private/away")
    cluster.root("models/room/away/deep")
    speaker, path = speak(cluster, server, needs), "room/away/" + "deep/../" * 200 + "../file"
    assert size_in(speaker.ask(Message.LOOKUP, text(path))) == INSIDE.size
    answers = []

    def often_met():
        speaker.send(Message.LOOKUP, [text(path)] * 500)
        answers.extend(speaker.answer() for _ in range(500))
        return sum(isinstance(each, OSError) for each in answers) >= 1500

    with exchanging(server.machine, inner, outer):
        wait_until("the directory was often away", often_met)
    assert {size_in(each) for each in answers if not isinstance(each, OSError)} <= {INSIDE.size}


@BOTH_WAYS
def test_special_files_are_never_opened(cluster, server, needs):
    kinds = {"fifo": stat.S_IFIFO, "socket": stat.S_IFSOCK, "device": stat.S_IFCHR}
    for name, kind in kinds.items():
        # Device 0:0 has no driver, and is the one that any user may make.
        server.machine.call(os.mknod, server.path(name), kind | 0o666, 0)
    speaker = speak(cluster, server, needs)
    server.machine.call(os.symlink, "./fifo", server.path("link"))
    for name in [*kinds, "link"]:
        with pytest.raises(FileNotFoundError):
            speaker.ask(Message.OPEN, open_request(name))
    listing = speaker.ask(Message.LIST, text("") + bytes(8))
    assert [name for name in [*kinds, "room"] if text(name) in listing] == ["room"]
    # An open of the FIFO, which has no writer, would never be answered.
    with exchanging(server.machine, server.path("fifo"), server.path(INSIDE.name)):
        assert race(speaker, INSIDE.name) == {INSIDE.size}


def test_read_outside_the_arena_gets_nothing(cluster, server):
    speaker = speak(cluster, server)
    speaker.ask(Message.OPEN, open_request(INSIDE.name))
    grant = speaker.ask(Message.LEASE, lease_request())
    arena = server.stats()["arena"]["limit"]
    INSIDE.check(0, INSIDE.size, speaker.link().fetch(grant, INSIDE.size))
    for slot, (offset, length) in enumerate([(-arena, 1), (arena, 1), (0, 2 * MIB + 1)], start=1):
        link = speaker.link(speaker.ticket(slot))
        with pytest.raises(PermissionError):
            link.fetch(grant, length, offset)


def test_mount_is_nosuid_and_nodev_whatever_it_is_told(cluster, server):
    mount = cluster.mount(server, suid=True, dev=True, rw=True)
    wanted = os.ST_NOSUID | os.ST_NODEV | os.ST_RDONLY
    assert mount.machine.call(os.statvfs, mount.point).f_flag & wanted == wanted


def test_hostile_name_stays_text(cluster, server):
    name = os.fsdecode(b"\x1b[2J\nforged line\xff")
    shown = r"\x1b[2J\x0aforged line\xff"
    server.machine.call(os.symlink, "/", server.path(name))
    mount = cluster.mount(server, follow_symlinks=True)
    with pytest.raises(PermissionError):
        mount.machine.call(os.stat, mount.path(name))
    refused = cluster.start_mount(server, export=name, foreground=False).process
    assert refused.wait() == 1
    assert shown in server.stats()["recent_errors"][0]["message"]
    _, printed = cluster.control(server, "stats")
    assert json.dumps(shown)[1:-1] in printed
    for log in server.process.log(), refused.log():
        assert shown in log
        assert log.replace("\n", "").isprintable()


def test_hostile_source_stays_text_in_status_and_metrics(cluster, server):
    name = '\x1b[2J"} 1\nforged 2'
    cluster.root(f"models/{name}")
    mount = cluster.mount(server, export=f"models/{name}", metrics="127.0.0.1:9100")
    (visit,) = mount.machine.call(
        sockets.connect, "127.0.0.1:9100", b"GET /metrics HTTP/1.0\r\n\r\n"
    )
    page = b"".join(iter(lambda: mount.machine.call(sockets.receive, visit), b"")).decode()
    assert r"\\x1b[2J\"} 1\\x0aforged 2" in page
    assert r'\x1b[2J"} 1\x0aforged 2' in cluster.control(mount, "status")[1]


def as_another_user(cluster):
    """The prefix that runs a command as nobody, who can reach the case's files."""
    machine = cluster.site.server
    require_other_users()
    for each in cluster.site.server, cluster.site.client:
        machine.call(os.chmod, each.scratch, 0o711)
        machine.call(os.chmod, cluster.path(each, ""), 0o777)
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def test_both_programs_work_as_an_ordinary_user(cluster):
    machine, file = cluster.site.client, cluster.publish(File("small", 3 * MIB))
    prefix = as_another_user(cluster)
    # In the case's own mount namespace: /dev/fuse with the mode that distributions give it, and
    # the programs where any user can run them.
    devices = cluster.directory(machine, "devices")
    machine.run("mount", "-t", "tmpfs", "tmpfs", devices)
    machine.call(os.mknod, f"{devices}/fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    machine.call(os.chmod, f"{devices}/fuse", 0o666)
    machine.run("mount", "--bind", f"{devices}/fuse", "/dev/fuse")
    programs = shutil.copytree(os.path.dirname(program("rdmafs")), cluster.path(machine, "bin"))
    launch = [*prefix, "sh", "-c", f'exec {programs}/"${{0##*/}}" "$@"']
    point = cluster.directory(machine, "point")
    machine.call(os.chown, point, NOBODY, NOBODY)
    server = cluster.serve(prefix=launch)
    mount = cluster.mount(server, prefix=launch, point=point)
    for daemon in server, mount:
        assert machine.call(os.stat, f"/proc/{daemon.stats()['pid']}").st_uid == NOBODY
    assert (
        cluster.run(machine, *prefix, "cmp", mount.path(file.name), server.path(file.name))[0] == 0
    )
    assert mount.process.terminate() == ""
    assert not mount.is_mounted()


def test_owner_and_modes_can_be_overridden(cluster, server):
    prefix = as_another_user(cluster)
    server.machine.call(os.chmod, server.path(INSIDE.name), 0o600)
    server.machine.call(os.chmod, server.path("room"), 0o700)
    mounts = {
        (0, 0, 0o600, 0o700): cluster.mount(server),
        (NOBODY, 0, 0o600, 0o700): cluster.mount(server, uid=NOBODY),
        (0, NOBODY, 0o440, 0o550): cluster.mount(
            server, gid=NOBODY, file_mode=440, dir_mode="0550"
        ),
    }
    outputs = []
    for wanted, mount in mounts.items():
        file, room = (mount.machine.call(os.stat, mount.path(n)) for n in (INSIDE.name, "room"))
        assert (file.st_uid, file.st_gid, file.st_mode & 0o7777, room.st_mode & 0o7777) == wanted
        path = mount.path(INSIDE.name)
        outputs.append(cluster.run(mount.machine, *prefix, "env", "LC_ALL=C", "wc", "-c", path)[1])
    assert os.strerror(errno.EACCES) in outputs[0]
    assert [output.split()[0] for output in outputs[1:]] == [str(INSIDE.size)] * 2
