"""With follow_symlinks a mount shows what links lead to, if that is inside the export."""

import errno
import os

import pytest

from rig.remote import trees
from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

BLOB = File("blobs/0a1b", 3 * MIB)


def link_all(server, directory, links):
    server.machine.call(os.makedirs, server.path(directory), exist_ok=True)
    for name, target in links.items():
        server.machine.call(os.symlink, target, server.path(f"{directory}/{name}"))


def mount_snapshot(cluster, *servers, **options):
    return cluster.mount(*servers, export="models/snapshots/main", follow_symlinks=True, **options)


def test_snapshot_mounted_alone_has_files(cluster):
    cluster.publish(BLOB)
    cluster.site.server.call(os.symlink, "models", cluster.path(cluster.site.server, "alias"))
    server = cluster.serve("alias")
    links = {
        "relative": "../../blobs/0a1b",
        "chain": "./relative",
        "directory": "../../blobs/",
        "absolute": f"{cluster.root()}/snapshots/..//blobs/0a1b",
        "as-typed": server.path("snapshots/main/directory/0a1b"),
    }
    link_all(server, "snapshots/main", links)
    mount = mount_snapshot(cluster, server)
    seen = mount.machine.call(trees.describe, mount.point)
    blob = server.machine.call(trees.describe, server.root)[BLOB.name]
    assert seen.pop("directory")[0].startswith("d")
    assert seen == dict.fromkeys({*links, "directory/0a1b"} - {"directory"}, blob)
    plain = cluster.mount(server, export="models/snapshots/main")
    assert plain.machine.call(os.readlink, plain.path("relative")) == links["relative"]


def test_links_that_lead_nowhere_are_not_listed(cluster):
    cluster.publish(BLOB)
    cluster.publish(File("file", 10), "models-private")
    server = cluster.serve()
    links = {
        "dangling": ("../../blobs/absent", errno.ENOENT),
        "under-a-file": (server.path("blobs/0a1b/../0a1b"), errno.ENOTDIR),
        "itself": ("itself", errno.ELOOP),
        "itself-absolute": (server.path("snapshots/main/itself-absolute"), errno.ELOOP),
        "here": (".", errno.ELOOP),
        "out": ("../../../models-private/file", errno.EACCES),
        "out-absolute": (f"{server.root}-private/file", errno.EACCES),
        "out-and-back": ("../../../models/blobs/0a1b", errno.EACCES),
    }
    link_all(server, "snapshots/main", {name: target for name, (target, _) in links.items()})
    mount = mount_snapshot(cluster, server)
    assert mount.machine.call(os.listdir, mount.point) == []
    for name, (_, code) in links.items():
        with pytest.raises(OSError, match=os.strerror(code)):
            mount.machine.call(os.lstat, mount.path(name))
    assert "models/snapshots/main/out leads outside the export" in server.process.log()


def test_directories_that_lead_to_each_other_make_a_finite_tree(cluster):
    server = cluster.serve()
    link_all(server, "a", {"to-b": "../b", "up": ".."})
    link_all(server, "b", {"to-a": "../a"})
    mount = cluster.mount(server, follow_symlinks=True)
    assert sorted(mount.machine.call(trees.describe, mount.point)) == ["a", "a/to-b", "b", "b/to-a"]


def test_link_above_the_mounted_directory_does_not_list_it_again(cluster):
    server = cluster.serve()
    cluster.root("models/snapshots/other")
    link_all(server, "snapshots/main", {"all": ".."})
    mount = mount_snapshot(cluster, server)
    assert mount.machine.call(os.listdir, mount.path("all")) == ["other"]


def test_turned_link_is_a_new_version(cluster):
    old, new = File("model", BLOB.size), File("model", BLOB.size, seed=1)
    cluster.publish(BLOB)
    cluster.publish(File("blobs/2c3d", new.size, new.seed))
    server = cluster.serve()
    link_all(server, "snapshots/main", {"model": "../../blobs/0a1b", "next": "../../blobs/2c3d"})
    mount = mount_snapshot(cluster, server, attr_timeout="100ms", prefetch="off")
    opened = mount.open(old, direct=True)
    server.machine.call(os.rename, *(server.path(f"snapshots/main/{n}") for n in ("next", "model")))
    wait_until("it shows", lambda: mount.machine.call(os.listdir, mount.point) == ["model"])
    assert mount.read_all(new) == new.size
    assert opened.read_all() == old.size


def test_replica_that_lacks_the_blob_hides_no_file(cluster):
    cluster.publish(BLOB, "ahead")
    servers = [cluster.serve("behind"), cluster.serve("ahead")]
    for server in servers:
        link_all(server, "snapshots/main", {"model": "../../blobs/0a1b"})
    assert mount_snapshot(cluster, *servers).read_all(File("model", BLOB.size)) == BLOB.size
