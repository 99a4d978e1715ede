"""A server computes a file's digest once for each version, and keeps it."""

import dataclasses
import os

import pytest

from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


def digests(server):
    return server.stats()["digests"]


@pytest.mark.threaded
def test_digest_is_kept_across_a_restart(cluster):
    file = cluster.publish()
    server = cluster.serve()
    cluster.prepare(server, file)
    assert digests(server) == {"computed": 1, "loaded": 0, "pending": 0}
    server.process.kill()
    cluster.restart(server)
    cluster.prepare(server, file)
    assert digests(server) == {"computed": 0, "loaded": 1, "pending": 0}
    assert server.machine.call(os.listdir, server.root) == [file.name]


def test_new_version_gets_a_new_digest(cluster):
    file = cluster.publish(File("small", MIB))
    server = cluster.serve()
    cluster.prepare(server, file)
    cluster.publish(dataclasses.replace(file, seed=1))
    cluster.prepare(server, file)
    assert digests(server)["computed"] == 2


def test_only_opened_files_are_digested_unasked(cluster):
    cluster.publish(File("untouched", 16 * MIB))
    file = cluster.publish(File("opened", 6 * MIB))
    server = cluster.serve()
    # A mount has a use for digests only when it has replicas to compare.
    cluster.mount(server, cluster.serve()).open(file).read(0, 100)
    wait_until("the digest is known", lambda: digests(server)["computed"])
    assert digests(server) == {"computed": 1, "loaded": 0, "pending": 0}
    assert server.stats()["bytes"]["disk"] < 16 * MIB


def test_prepare_refuses_what_is_not_exported(cluster):
    cluster.publish(File("private", 100), root="elsewhere")
    server = cluster.serve()
    for path in os.path.join(cluster.root("elsewhere"), "private"), server.path("absent"):
        status, output = cluster.control(server, "prepare", path)
        assert status == 1
        assert os.path.basename(path) in output
    assert digests(server)["computed"] == 0
