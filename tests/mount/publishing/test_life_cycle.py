"""Publishing, syncing and failing over together, on every transport."""

import os

import pytest

from rig.cluster import program
from rig.library import remote_name
from rig.revisions import Revision

MODEL = Revision(1)


@pytest.mark.above_provider
def test_published_model_is_synced_and_fails_over(cluster):
    first, second = cluster.serve("first"), cluster.serve("second")
    MODEL.write(cluster, "staging")
    staged = os.path.join(cluster.root("staging"), MODEL.directory)
    options = ["-o", f"transport={cluster.transport}"]
    for server, words in (
        (first, ["publish", staged, first.path(MODEL.directory)]),
        (second, ["sync", *options, remote_name([first]), second.root]),
    ):
        status, output = cluster.control(server, *words)
        assert status == 0, output
    compare = [program("rdmafsctl"), "diff", *options, remote_name([first, second])]
    assert cluster.run(cluster.site.client, *compare)[0] == 0

    mount = cluster.mount(first, second)
    mount.read_all(MODEL.shards[0])
    first.process.kill()
    MODEL.load(mount)


@pytest.mark.tcp_only
def test_mount_lists_no_work_in_progress(cluster):
    """Only its owner may read it, so it would fail a user's find or cp -r."""
    first, second = cluster.serve("first"), cluster.serve("second")
    MODEL.write(cluster, "first")
    assert cluster.control(second, "sync", remote_name([first]), second.root)[0] == 0
    assert ".rdmafs-sync" in os.listdir(second.root)
    mount = cluster.mount(second)
    assert mount.machine.call(os.listdir, mount.point) == [MODEL.directory]
