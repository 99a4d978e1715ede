"""Past each of the server's limits the refusal is clear, and other clients are still served."""

import errno
import os
import re
import struct

import pytest

from rig.remote import processes, sockets, trees
from rig.remote.content import KIB, MIB, File
from rig.speaker import (
    HEADER,
    Connection,
    Message,
    Speaker,
    lease_request,
    open_request,
    read_request,
    text,
)
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("weights.bin", 20 * MIB)
FEW_DESCRIPTORS = ["prlimit", "--nofile=256:256"]


def speak(cluster, server):
    return Speaker(cluster.site.client, server.endpoint).join()


def serve(cluster, **options):
    cluster.publish(FILE)
    return cluster.serve(**options)


def assert_still_serves(cluster, server):
    assert cluster.mount(server).read_all(FILE) == FILE.size


def first_refusal(speaker):
    """It, and how many requests were granted before it."""
    granted = 0
    while not isinstance(answer := speaker.answer(), OSError):
        granted += 1
    return answer, granted


def test_long_message_is_refused_before_it_is_sent(cluster):
    server = cluster.serve()
    header = HEADER.pack(KIB + 1, Message.HELLO, 0)
    stranger = Connection(cluster.site.client, server.endpoint, b"RDMAFS-C" + header)
    assert b"over 1024 bytes" in stranger.read(HEADER.unpack(stranger.read(HEADER.size))[0])
    speaker = speak(cluster, server)
    speaker.ask(Message.PING, bytes(16 * KIB))
    speaker.write(HEADER.pack(16 * KIB + 1, Message.PING, 0))
    assert "over 16384 bytes" in str(speaker.answer())
    wait_until("both are closed", lambda: stranger.is_closed() and speaker.is_closed())


def test_long_name_or_path_is_refused(cluster):
    speaker = speak(cluster, cluster.serve())
    for path, code in [
        ("n" * 255, errno.ENOENT),
        ("n" * 256, errno.ENAMETOOLONG),
        ("n/" * 2046 + "n", errno.ENOENT),
        ("n/" * 2047, errno.ENAMETOOLONG),
    ]:
        speaker.send(Message.LOOKUP, [text(path)])
        assert speaker.answer().errno == code, len(path)


@pytest.mark.parametrize("said", [b"", b"RDMAFS-C"], ids=["silent", "greeted"])
def test_idle_strangers_lock_nobody_out(cluster, said):
    server, client = serve(cluster, prefix=FEW_DESCRIPTORS), cluster.site.client
    strangers = client.call(sockets.connect, server.endpoint, said, 300)
    assert_still_serves(cluster, server)
    assert len(client.call(sockets.closed_by_peer, strangers)) >= 300 - 2 * 256 // 16
    assert not server.stats()["errors"].get("resource")


def test_greedy_opener_leaves_files_for_others(cluster):
    names = [str(number) for number in range(300)]
    cluster.site.server.call(trees.touch_all, cluster.root(), names)
    server = serve(cluster, prefix=FEW_DESCRIPTORS)
    greedy = speak(cluster, server)
    greedy.send(Message.OPEN, [open_request(name, int(name)) for name in names])
    refusals = [each for each in (greedy.answer() for _ in names) if isinstance(each, OSError)]
    assert {each.errno for each in refusals} == {errno.ENFILE}
    assert "its limit is 128; raise 'ulimit -n'" in str(refusals[0])
    assert 100 <= server.stats()["open_files"] < 128
    assert_still_serves(cluster, server)


def test_handles_of_a_session_are_limited_and_inherited_ones_do_not_count(cluster):
    owner = speak(cluster, serve(cluster))
    version = owner.ask(Message.OPEN, open_request(FILE.name, 0))[50:66]
    for first in range(1, 65537, 4096):
        handles = range(first, first + 4096)
        owner.send(Message.OPEN, [struct.pack("<Q16s6x", each, version) for each in handles])
        refusals = [each for each in (owner.answer() for _ in handles) if type(each) is OSError]
    assert [each.args for each in refusals] == [
        (errno.ENFILE, "a session may have at most 65536 files open")
    ]
    other = cluster.publish(File("other", 1))
    heir = Speaker(owner.machine, owner.endpoint).take_over(owner)
    for handle in 1 << 20, 2 << 20:
        assert heir.ask(Message.OPEN, open_request(other.name, handle))
    assert heir.ask(Message.OPEN, open_request(FILE.name, 3 << 20))


def test_greedy_leaser_starves_no_other(cluster):
    server = serve(cluster, lease_time="10m")
    greedy = speak(cluster, server)
    greedy.ask(Message.OPEN, open_request(FILE.name))
    greedy.send(Message.LEASE, [lease_request(number % 10) for number in range(4097)])
    assert "at most 4096 leases" in str(first_refusal(greedy)[0])
    assert_still_serves(cluster, server)


def peak_memory(server):
    status = server.machine.call(processes.read_log, f"/proc/{server.stats()['pid']}/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB


def test_client_that_takes_no_replies_costs_little(cluster):
    crowd = cluster.root("models/crowd")
    for number in range(64):
        cluster.site.server.call(os.symlink, "x" * 4000, f"{crowd}/{number}")
    server = serve(cluster)
    before = peak_memory(server)
    slow = speak(cluster, server)
    slow.send(Message.LIST, [text("crowd") + bytes(8)] * 600)
    assert_still_serves(cluster, server)
    assert peak_memory(server) - before < 80 * MIB
    # Its 150 MiB of replies are made only as it takes them.
    for _ in range(100):
        assert len(slow.answer()) > 200 * KIB


def test_stalled_link_holds_up_no_other(cluster):
    server = serve(cluster)
    slow = speak(cluster, server)
    slow.ask(Message.OPEN, open_request(FILE.name))
    grant = slow.ask(Message.LEASE, lease_request())
    link = slow.link()
    FILE.check(0, KIB, link.fetch(grant, KIB))
    link.write(read_request(grant, 2 * MIB) * 64)
    assert_still_serves(cluster, server)
    assert server.process.terminate() == ""


def test_idle_control_connections_lock_nobody_out(cluster):
    server = cluster.serve()
    idle = server.machine.call(sockets.connect, server.control, count=129)
    assert server.stats()["ok"]
    assert server.machine.call(sockets.closed_by_peer, idle) == idle[:2]
