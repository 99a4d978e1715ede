"""Streams of a large directory share their memory, and give it back."""

import os

import pytest

from rig.remote import streams, trees
from rig.remote.content import MIB
from rig.restarts import kill_worker
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def long_names(numbers):
    return [f"{number:0250}" for number in numbers]


def test_streams_of_a_changing_directory_share_their_record(cluster):
    names = long_names(range(6000))  # 2 MiB
    server = cluster.serve()
    server.machine.call(trees.touch_all, server.root, names)
    mount = cluster.mount(server, attr_timeout=0)
    # Each spelling of the path has a stream of its own.
    paths = [mount.point + "/" * count for count in range(6)]
    heads = []
    for number, path in enumerate(paths):
        heads.append(mount.machine.call(streams.read_names, path, 10))
        server.machine.call(os.unlink, server.path(names[number]))
    assert mount.stats()["ledger_bytes"] < 4 * MIB
    kill_worker(mount)
    for number in (0, 5):
        rest = mount.machine.call(streams.read_names, paths[number])
        assert sorted(heads[number] + rest) == names[number:]
    for path in paths[1:5]:
        mount.machine.call(streams.read_names, path)
    wait_until("the state log shrinks", lambda: mount.stats()["ledger_bytes"] < MIB)


def test_large_directory_is_the_union_of_its_replicas(cluster):
    """The first has a part of the names, and the last has one that no other has."""
    names = [str(number) for number in range(9000)]
    shares = {"first": names[:4500], "second": names[:-1], "third": names}
    for root, share in shares.items():
        cluster.site.server.call(trees.touch_all, cluster.root(root), share)
    mount = cluster.mount(*(cluster.serve(root) for root in shares))
    wait_until("all are up", lambda: len({link["server"] for link in mount.links()}) == 3)
    assert sorted(mount.machine.call(os.listdir, mount.point), key=int) == names
