"""Warmed models load while no server answers, and nothing else looks absent meanwhile."""

import errno
import functools
import os
import shutil

import pytest

from rig import admin
from rig.caches import Cache
from rig.remote.content import KIB, File
from rig.restarts import kill_worker
from rig.revisions import Revision
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

OLD, NEW = Revision(1), Revision(2)
METRICS = "127.0.0.1:9472"
PROBED = ["adapter_config.json", "model.safetensors", "added_tokens.json", "chat_template.jinja"]


class Node:
    """A machine with a cache, and its current mount."""

    def __init__(self, cluster, *roots):
        self.cluster, self.cache = cluster, Cache(cluster)
        self.servers = [cluster.serve(root) for root in roots or ["models"]]
        self.server = self.servers[0]
        self.options = {"attr_timeout": 0, "timeout": "200ms", "passthrough": "off"}
        self.mount = self.cache.mount(*self.servers, **self.options)

    def warm(self, *names, pin=True):
        self.cache.control(self.mount, "warm", *["--pin"] * pin, *map(self.mount.path, names))

    def link(self, name, target):
        self.server.machine.call(os.symlink, target, self.server.path(".link"))
        self.server.machine.call(os.rename, self.server.path(".link"), self.server.path(name))

    def lose_servers(self):
        for server in self.servers:
            server.process.kill()
        wait_until("they are missed", lambda: not self.servers_up())

    def servers_up(self):
        return sum(server["state"] == "ok" for server in self.mount.stats()["servers"])

    def regain(self, server):
        before = self.servers_up()
        self.cluster.restart(server)
        wait_until("it is back", lambda: self.servers_up() > before)

    def forget_identity(self):
        """A server's identity comes from its host's name, among other things."""
        script = 'hostname reborn && exec "$@"'
        self.server.process.command[:0] = ["unshare", "--uts", "sh", "-c", script, "sh"]

    def start_mount(self, *servers, **options):
        options = self.cache.options() | self.options | options
        return self.cluster.start_mount(*(servers or self.servers), **options)

    def remount(self, *servers, **options):
        self.mount.unmount()
        self.mount = self.start_mount(*servers, **options)
        self.mount.wait_until_mounted()
        self.mount.wait_until_it_answers()

    def reboot_in_an_outage(self):
        self.lose_servers()
        self.remount()

    def error_of(self, name, function=os.stat):
        try:
            self.mount.machine.call(function, self.mount.path(name))
        except OSError as error:
            return error.errno
        return 0

    def load(self, revision):
        for name in PROBED:
            assert self.error_of(f"{revision.directory}/{name}") == errno.ENOENT
        revision.load(self.mount)


@pytest.fixture
def node(cluster):
    OLD.write(cluster, "models")
    cluster.publish(File("other", KIB))
    node = Node(cluster)
    node.warm("llama")
    return node


def test_a_warmed_model_loads_in_an_outage(node):
    node.remount(metrics=METRICS)
    assert admin.scrape(node.mount.machine, METRICS)["rdmafs_mount_offline"] == 0
    assert node.mount.stats()["offline"] is False
    node.lose_servers()
    node.load(OLD)
    assert node.error_of("unknown") == errno.EIO
    assert node.mount.stats()["offline"] is True
    assert admin.scrape(node.mount.machine, METRICS)["rdmafs_mount_offline"] == 1
    assert "offline: serving" in node.mount.process.log()


def test_a_pinned_model_is_served_after_a_reboot(cluster, node):
    node.reboot_in_an_outage()
    node.load(OLD)
    assert "offline: serving only the warmed models" in node.mount.process.log()
    assert node.mount.stats()["offline_models"] == [{"path": "/llama", "pinned": True}]
    assert "offline" in cluster.control(node.mount, "status")[1]
    assert cluster.control(node.mount, "status", "--check")[0] == 1
    assert cluster.control(node.mount, "status", "--check", "--allow-offline")[0] == 0
    assert (node.error_of("other"), node.error_of("unknown")) == (errno.EIO, errno.EIO)
    status, output = cluster.run(node.mount.machine, "ls", node.mount.point)
    assert (status, "llama" in output, "Input/output error" in output) == (2, True, True)

    kill_worker(node.mount)
    node.warm("llama")
    node.load(OLD)

    NEW.write(cluster, "models")
    node.regain(node.server)
    node.load(NEW)
    assert node.error_of("other") == 0
    assert node.mount.stats()["offline"] is False


