"""What is fetched ahead of loaders, judged by the mount's byte counters."""

import os
import random
import time
from dataclasses import replace

import pytest

from rig import models
from rig.machine import finish
from rig.remote.content import KIB, MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

NUMBERED = [f"model-{number:05}-of-00002" for number in (1, 2)]


def mount_with(cluster, *files, **options):
    for file in files:
        cluster.publish(file)
    return cluster.mount(cluster.serve(memory="128M"), **{"memory": "128M"} | options)


def load(mount, file, ranges):
    """Takes the ranges through a mapping, and returns their size."""
    opened = mount.open(file)
    size = opened.read_mapped(ranges)
    opened.close()
    return size


def settled(mount):
    """The stats, once no fetch or index is under way."""

    def when_idle():
        stats = mount.stats()
        return None if stats["prefetch"]["under_way"] else stats

    return wait_until("nothing is being fetched", when_idle)


def shards_named(names):
    return [models.safetensors(name, range(3 * at, 3 * at + 3)) for at, name in enumerate(names)]


def assert_continues(mount, shards):
    """After the first shard, the second one's start is read with no network."""
    load(mount, shards[0].file, shards[0].header() + shards[0].by_offset())
    wait_until("the next shard is begun", lambda: mount.stats()["prefetch"]["next_shards"])
    assert settled(mount)["bytes"]["remote"] <= 1.3 * shards[0].file.size
    opened = mount.open(shards[1].file, direct=True)
    mount.fault("stall", link="all")
    assert opened.read(MIB, 4096) == 4096
    mount.fault("clear")


@pytest.mark.parametrize("mapped", [False, True])
def test_listing_a_header_starts_no_download(cluster, mapped):
    model = models.safetensors("model", range(3))
    mount = mount_with(cluster, model.file)
    opened = mount.open(model.file)
    (opened.read_mapped if mapped else lambda ranges: opened.read(*ranges[0]))(model.header())
    assert settled(mount)["bytes"]["remote"] <= len(model.file.header) + 4 * MIB


def test_listing_a_large_tokenizer_starts_no_download(cluster):
    file, header = File("model.gguf", 64 * MIB), 8 * MIB
    mount = mount_with(cluster, file)
    load(mount, file, [(0, header)])
    assert settled(mount)["bytes"]["remote"] <= 1.25 * header + 5 * MIB


def test_sparse_reads_start_no_download(cluster):
    file = File("data", 128 * MIB)
    mount = mount_with(cluster, file)
    pieces = random.Random(1).sample(range(0, file.size, 64 * KIB), 100)
    finish(mount.open(file, direct=True).start_reading([(at, 64 * KIB) for at in pieces]))
    stats = settled(mount)
    assert stats["prefetch"]["fetched"] == 0
    assert stats["bytes"]["remote"] <= 101 * 64 * KIB


@pytest.mark.parametrize("order", ["by_name", "by_offset"])
def test_a_model_is_fetched_once_in_any_order(cluster, order):
    model = models.safetensors("blob", range(8))
    mount = mount_with(cluster, model.file)
    load(mount, model.file, model.header() + getattr(model, order)())
    assert settled(mount)["bytes"]["remote"] <= 1.1 * model.file.size


def test_the_next_shard_is_found_by_its_number(cluster):
    shards = shards_named(NUMBERED)
    assert_continues(mount_with(cluster, *(shard.file for shard in shards)), shards)


@pytest.mark.threaded
def test_the_next_shard_is_found_in_the_index(cluster):
    shards = shards_named(["early.safetensors", "late.safetensors"])
    files = [shard.file for shard in shards]
    assert_continues(mount_with(cluster, models.index_of(shards), *files), shards)


@pytest.mark.parametrize("names", [NUMBERED, ["early", "late"]], ids=["number", "index"])
@pytest.mark.parametrize("shown", ["whole", "alone", "as_blobs"])
def test_the_next_shard_is_found_through_a_hub_snapshot(cluster, names, shown):
    shards = shards_named(names)
    snapshot = cluster.root("models/snapshots/main")
    for number, file in enumerate([models.index_of(shards), *(shard.file for shard in shards)]):
        cluster.publish(replace(file, name=f"blobs/{9 - number}f"))
        link = f"{snapshot}/{file.name}"
        cluster.site.server.call(os.symlink, f"../../blobs/{9 - number}f", link)
    if shown == "alone":
        mount = mount_with(cluster, export="models/snapshots/main", follow_symlinks=True)
        assert_continues(mount, shards)
        return
    linked = [
        replace(shard, file=replace(shard.file, name=f"snapshots/main/{shard.file.name}"))
        for shard in shards
    ]
    assert_continues(mount_with(cluster, follow_blobs=shown == "as_blobs" or None), linked)


