"""A server computes a file's digest once for each version, and keeps it."""

import dataclasses
import os

import pytest

from rig.remote.content import MIB, File
from rig.speaker import Message, Speaker, open_request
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


def digest_of(server, file):
    return server.request({"cmd": "prepare", "path": server.path(file.name)})["digest"]


def test_digest_is_kept_when_the_store_comes_back_as_another_device(cluster):
    machine, file = cluster.site.server, cluster.publish(File("small", MIB), "platter")
    machine.call(os.utime, os.path.join(cluster.root("platter"), file.name), (9, 9))
    platter, state_dir = cluster.serve("platter"), cluster.path(machine, "state")
    devices, seen = set(), []
    for _ in range(2):
        # The first mount stays, so that the second cannot get its device number.
        disk = cluster.mount(platter, machine=machine)
        machine.run("mount", "--bind", disk.point, cluster.root("disk"))
        server = cluster.serve("disk", state_dir=state_dir)
        devices.add(machine.call(os.stat, server.path(file.name)).st_dev)
        seen.append((digest_of(server, file), server.stats()["bytes"]["disk"]))
        assert not server.process.terminate()
        machine.run("umount", cluster.root("disk"))
    assert len(devices) == 2
    assert seen == [(seen[0][0], file.size), (seen[0][0], 0)]


def test_open_file_keeps_its_digest_through_a_chmod_but_not_through_a_hidden_write(cluster):
    machine, file = cluster.site.server, cluster.publish(File("small", MIB))
    server = cluster.serve()
    path = server.path(file.name)
    machine.call(os.utime, path, (9, 9))
    Speaker(cluster.site.client, server.endpoint).join().ask(Message.OPEN, open_request(file.name))
    first = digest_of(server, file)
    machine.call(os.chmod, path, 0o640)
    machine.call(os.link, path, server.path("link"))
    assert digest_of(server, file) == first
    assert server.stats()["bytes"]["disk"] == file.size

    machine.run("dd", "if=/dev/zero", f"of={path}", "count=1", "conv=notrunc", "status=none")
    machine.call(os.utime, path, (9, 9))
    assert digest_of(server, file) != first


def test_open_file_loses_its_digest_when_it_changes_behind_its_file_lease(cluster):
    """A write to an overlay's layer breaks no lease, and neither does a rollback of ZFS."""
    machine, file = cluster.site.server, cluster.publish(File("small", MIB), "layer")
    layers = f"lowerdir={cluster.root('layer')}:{cluster.root('empty')}"
    machine.run("mount", "-t", "overlay", "-o", layers, "none", cluster.root("overlay"))
    server = cluster.serve("overlay")
    Speaker(cluster.site.client, server.endpoint).join().ask(Message.OPEN, open_request(file.name))
    first = digest_of(server, file)
    path = os.path.join(cluster.root("layer"), file.name)
    machine.run("dd", "if=/dev/zero", f"of={path}", "count=1", "conv=notrunc", "status=none")
    second = digest_of(server, file)
    assert not server.process.terminate()
    machine.run("umount", cluster.root("overlay"))
    assert second != first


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