def test_published_hub_and_single_file_layouts(cluster):
    OLD.at(".revisions/llama/one").write(cluster, "models")
    blob = cluster.publish(File("hub/blobs/aa", 9 * KIB))
    single = cluster.publish(File("gguf/q4.gguf", 7 * KIB, 2))
    cluster.publish(File("hub/snapshots/one/sub/empty", 0))
    node = Node(cluster)
    node.link("llama", ".revisions/llama/one")
    node.link("hub/snapshots/one/model.bin", "../../blobs/aa")
    node.warm("llama", "hub/snapshots/one", single.name)
    node.reboot_in_an_outage()
    node.load(OLD)
    for file in File("hub/snapshots/one/model.bin", blob.size), single:
        assert node.mount.read_all(file) == file.size
    assert node.error_of("hub/snapshots/one/sub/empty") == 0
    assert node.error_of("hub/snapshots/one/sub/none") == errno.ENOENT
    assert (node.error_of("hub/blobs/bb"), node.error_of("gguf/q8.gguf")) == (errno.EIO, errno.EIO)


def test_what_a_server_has_changed_is_not_brought_back(cluster, node):
    OLD.at("gone").write(cluster, "models")
    OLD.at("grown").write(cluster, "models")
    node.warm("gone", "grown")
    node.remount()
    NEW.write(cluster, "models")
    node.server.machine.call(shutil.rmtree, node.server.path("gone"))
    cluster.publish(File("grown/README.md", KIB))
    assert node.error_of(NEW.shards[0].name) == node.error_of("grown/README.md") == 0
    assert node.error_of("gone") == errno.ENOENT
    node.lose_servers()
    kill_worker(node.mount)
    read = functools.partial(shutil.copyfile, dst=os.devnull)
    assert node.error_of(OLD.shards[1].name, read) == node.error_of("gone") == errno.EIO
    assert node.error_of("grown/README.md") != errno.ENOENT
    assert node.error_of("grown/config.json") == 0


def test_files_that_were_warmed_singly_do_not_mix_revisions(cluster):
    OLD.write(cluster, "models")
    node = Node(cluster)
    node.warm(*(file.name for file in OLD.files))
    cluster.publish(NEW.shards[0])
    cluster.publish(NEW.shards[1])
    node.warm(NEW.shards[0].name)
    node.reboot_in_an_outage()
    for file in NEW.shards[0], OLD.shards[2], OLD.config:
        assert node.mount.read_all(file) == file.size
    assert node.error_of(OLD.shards[1].name) == errno.EIO


def test_a_file_joins_its_warmed_model_unless_that_has_changed(cluster, node):
    added = cluster.publish(File("llama/generation_config.json", KIB))
    node.warm(added.name)
    NEW.write(cluster, "models")
    node.warm(NEW.shards[0].name)
    node.reboot_in_an_outage()
    for file in added, *OLD.files:
        assert node.mount.read_all(file) == file.size


def test_a_rewrite_that_keeps_sizes_and_times_is_checked_and_warmed_anew(cluster, node):
    NEW.write(cluster, "models")
    status, output = cluster.control(node.mount, "warm", "--check", node.mount.path("llama"))
    assert (status, "is missing" in output) == (1, True)
    node.warm("llama")
    node.reboot_in_an_outage()
    node.load(NEW)


def test_a_load_does_not_continue_on_a_lagging_replica(cluster):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    node = Node(cluster, "first", "second")
    node.warm("llama")
    node.reboot_in_an_outage()
    node.mount.read_all(NEW.shards[0])
    node.regain(node.servers[1])
    for shard in NEW.shards:
        assert node.mount.read_all(shard) == shard.size
    wait_until("no spare is left", lambda: node.error_of("llama/none") == errno.ENOENT)