def test_a_shard_that_nobody_comes_to_is_closed_again(cluster):
    shards = shards_named(NUMBERED)
    for shard in shards:
        cluster.publish(shard.file)
    server = cluster.serve(memory="128M")
    mount = cluster.mount(server, memory="128M")
    load(mount, shards[0].file, shards[0].by_offset())
    wait_until("the next shard is begun", lambda: mount.stats()["prefetch"]["next_shards"])
    wait_until("it is closed", lambda: server.stats()["open_files"] == 0)


@pytest.mark.parametrize("target", [NUMBERED[1], "../../outside", "/absent", ".", "absent"])
def test_a_next_shard_that_leads_nowhere_is_harmless(cluster, target):
    first = models.safetensors(NUMBERED[0], range(3))
    cluster.site.server.call(os.symlink, target, f"{cluster.root()}/{NUMBERED[1]}")
    mount = mount_with(cluster, first.file)
    load(mount, first.file, first.by_offset())
    assert settled(mount)["prefetch"]["next_shards"] == 0


@pytest.mark.parametrize(
    "layers", [(0, 1), (4, 5), (5, 6), (1, 7)], ids=["first", "to-end", "across", "interleaved"]
)
@pytest.mark.parametrize("pick", [sorted, list], ids=["by_name", "by_offset"])
def test_a_pipeline_stage_fetches_little_more_than_its_layers(cluster, layers, pick):
    shards = [models.safetensors(NUMBERED[half], range(6 * half, 6 * half + 6)) for half in (0, 1)]
    mount = mount_with(cluster, *(shard.file for shard in shards))
    needed = 0
    for shard in shards:
        names = [name for name in pick(shard.places) if int(name.split(".")[1]) in layers]
        needed += load(mount, shard.file, shard.header() + [shard.places[name] for name in names])
    assert settled(mount)["bytes"]["remote"] <= 1.5 * needed


@pytest.mark.parametrize(
    ("mode", "streams", "next_shards"),
    [("auto", True, 1), ("sequential", True, 0), ("off", False, 0)],
)
def test_the_modes(cluster, mode, streams, next_shards):
    shards = shards_named(NUMBERED)
    mount = mount_with(cluster, *(shard.file for shard in shards), prefetch=mode)
    load(mount, shards[0].file, shards[0].by_offset())
    wait_until("it is begun", lambda: mount.stats()["prefetch"]["next_shards"] >= next_shards)
    load(mount, shards[1].file, shards[1].by_offset())
    prefetch = settled(mount)["prefetch"]
    assert (prefetch["fetched"] > 0, prefetch["next_shards"]) == (streams, next_shards)
    assert {"models", "broken_headers", "by_offset", "by_name", "plan_memory"} <= prefetch.keys()


@pytest.mark.threaded
def test_many_ranks_fetch_once(cluster):
    model, ranks, row = models.safetensors("model", range(6)), 4, 256 * KIB
    mount = mount_with(cluster, model.file)
    rows = [at for start, size in model.by_name() for at in range(start, start + size - row, row)]
    loading = [
        mount.open(model.file).start_reading(
            [(at + rank * row // ranks, row // ranks) for at in rows]
        )
        for rank in range(ranks)
    ]
    assert sum(map(finish, loading)) == len(rows) * row
    stats = settled(mount)
    assert stats["prefetch"]["fetched"] > 0
    assert stats["bytes"]["remote"] <= 1.1 * model.file.size


def test_slow_stream_keeps_what_was_fetched_for_it(cluster):
    file = File("stream", 32 * MIB)
    mount = mount_with(cluster, file, memory="8M")
    handle = mount.open(file, direct=True)
    for offset in range(0, 20 * MIB, MIB):
        handle.read(offset, MIB)
    before = settled(mount)["prefetch"]["wasted"]
    # At this pace the next extent stays unread for longer than a stopped stream's is kept.
    for offset in range(20 * MIB, 21 * MIB + 512 * KIB, 64 * KIB):
        handle.read(offset, 64 * KIB)
        time.sleep(0.1)
    assert settled(mount)["prefetch"]["wasted"] == before


def test_streams_share_a_small_memory_fairly(cluster):
    files = [File(f"stream{number}", 64 * MIB, seed=number) for number in range(3)]
    mount = mount_with(cluster, *files, memory="32M")
    handles = [mount.open(file, direct=True) for file in files]
    prefetched = [0] * len(files)
    for offset in range(0, 64 * MIB, 2 * MIB):
        for number, handle in enumerate(handles):
            before = settled(mount)["prefetch"]["fetched"]
            handle.read(offset, 2 * MIB)
            prefetched[number] += settled(mount)["prefetch"]["fetched"] - before
    assert min(prefetched) >= 48 * MIB
    assert settled(mount)["bytes"]["remote"] <= 1.05 * 3 * 64 * MIB
