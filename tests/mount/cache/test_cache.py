"""The disk cache: what it keeps, and when it is found again."""

import os
import sys

import pytest

from rig.caches import Cache, fetched_by_reading, wait_until_stored
from rig.cluster import program
from rig.remote import without_io_uring
from rig.remote.content import KIB, MIB, File
from rig.waiting import wait_until


@pytest.mark.threaded
def test_what_was_read_is_local_after_a_remount(cluster):
    file = cluster.publish()
    server, cache = cluster.serve(), Cache(cluster)
    mount = cache.mount(server)
    mount.read_all(file)
    wait_until_stored(mount, file.size)
    mount.unmount()

    mount = cache.mount(server)
    assert fetched_by_reading(mount, file) == 0
    assert mount.stats()["bytes"]["cache"] >= file.size


@pytest.mark.tcp_only
def test_a_cached_read_leaves_the_servers_disk_alone(cluster):
    file = cluster.publish()
    server, cache = cluster.serve(), Cache(cluster)
    mount = cache.mount(server)
    cache.warm(mount, file)
    mount.unmount()
    fills = server.stats()["fills"]
    assert fetched_by_reading(cache.mount(server, memory="64M"), file) == 0
    assert server.stats()["fills"] == fills


@pytest.mark.tcp_only
def test_unmount_finishes_pending_fills(cluster):
    file = cluster.publish(File("weights", 20 * MIB + 1))
    server, cache = cluster.serve(), Cache(cluster)
    mount = cache.mount(server, memory="256M")
    mount.read_all(file)
    mount.unmount()
    assert fetched_by_reading(cache.mount(server), file) == 0


@pytest.mark.tcp_only
def test_a_peek_caches_no_more_than_it_read(cluster):
    file = cluster.publish()
    server, cache = cluster.serve(), Cache(cluster)
    mount = cache.mount(server, prefetch="off")
    mount.open(file, direct=True).read(5 * MIB, 4 * KIB)
    wait_until("it is cached", lambda: mount.stats()["cache"]["stored"])
    assert mount.stats()["cache"]["stored"] <= 2 * MIB
    assert mount.read_all(file) == file.size


@pytest.mark.tcp_only
def test_found_again_after_a_server_restart(cluster):
    file = cluster.publish()
    server, cache = cluster.serve(), Cache(cluster)
    cache.fill(server, file)
    server.process.kill()
    cluster.restart(server)
    assert fetched_by_reading(cache.mount(server), file) == 0


@pytest.mark.tcp_only
def test_found_again_through_another_replica(cluster):
    file = File("weights", cluster.large_size)
    first, second = cluster.serve_replicas(file, 2)
    cache = Cache(cluster)
    cache.fill(first, file)
    assert fetched_by_reading(cache.mount(second), file) == 0


@pytest.mark.tcp_only
@pytest.mark.threaded
def test_warming_goes_on_through_a_takeover(cluster):
    file = File("weights", cluster.large_size)
    for root in "first", "second":
        cluster.publish(file, root)
    servers = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    cache = Cache(cluster)
    mount = cache.mount(*servers, max_rate="32M")
    warming = cluster.spawn(mount.machine, program("rdmafsctl"), "warm", mount.path(file.name))
    wait_until("it has begun", lambda: mount.stats()["cache"]["stored"])
    servers[0].process.kill()
    assert warming.wait() == 0, warming.log()
    assert mount.stats()["takeovers"] == 1
    mount.unmount()
    assert fetched_by_reading(cache.mount(servers[1]), file) == 0


@pytest.mark.tcp_only
@pytest.mark.parametrize("prepared", [True, False])
def test_equal_content_is_stored_once(cluster, prepared):
    first, second = (cluster.publish(File(name, 9 * MIB + 1)) for name in ("v1/w", "v2/w"))
    server, cache = cluster.serve(), Cache(cluster)
    if prepared:
        cluster.prepare(server, second)
    cache.fill(server, first, *([] if prepared else [second]))
    assert fetched_by_reading(cache.mount(server), first, second) == 0
    assert len(cache.data_files()) == 1


@pytest.mark.tcp_only
def test_a_changed_file_never_gets_the_old_entry(cluster):
    old = cluster.publish(File("weights", 9 * MIB, seed=1))
    server, cache = cluster.serve(), Cache(cluster)
    server.machine.call(os.utime, server.path(old.name), (1, 1))
    cache.fill(server, old)
    new = cluster.publish(File("weights", 9 * MIB, seed=2))
    server.machine.call(os.utime, server.path(new.name), (1, 1))
    assert fetched_by_reading(cache.mount(server), new) >= new.size


@pytest.mark.tcp_only
def test_serves_what_it_has_while_every_server_is_down(cluster):
    file = cluster.publish(File("model/weights", cluster.large_size))
    server, cache = cluster.serve(), Cache(cluster)
    mount = cache.mount(server, attr_timeout="0", timeout="3s")
    cache.control(mount, "warm", mount.path("model"))
    server.process.kill()
    wait_until("no link is up", lambda: not mount.links(state="ok"))
    assert mount.machine.call(os.listdir, mount.path("model")) == ["weights"]
    assert mount.read_all(file, direct=True) == file.size


@pytest.mark.tcp_only
@pytest.mark.threaded
def test_threads_stand_in_for_io_uring(cluster):
    prefix = [sys.executable, "-I", without_io_uring.__file__]
    file = cluster.publish()
    server, cache = cluster.serve(prefix=prefix), Cache(cluster)
    cache.fill(server, file, prefix=prefix)
    mount = cache.mount(server, prefix=prefix)
    assert fetched_by_reading(mount, file) == 0
    assert mount.stats()["cache"]["io"]["engine"] == "threads"
    assert "io_uring" in mount.stats()["cache"]["io"]["reason"]


def wait_until_nothing_is_owed(mount):
    wait_until("fills are made up", lambda: not mount.stats()["cache"]["fills"]["files_owed"])


@pytest.mark.tcp_only
@pytest.mark.parametrize("shards", [1, 6])
def test_a_model_larger_than_the_cache_keeps_hitting(cluster, shards):
    size = 96 * MIB // shards
    files = [cluster.publish(File(f"shard{index}", size, seed=index)) for index in range(shards)]
    server, cache = cluster.serve(), Cache(cluster, "48M")
    for _ in range(3):
        mount = cache.mount(server, memory="256M")
        stored = mount.stats()["cache"]["stored"]
        assert fetched_by_reading(mount, *files) <= 96 * MIB - stored + 2 * MIB
        wait_until_nothing_is_owed(mount)
        mount.unmount()
        assert cache.disk_usage() <= 48 * MIB
    # On a slow disk it takes more than one load to fill the cache.
    assert stored > 36 * MIB


@pytest.mark.tcp_only
def test_a_second_mount_is_refused(cluster):
    file = cluster.publish()
    server, cache = cluster.serve(), Cache(cluster)
    first = cache.mount(server)
    second = cluster.start_mount(server, **cache.options())
    assert second.process.wait() == 1
    assert "in use by another mount" in second.process.log()
    assert first.read_all(file) == file.size
