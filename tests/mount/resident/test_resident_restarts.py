"""Complete resident files outlive a crash, an upgrade and a takeover of the worker."""

import os
import signal

import pytest

from rig.machine import finish
from rig.remote import caches, reading
from rig.remote.content import MIB, File
from rig.resident import (
    ROOM_FOR_TWO,
    SHARD_SIZE,
    fetched,
    mount_resident,
    publish_shards,
    resident,
    wait_for,
)
from rig.restarts import kill_worker, worker_of
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def take_over(cluster, mount, server, **options):
    options = {"resident": "128M", "resident_min": "4M"} | options
    return cluster.mount(server, point=mount.point, takeover=True, **options)


def crash(cluster, mount, server):
    kill_worker(mount)
    kill_worker(mount)
    return mount


def upgrade(cluster, mount, server):
    assert cluster.control(mount, "upgrade")[0] == 0
    return mount


def take_over_and_crash(cluster, mount, server):
    return crash(cluster, take_over(cluster, mount, server), server)


def take_over_from_an_orphan(cluster, mount, server):
    mount.machine.call(os.kill, mount.process.pid, signal.SIGKILL)
    mount.process.wait()
    return take_over(cluster, mount, server)


@pytest.mark.parametrize("event", [crash, upgrade, take_over_and_crash, take_over_from_an_orphan])
def test_files_outlive_their_worker(cluster, event):
    """One is open, one is mapped, and of the third the kernel has never heard."""
    shards, server = publish_shards(cluster, 3), cluster.serve()
    mount = mount_resident(cluster, server)
    opened = mount.open(shards[0])
    address = mount.machine.call(caches.map_and_close, mount.path(shards[1].name), SHARD_SIZE)
    wait_for(mount, files=3)
    before = worker_of(mount)

    mount = event(cluster, mount, server)
    assert worker_of(mount) != before
    assert [mount.read_all(shard) for shard in shards] == [SHARD_SIZE] * 3
    assert (resident(mount)["opens"], fetched(mount)) == (3, 0)
    assert opened.read_all() == SHARD_SIZE
    opened.close()
    mount.machine.call(caches.check_and_unmap, address, shards[1])
    wait_for(mount, files=3, in_use_bytes=0)


def test_a_supervisor_that_runs_apart_keeps_them(cluster):
    (file,), server = publish_shards(cluster, 1), cluster.serve()
    handover = cluster.path(cluster.site.client, "handover")
    supervisor = cluster.start_mount(server, role="supervisor", handover=handover)
    options = {"role": "worker", "handover": handover, "point": supervisor.point}
    first = mount_resident(cluster, server, **options)
    first.read_all(file)
    first.process.kill()
    second = mount_resident(cluster, server, **options)
    assert (second.read_all(file), fetched(second)) == (file.size, 0)


def test_a_landing_starts_again_after_a_crash_and_leaves_nothing(cluster):
    file = cluster.publish(File("weights.bin", 12 * MIB))
    mount = mount_resident(cluster, cluster.serve(), resident="12M", max_rate="8M")
    opening = mount.machine.start(reading.open_file, mount.path(file.name), False)
    wait_until("it has begun", lambda: fetched(mount))
    kill_worker(mount)
    finish(opening)
    assert mount.read_all(file) == file.size
    assert (resident(mount)["files"], resident(mount)["used"]) == (1, file.size)


def test_a_takeover_can_shrink_grow_and_end_the_budget(cluster):
    files = [cluster.publish(File(f"file{seed}", SHARD_SIZE, seed)) for seed in range(4)]
    server = cluster.serve()
    mount = mount_resident(cluster, server)
    opened = [mount.open(file) for file in files]
    for each in opened[1:]:
        each.close()

    mount = take_over(cluster, mount, server, resident=ROOM_FOR_TWO)
    wait_for(mount, files=2)
    mount = take_over(cluster, mount, server)
    for file in files:
        mount.read_all(file)
    assert resident(mount)["files"] == 4

    mount = take_over(cluster, mount, server, resident=None)
    wait_for(mount, files=1)
    assert opened[0].read_all() == mount.read_all(files[0]) == mount.read_all(files[1])
    opened[0].close()
    wait_for(mount, used=0)


def test_a_takeover_cannot_add_passthrough_and_says_so(cluster):
    (file,), server = publish_shards(cluster, 1), cluster.serve()
    mount_resident(cluster, server)  # This machine could.
    mount = take_over(cluster, cluster.mount(server), server)
    assert "mount again" in resident(mount)["reason"]
    assert mount.read_all(file) == file.size


def test_a_mapping_outlasts_the_mount(cluster):
    (file,), server = publish_shards(cluster, 1), cluster.serve()
    mount = mount_resident(cluster, server)
    address = mount.machine.call(caches.map_and_close, mount.path(file.name), file.size)
    assert mount.process.terminate() == ""
    assert not mount.machine.call(os.path.exists, mount.path(file.name))
    mount.machine.call(caches.check_and_unmap, address, file)