def test_a_published_name_follows_its_own_store_alone(cluster):
    NEW.at("new").write(cluster, "first")
    for root in "first", "second":
        OLD.at("old").write(cluster, root)
        cluster.site.server.call(os.symlink, "old", f"{cluster.root(root)}/llama")
    node = Node(cluster, "first", "second")
    node.link("llama", "new")
    node.warm("llama")
    node.reboot_in_an_outage()
    node.mount.read_all(NEW.shards[0])
    node.regain(node.servers[1])
    node.load(NEW)
    node.link("llama", "old")
    node.regain(node.server)
    node.load(OLD)


def test_a_replaced_store_is_believed_while_another_was_never_reached(cluster):
    OLD.write(cluster, "first")
    node = Node(cluster, "first", "second")
    node.warm("llama")
    node.reboot_in_an_outage()
    node.load(OLD)
    node.forget_identity()
    NEW.write(cluster, "first")
    node.regain(node.server)
    node.load(NEW)


def test_a_store_with_a_new_identity(cluster, node):
    node.lose_servers()
    node.forget_identity()
    node.remount()
    node.regain(node.server)
    for file in OLD.files:
        assert node.error_of(file.name) == 0
    node.lose_servers()
    node.load(OLD)
    node.remount()
    node.load(OLD)
    node.regain(node.server)
    node.load(OLD)
    assert node.mount.stats()["bytes"]["remote"] == 0


def test_names_that_do_not_resolve_and_silent_servers(node):
    node.remount("no..such..host:7000")
    kill_worker(node.mount)
    node.load(OLD)
    node.server.process.freeze()
    node.remount()
    node.load(OLD)
    node.server.process.thaw()


def test_a_server_that_refuses_fails_the_mount(cluster, node):
    node.mount.unmount()
    key = cluster.path(node.mount.machine, "key")
    node.mount.machine.run("sh", "-c", f"umask 077; head -c 32 /dev/urandom | base64 >{key}")
    mount = node.start_mount(key_file=key)
    assert mount.process.wait() == 1
    assert f"server {node.server.endpoint}" in mount.process.log()

    node.server.process.kill()
    node.server.process.command[-1] = f"renamed={node.server.root}"
    cluster.restart(node.server)
    mount = node.start_mount()
    assert (mount.process.wait(), "export" in mount.process.log()) == (1, True)


def test_start_offline_needs_no_pin_but_takes_no_working_mount_over(cluster, node):
    wrong = node.start_mount(
        "no..such..host:7000", point=node.mount.point, takeover=True, start_offline=True
    )
    assert wrong.process.wait() == 1
    node.cache.control(node.mount, "cache", "unpin", "--all")
    node.lose_servers()
    node.remount(start_offline=True)
    node.load(OLD)
    assert node.error_of("other") == errno.EIO
    node.regain(node.server)
    wait_until("it is found", lambda: node.error_of("other") == 0)


def test_an_outage_fails_a_mount_that_has_no_pinned_names(cluster, node):
    def assert_fails(**options):
        mount = node.start_mount("no..such..host:7000", **options)
        assert mount.process.wait() == 1
        assert "cannot resolve" in mount.process.log()
        return mount.process.log()

    node.mount.unmount()
    assert_fails(export="models/llama")
    assert_fails(follow_symlinks=True)
    manifests = f"{node.cache.directory}/rdmafs-cache/manifests-1"
    node.mount.machine.call(os.truncate, manifests, 200)
    assert "damaged" in assert_fails()

    node.mount = node.cache.mount(node.server)
    node.warm("llama", pin=False)
    node.mount.unmount()
    assert_fails()


def test_names_go_with_their_manifest(node):
    node.reboot_in_an_outage()
    node.cache.control(node.mount, "cache", "unpin", "--all")
    assert node.error_of("llama/none") == errno.ENOENT
    node.cache.control(node.mount, "cache", "evict", "--all")
    assert node.error_of("llama/none") == errno.EIO
