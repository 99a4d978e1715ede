"""With follow_blobs a hub snapshot's links to its own blobs show as files, and no others do."""

import os
import stat

import pytest

from rig.remote.content import MIB, File

pytestmark = pytest.mark.tcp_only

BLOB = File("repo/blobs/0a1b", MIB)
FILES = {
    "repo/snapshots/main/model": "../../blobs/0a1b",
    "repo/snapshots/main/unet/model": "../../../blobs/0a1b",
}
LINKS = {
    "repo/snapshots/main/dangling": "../../blobs/absent",
    "repo/snapshots/main/foreign": "../../../closed/blobs/2c3d",
    "repo/snapshots/main/climbing": "../../blobs/../../closed/blobs/2c3d",
    "repo/snapshots/main/indirect": "../../blobs/link",
    "repo/blobs/link": "../../closed/blobs/2c3d",
    "repo/other/main/model": "../../blobs/0a1b",
    "borrower/blobs": "../repo/blobs",
    "borrower/snapshots/main/model": "../../blobs/0a1b",
    "closed/snapshots/main/model": "../../blobs/2c3d",
}


def test_only_links_to_a_repositorys_own_blobs_are_files(cluster):
    cluster.publish(BLOB)
    cluster.publish(File("closed/blobs/2c3d", 10))
    server = cluster.serve()
    server.machine.call(os.chmod, server.path("closed/blobs"), 0o700)
    for name, target in (FILES | LINKS).items():
        server.machine.call(os.makedirs, os.path.dirname(server.path(name)), exist_ok=True)
        server.machine.call(os.symlink, target, server.path(name))
    mount = cluster.mount(server, follow_blobs=True)
    blob = mount.machine.call(os.lstat, mount.path(BLOB.name))
    for name in FILES:
        assert "model" in mount.machine.call(os.listdir, os.path.dirname(mount.path(name)))
        seen = mount.machine.call(os.lstat, mount.path(name))
        assert (stat.S_ISREG(seen.st_mode), seen.st_ino) == (True, blob.st_ino)
        assert mount.read_all(File(name, BLOB.size)) == BLOB.size
    assert {name: mount.machine.call(os.readlink, mount.path(name)) for name in LINKS} == LINKS
