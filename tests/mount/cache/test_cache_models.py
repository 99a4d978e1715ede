"""Pins belong to what was warmed, `cache list` shows it, and `warm --check` says what is here."""

import json
import os
import shutil

import pytest

from rig.caches import Cache, fetched_by_reading
from rig.cluster import program
from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


class Hub:
    """A mount with two snapshots, a and b. Each has a blob of its own, and one that they share."""

    def __init__(self, cluster):
        self.cluster = cluster
        sizes = {"a": MIB, "b": 2 * MIB, "shared": 4 * MIB}
        self.blobs = {
            name: cluster.publish(File(f"blobs/{name}", size, size)) for name, size in sizes.items()
        }
        self.server, self.cache = cluster.serve(), Cache(cluster)
        for name in "ab":
            cluster.publish(File(f"snapshots/{name}/empty", 0))
            self.link(f"snapshots/{name}/own", f"../../blobs/{name}")
            self.link(f"snapshots/{name}/base", "../../blobs/shared")
        self.mount = self.cache.mount(self.server, attr_timeout="0")

    def link(self, name, target):
        self.server.machine.call(os.symlink, target, self.server.path("new"))
        self.server.machine.call(os.rename, self.server.path("new"), self.server.path(name))

    def run(self, command, *names):
        return self.cluster.control(self.mount, *command.split(), *map(self.mount.path, names))

    def do(self, command, *names):
        status, output = self.run(command, *names)
        assert status == 0, output
        return output

    def listing(self, *names):
        return json.loads(self.do("--json cache list", *names))

    def models(self, *fields):
        return [tuple(row[name] for name in ("path", *fields)) for row in self.listing()["models"]]

    def pinned(self):
        entries = self.listing()["entries"]
        return {os.path.basename(entry["path"]) for entry in entries if entry["pinned"]}


@pytest.fixture
def hub(cluster):
    return Hub(cluster)


def test_unpinning_a_model_leaves_what_another_shares(hub):
    hub.do("warm --pin", "snapshots/a", "snapshots/b")
    assert "left 1 pinned for other models, such as /snapshots/b" in hub.do(
        "cache unpin", "snapshots/a"
    )
    status, output = hub.run("cache evict", "snapshots/a")
    assert (status, "unpin /snapshots/b" in output) == (1, True)
    assert fetched_by_reading(hub.mount, hub.blobs["b"], hub.blobs["shared"]) == 0

    status, output = hub.run("cache unpin", "blobs/shared")
    assert (status, "as part of /snapshots/b" in output) == (1, True)
    assert hub.pinned() == {"b", "shared"}


def test_a_file_of_a_model_or_a_parent_can_be_unpinned(hub):
    hub.do("warm --pin", "snapshots/a", "snapshots/b")
    hub.do("cache unpin", "snapshots/a/own", "snapshots/a/base")
    assert hub.pinned() == {"b", "shared"}
    assert hub.models("pinned_files") == [("/snapshots/a", 1), ("/snapshots/b", 3)]
    assert "partly" in hub.do("cache list")
    hub.do("cache unpin", "snapshots")
    assert hub.models("pinned") == [("/snapshots/a", False), ("/snapshots/b", False)]
    hub.do("cache unpin", "snapshots")


def test_a_deleted_model_is_unpinned_by_its_path(cluster, hub):
    hub.do("warm --pin", "snapshots/a", "snapshots/b")
    hub.server.machine.call(shutil.rmtree, hub.server.path("snapshots"))
    command = [program("rdmafsctl"), "cache", "unpin", hub.mount.path("snapshots/a/")]
    assert cluster.run(hub.mount.machine, *command)[0] == 0
    assert hub.pinned() == {"b", "shared"}
    hub.do("cache evict", "absent")
    assert len(hub.listing()["entries"]) == 3

    status, output = hub.run("cache unpin", "absent", "snapshots/b")
    assert (status, "absent matches nothing" in output) == (1, True)
    assert hub.pinned() == set()


