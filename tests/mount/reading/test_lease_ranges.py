"""Leases and releases for many extents in one message."""

import struct

import pytest

from rig.remote.content import KIB, MIB, File
from rig.speaker import Message, Speaker, open_request
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

EXTENT = 2 * MIB
FILE = File("weights.bin", 6 * EXTENT)
PREFETCH = 1
KEY_COUNT_AT = 160


def open_file(cluster, server):
    speaker = Speaker(cluster.site.client, server.endpoint).join()
    speaker.ask(Message.OPEN, open_request(FILE.name))
    return speaker


def next_of(speaker, wanted):
    while True:
        kind, number, body = speaker.receive()
        if kind == wanted:
            return number, body


def next_grants(speaker):
    """The grants in the next GRANTS, by id."""
    _, body = next_of(speaker, Message.GRANTS)
    grants = {}
    while body:
        length, number = struct.unpack_from("<HQ", body)
        grants[number], body = body[10 : 2 + length], body[2 + length :]
    return grants


def await_grants(speaker, count):
    grants = {}
    while len(grants) < count:
        grants |= next_grants(speaker)
    return grants


def release(speaker, first, mask):
    speaker.send(Message.RELEASE_RANGES, [struct.pack("<QQ", first, mask)])


def test_range_is_granted_and_released_together(cluster):
    cluster.publish(FILE)
    server = cluster.serve()
    speaker = open_file(cluster, server)
    ids = speaker.ask_for_range(1, 0b11001, PREFETCH)
    assert sorted(await_grants(speaker, 3)) == ids
    release(speaker, ids[0], 0b101)
    wait_until("two are released", lambda: server.stats()["leases"] == 1)

    *inside, past_the_end = speaker.ask_for_range(1, 0b111001)
    assert next_of(speaker, Message.FAILURE)[0] == past_the_end
    grants = next_grants(speaker)
    assert list(grants) == inside
    first, *others = grants.values()
    assert first[KEY_COUNT_AT]
    assert not any(grant[KEY_COUNT_AT] for grant in others)
    link = speaker.link()
    for extent, grant in zip((1, 4, 5), grants.values(), strict=True):
        with_keys = grant[:KEY_COUNT_AT] + first[KEY_COUNT_AT:]
        FILE.check(extent * EXTENT, KIB, link.fetch(with_keys, KIB))


def test_range_beyond_the_share_is_granted_as_room_comes(cluster):
    cluster.publish(FILE)
    speaker = open_file(cluster, cluster.serve(memory="8M", lease_time="10m"))
    ids = speaker.ask_for_range(0, 0b1111, PREFETCH)
    assert sorted(await_grants(speaker, 2)) == ids[:2]
    next_of(speaker, Message.RECALL)
    release(speaker, ids[0], 0b10)
    assert list(next_grants(speaker)) == [ids[2]]
    release(speaker, ids[0], 0b1)
    assert list(next_grants(speaker)) == [ids[3]]


def test_sessions_that_wait_for_a_full_arena_share_the_extent_that_comes(cluster):
    cluster.publish(FILE)
    server = cluster.serve(memory="8M", lease_time="10m")
    holders = [open_file(cluster, server) for _ in range(4)]
    held = []
    for extent, holder in enumerate(holders):
        holder.ask_for_range(extent, 1)
        held += next_grants(holder)
    first, other, same = (open_file(cluster, server) for _ in range(3))
    asked = {}
    for speaker, extent in ((first, 4), (other, 5), (same, 4)):
        asked[speaker] = speaker.ask_for_range(extent, 1)
        # The answer shows that the server has had the request before it.
        speaker.ask_for_range(6, 1)
        next_of(speaker, Message.FAILURE)
    release(holders[0], held[0], 1)
    assert list(next_grants(first)) == asked[first]
    assert list(next_grants(same)) == asked[same]
    release(holders[1], held[1], 1)
    assert list(next_grants(other)) == asked[other]
