"""Work that no reader waits for stops when its file is deleted or replaced."""

import os

import pytest

from rig.caches import Cache
from rig.cluster import program
from rig.remote.content import MIB, File
from rig.resident import mount_resident, resident
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

# At this rate the file would take many minutes.
SLOWLY = {"max_rate": "1M", "attr_timeout": 0}
SIZE = 900 * MIB


def publish_sparse(server, name):
    server.machine.run("truncate", f"--size={SIZE}", server.path(name))


def test_warm_gives_a_deleted_file_up(cluster):
    server = cluster.serve()
    publish_sparse(server, "weights")
    mount = Cache(cluster, "1G").mount(server, **SLOWLY)
    command = [program("rdmafsctl"), "-s", mount.control, "warm", mount.path("weights")]
    warm = cluster.spawn(mount.machine, *command)
    wait_until("it copies", lambda: mount.stats()["bytes"]["remote"])
    server.machine.call(os.unlink, server.path("weights"))
    assert warm.wait() == 1
    assert "has changed on the server" in warm.log()
    wait_until("the server closes it", lambda: not server.stats()["open_files"])


@pytest.mark.passthrough
def test_landing_ahead_gives_a_replaced_shard_up(cluster):
    first = cluster.publish(File("model-00001-of-00002.safetensors", MIB))
    second = "model-00002-of-00002.safetensors"
    server = cluster.serve()
    publish_sparse(server, second)
    mount = mount_resident(cluster, server, resident="1G", resident_min="1M", **SLOWLY)
    mount.open(first)
    wait_until("the second lands", lambda: mount.stats()["bytes"]["remote"] > first.size)
    publish_sparse(server, "new")
    server.machine.call(os.rename, server.path("new"), server.path(second))
    wait_until("it is given up", lambda: not resident(mount)["landing"])
    wait_until("the server closes it", lambda: server.stats()["open_files"] == 1)