def test_a_link_is_pinned_by_its_name_and_pinning_again_moves_the_pin(hub):
    hub.link("llama", "snapshots/a")
    hub.do("warm --pin", "llama/")
    hub.do("warm", "llama")
    assert hub.models("target", "pinned") == [("/llama", "/snapshots/a", True)]

    hub.link("llama", "snapshots/b")
    hub.do("warm", "llama")
    assert hub.pinned() == {"a", "shared"}
    assert "/llama -> /snapshots/a (replaced)" in hub.do("cache list")
    hub.do("warm --pin", "snapshots/../llama")
    assert hub.pinned() == {"b", "shared"}
    assert hub.models("target") == [("/llama", "/snapshots/b")]

    hub.do("warm --pin", "snapshots/b")
    hub.do("cache unpin", "snapshots/b")
    assert hub.models("pinned") == [("/llama", True), ("/snapshots/b", False)]
    hub.link("llama", "snapshots/a")
    hub.do("cache unpin", "llama")
    assert hub.pinned() == set()


def test_list_has_totals_that_count_shared_bytes_once(cluster, hub):
    loose = cluster.publish(File("other/loose", 8 * MIB, 8))
    hub.do("warm --pin", "snapshots/a")
    hub.do("warm", "snapshots/b")
    hub.mount.read_all(loose)
    wait_until("it is cached", lambda: hub.listing()["total"]["stored"] == 15 * MIB)
    assert hub.models("files", "size", "stored", "pinned") == [
        ("/snapshots/a", 3, 5 * MIB, 5 * MIB, True),
        ("/snapshots/b", 3, 6 * MIB, 6 * MIB, False),
    ]
    assert [row["path"] for row in hub.listing()["others"]] == ["/other/loose"]
    assert hub.listing("snapshots/a", "snapshots/b")["total"]["stored"] == 7 * MIB
    assert "total: 15 MiB cached in 4 distinct files, 5 MiB pinned" in hub.do("cache list")
    assert "/blobs/shared" in hub.do("cache list --entries")


def test_models_outlast_a_worker_that_is_killed(hub):
    hub.do("warm --pin", "snapshots/a", "snapshots/b")
    hub.do("cache unpin", "snapshots/a")
    hub.mount.machine.call(os.kill, hub.mount.stats()["pid"], 9)
    hub.mount.read_all(hub.blobs["b"], direct=True)
    assert hub.models("pinned") == [("/snapshots/a", False), ("/snapshots/b", True)]
    assert hub.pinned() == {"b", "shared"}


def test_unpin_fails_until_it_is_saved(hub):
    hub.do("warm --pin", "snapshots/a")
    obstacle = f"{hub.cache.directory}/rdmafs-cache/manifests-1.new"
    hub.mount.machine.call(os.mkdir, obstacle)
    for _ in range(2):
        status, output = hub.run("cache unpin", "snapshots/a")
        assert (status, "may not outlast the mount" in output) == (1, True)
    hub.mount.machine.call(os.rmdir, obstacle)
    hub.do("cache unpin", "snapshots/a")


def test_a_pin_without_a_model_is_its_entrys_own(hub):
    blob = hub.mount.open(hub.blobs["a"])
    node = hub.mount.machine.call(os.getxattr, hub.mount.path("blobs/a"), "system.rdmafs.node")
    job = hub.mount.request({"cmd": "warm_add", "node": int(node)})["job"]
    request = {"cmd": "warm", "job": job, "pin": True}
    wait_until("it is warm", lambda: hub.mount.request(request)["finished"])
    blob.close()
    assert [(row["path"], row["pinned_files"]) for row in hub.listing()["others"]] == [
        ("/blobs/a", 1)
    ]
    hub.do("cache unpin", "snapshots/a")
    assert hub.pinned() == set()


def test_check_says_how_much_is_here_and_fetches_nothing(hub):
    hub.do("warm", "snapshots/a")
    hub.mount.unmount()
    hub.mount = hub.cache.mount(hub.server)
    assert hub.do("warm --check", "snapshots/a") == "cached: 2 of 2 files, 5 MiB of 5 MiB\n"
    status, output = hub.run("warm --check", "snapshots/b")
    assert (status, "cached: 1 of 2 files, 4 MiB of 6 MiB" in output) == (1, True)
    assert hub.mount.stats()["bytes"]["remote"] == 0
    assert hub.models() == [("/snapshots/a",)]
    assert hub.run("warm --check --pin", "snapshots/a")[0] == 2


def test_check_finds_a_copy_by_its_digest(cluster, hub):
    hub.do("warm", "blobs/a")
    cluster.publish(File("copy", MIB, MIB))
    assert cluster.control(hub.server, "prepare", hub.server.path("copy"))[0] == 0
    hub.do("warm --check", "copy")
