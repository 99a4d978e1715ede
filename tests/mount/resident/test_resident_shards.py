"""The other shards of a model land while a loader works on one."""

import json
import os

import pytest

from rig.machine import finish
from rig.remote import reading
from rig.remote.content import MIB, File, shard_name
from rig.resident import (
    ROOM_FOR_TWO,
    SHARD_SIZE,
    fetched,
    mount_resident,
    publish_shards,
    resident,
    wait_for,
)
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def publish_snapshot(cluster, names):
    """A hub cache, in which each name is a link to a blob."""
    files = []
    snapshot = cluster.root("models/snapshots/main")
    for seed, name in enumerate(names):
        cluster.publish(File(f"blobs/{seed:x}abc", SHARD_SIZE, seed))
        cluster.site.server.call(os.symlink, f"../../blobs/{seed:x}abc", f"{snapshot}/{name}")
        files.append(File(f"snapshots/main/{name}", SHARD_SIZE, seed))
    return files


def numbered(cluster):
    return publish_shards(cluster, 4)


def numbered_in_a_hub_cache(cluster):
    return publish_snapshot(cluster, [shard_name(index, 4) for index in range(4)])


def indexed_in_a_hub_cache(cluster):
    names = [f"{word}.safetensors" for word in ("dense", "embedding", "experts", "head")]
    text = json.dumps({"weight_map": {f"tensor.{name}": name for name in names}}).encode()
    cluster.publish(File("snapshots/main/model.safetensors.index.json", len(text), header=text))
    return publish_snapshot(cluster, names)


@pytest.mark.parametrize("order", ["0123", "2031"])
@pytest.mark.parametrize("publish", [numbered, numbered_in_a_hub_cache, indexed_in_a_hub_cache])
def test_only_the_first_open_waits(cluster, publish, order):
    shards = publish(cluster)
    cluster.publish(File("unrelated", SHARD_SIZE))
    mount = mount_resident(cluster, cluster.serve())
    first = mount.open(shards[int(order[0])])
    wait_for(mount, files=4)
    assert [mount.read_all(shards[int(index)]) for index in order] == [SHARD_SIZE] * 4
    first.close()
    assert (resident(mount)["waits"], resident(mount)["landed_ahead"]) == (1, 3)
    assert fetched(mount) < 4 * SHARD_SIZE + MIB


def test_prefetch_off_lands_only_what_is_opened(cluster):
    shards = publish_shards(cluster, 3)
    mount = mount_resident(cluster, cluster.serve(), prefetch="off")
    assert [mount.read_all(shard) for shard in shards] == [SHARD_SIZE] * 3
    assert (resident(mount)["waits"], resident(mount)["landed_ahead"]) == (3, 0)


@pytest.mark.threaded
def test_a_model_beyond_the_budget_streams_through_it_on_every_load(cluster):
    shards = publish_shards(cluster, 5)
    mount = mount_resident(cluster, cluster.serve(), resident=ROOM_FOR_TWO)
    for loads in 1, 2:
        for index, shard in enumerate(shards):
            # Loaders look at the header first, and open the file again for its tensors.
            mount.open(shard).close()
            opened = mount.open(shard)
            wait_for(mount, landed=(loads - 1) * 5 + min(index + 2, 5))
            assert opened.read_all() == SHARD_SIZE
            assert resident(mount)["used"] <= resident(mount)["limit"]
            opened.close()
        assert (resident(mount)["waits"], fetched(mount)) == (loads, loads * 5 * SHARD_SIZE)
    assert mount.stats()["bytes"]["copied"] == 0


def test_out_of_order_beyond_the_budget_no_shard_is_fetched_twice(cluster):
    shards = publish_shards(cluster, 5)
    mount = mount_resident(cluster, cluster.serve(), resident=ROOM_FOR_TWO)
    for index in 1, 4, 0, 3, 2:
        opened = mount.open(shards[index])
        wait_for(mount, files=2, landing=0)
        assert opened.read_all() == SHARD_SIZE
        opened.close()
    assert (fetched(mount), resident(mount)["fallbacks"]) == (5 * SHARD_SIZE, 0)


def test_a_waiting_open_goes_ahead_of_a_guess(cluster):
    first = cluster.publish(File(shard_name(0, 2), 4 * MIB))
    guessed = cluster.publish(File(shard_name(1, 2), 100 * MIB))
    awaited = cluster.publish(File("awaited", 24 * MIB))
    mount = mount_resident(cluster, cluster.serve(), resident="200M", max_rate="16M")
    mount.open(first)
    wait_until("the guess lands", lambda: fetched(mount) > first.size)
    opening = mount.machine.start(reading.open_file, mount.path(awaited.name), False)
    wait_until("the open waits", lambda: resident(mount)["waits"] == 2)
    before = fetched(mount)
    finish(opening)
    # Taking turns would have fetched as much of the guess as of the awaited file.
    assert fetched(mount) - before < 1.6 * awaited.size
    assert resident(mount)["landing"] == 1
    assert resident(mount)["missing_bytes"] < guessed.size


def test_a_shard_that_is_open_as_usual_is_not_landed_ahead(cluster):
    shards, server = publish_shards(cluster, 3), cluster.serve()
    mount = mount_resident(cluster, server, resident_min="1G")
    mount.open(shards[1])
    mount = mount_resident(cluster, server, point=mount.point, takeover=True)
    mount.open(shards[0])
    wait_for(mount, landed_ahead=1, landing=0)
    assert (mount.read_all(shards[2]), resident(mount)["waits"]) == (SHARD_SIZE, 1)
    assert resident(mount)["files"] == 2


def test_a_guess_gives_its_room_to_an_open(cluster):
    shards = publish_shards(cluster, 2)
    other = cluster.publish(File("other", SHARD_SIZE, 9))
    mount = mount_resident(cluster, cluster.serve(), resident=ROOM_FOR_TWO)
    mount.open(shards[0])
    wait_for(mount, files=2)
    assert mount.read_all(other) == other.size
    assert (resident(mount)["opens"], resident(mount)["evictions"]) == (2, 1)


def test_a_shard_that_is_asked_for_during_an_eviction_is_not_its_victim(cluster):
    sizes = [4 * MIB, 8 * MIB, 100 * MIB, 4 * MIB]
    shards = [cluster.publish(File(shard_name(n, 4), size, n)) for n, size in enumerate(sizes)]
    other = cluster.publish(File("other", 102 * MIB))
    mount = mount_resident(cluster, cluster.serve(), resident="112M", max_rate="16M")
    mount.open(shards[0])
    wait_for(mount, files=2, landing=1)
    # Giving up the third shard asks for the fourth, which fits once the second has gone too.
    opener = cluster.spawn(mount.machine, "head", "-c1", mount.path(other.name))
    wait_for(mount, evictions=1, landing=2)
    opener.kill()
    wait_for(mount, landed_ahead=2)
