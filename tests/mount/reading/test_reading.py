"""Every way of reading a file gives the source's bytes."""

import json
import os
import random
import struct
import time

import pytest

from rig.machine import finish
from rig.remote.content import KIB, MIB, File
from rig.waiting import wait_until

BLOCK, EXTENT, PAGE = 64 * KIB, 2 * MIB, 4 * KIB


def random_ranges(seed, size, count, alignment=1):
    generator = random.Random(seed)
    return [
        (
            generator.randrange(0, size + BLOCK, alignment),
            generator.randrange(alignment, generator.choice([2 * PAGE, BLOCK, MIB]), alignment),
        )
        for _ in range(count)
    ]


def bytes_within(file, ranges):
    return sum(max(0, min(length, file.size - offset)) for offset, length in ranges)


@pytest.mark.also_ucx
def test_sizes_around_every_boundary(cluster):
    sizes = [0, 1, *(edge + step for edge in (PAGE, BLOCK, EXTENT) for step in (-1, 0, 1))]
    files = [cluster.publish(File(f"size-{size}", size, seed=size % 7)) for size in sizes]
    mount = cluster.mount(cluster.serve())
    assert [mount.read_all(file) for file in files] == sizes


@pytest.mark.parametrize(
    "direct",
    [pytest.param(False, marks=pytest.mark.above_provider), True],
    ids=["buffered", "direct"],
)
def test_random_reads_from_many_threads(cluster, direct):
    file = cluster.publish()
    opened = cluster.mount(cluster.serve()).open(file, direct)
    count = 6 if cluster.site.has_verbs else 150
    plans = [random_ranges(seed, file.size, count, PAGE if direct else 1) for seed in range(6)]
    readers = [opened.start_reading(ranges) for ranges in plans]
    assert list(map(finish, readers)) == [bytes_within(file, ranges) for ranges in plans]


@pytest.mark.threaded
def test_mapping_touched_in_any_order(cluster):
    file = cluster.publish(File("mapped", 3 * EXTENT + 17))
    opened = cluster.mount(cluster.serve()).open(file)
    ranges = random_ranges(1, file.size, 20) + opened.whole()
    assert opened.read_mapped(ranges) == bytes_within(file, ranges)


def test_direct_read_across_the_end_is_short(cluster):
    file = cluster.publish(File("odd", EXTENT + 123))
    opened = cluster.mount(cluster.serve()).open(file, direct=True)
    assert opened.read(0, 8 * MIB) == file.size
    assert opened.read(EXTENT + PAGE, MIB) == 0


@pytest.mark.tcp_only
@pytest.mark.parametrize("prefetch", ["auto", "sequential", "off"])
def test_every_prefetch_mode(cluster, prefetch):
    file = cluster.publish()
    assert cluster.mount(cluster.serve(), prefetch=prefetch).read_all(file) == file.size


@pytest.mark.threaded
def test_file_larger_than_the_arena(cluster):
    file = cluster.publish()
    server = cluster.serve(memory="4M")
    mount = cluster.mount(server, memory="4M")
    assert mount.read_all(file) == file.size
    assert server.stats()["bytes"]["disk"] >= file.size
    for usage in server.stats()["arena"], mount.stats()["memory"]:
        assert usage["used"] <= usage["limit"] <= 4 * MIB


def test_safetensors_file_is_striped_over_four_links(cluster):
    length = 12 * MIB
    tensor = {"dtype": "F16", "shape": [length // 2048, 1024], "data_offsets": [0, length]}
    index = json.dumps({"embedding.weight": tensor}).encode().ljust(120)
    header = struct.pack("<Q", len(index)) + index
    file = cluster.publish(File("model.safetensors", len(header) + length, header=header))
    mount = cluster.mount(cluster.serve(), qps=4)
    assert mount.read_all(file) == file.size
    carried = [link["bytes"] for link in mount.links(transport=cluster.transport)]
    assert len(carried) == 4
    assert all(carried)
    assert sum(carried) >= file.size


@pytest.mark.tcp_only
def test_page_cache_is_kept_across_opens(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve())
    mount.read_all(file)
    fetched = mount.stats()["bytes"]["remote"]
    mount.read_all(file)
    assert mount.stats()["bytes"]["remote"] - fetched < file.size / 2


@pytest.mark.tcp_only
def test_two_clients_cause_one_fill(cluster):
    file = cluster.publish(File("shared", 2 * EXTENT))
    server = cluster.serve()
    for _ in range(2):
        cluster.mount(server).read_all(file)
    assert server.stats()["fills"] == 2


@pytest.mark.tcp_only
def test_slow_disk_read_stalls_nobody_else(cluster):
    # The slow disk is a second rdmafs, mounted inside the export, whose READs are held up.
    fast = cluster.publish()
    slow = cluster.publish(File("slow.bin", EXTENT, seed=1), root="platter")
    point = cluster.directory(cluster.site.server, "models/disk")
    disk = cluster.mount(cluster.serve("platter"), machine=cluster.site.server, point=point)
    disk.fault("stall", link="all")
    mount = cluster.mount(cluster.serve())

    opened = mount.open(File("disk/slow.bin", slow.size, slow.seed), direct=True)
    held = opened.start_reading([(0, MIB)])
    wait_until("the disk is being read", lambda: any(link["in_flight"] for link in disk.links()))
    assert mount.read_all(fast) == fast.size
    assert sorted(mount.machine.call(os.listdir, mount.point)) == ["disk", fast.name]
    assert not held.done()

    disk.fault("clear")
    assert finish(held) == MIB


@pytest.mark.also_ucx
def test_idle_daemons_use_no_processor_time(cluster):
    file = cluster.publish(File("small", EXTENT))
    server = cluster.serve()
    mount = cluster.mount(server)
    mount.read_all(file)

    def quiet_for_a_while():
        before = mount.processor_seconds() + server.processor_seconds()
        time.sleep(2)
        return mount.processor_seconds() + server.processor_seconds() - before

    # Emulation makes even a keepalive cost whole clock ticks.
    limit = 0.2 if cluster.site.has_verbs else 0.04
    wait_until("both are idle", lambda: quiet_for_a_while() <= limit, seconds=10)
