"""Names, modes, symlinks and models are the same through a relay as at its origin."""

import os
import stat

import pytest

from rig.remote.content import MIB, File
from rig.revisions import Revision
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

OLD, NEW = Revision(1), Revision(2)


def describe(cluster, mount):
    command = ["find", mount.point, "-printf", r"%P %y %m %U %G %s %T@ %l\n"]
    status, output = cluster.run(mount.machine, *command)
    assert status == 0, output
    return sorted(output.splitlines())


def assert_unreadable(mount, file):
    with pytest.raises(OSError, match="Input/output error"):
        mount.read_all(file, direct=True)


@pytest.mark.parametrize(
    ("export", "follows"), [("models", None), ("models/latest", True), ("models/closed/in", None)]
)
def test_tree_looks_as_it_does_at_the_origin(cluster, export, follows):
    for name in "blobs/a", "closed/in/b", "snapshot/plain":
        cluster.publish(File(name, 1000))
    store = cluster.serve()
    links = {"latest": "snapshot", "snapshot/a": "../blobs/a", "snapshot/b": "../closed/in/b"}
    links |= {"snapshot/self": ".", "snapshot/out": "../../x", "snapshot/broken": "nowhere"}
    for name, target in (links | {"snapshot/blobs": "../blobs"}).items():
        store.machine.call(os.symlink, target, store.path(name))
    store.machine.call(os.chmod, store.path("closed"), 0o700)
    direct, relayed = (
        describe(cluster, cluster.mount(server, export=export, follow_symlinks=follows))
        for server in (store, cluster.relay(store))
    )
    assert relayed == direct
    assert len(direct) > 1


def test_large_directory_comes_in_pages(cluster):
    names = [f"{index:0200}" for index in range(2500)]
    store = cluster.serve()
    store.machine.run("sh", "-c", f"cd {store.root} && seq -f %0200g 0 2499 | xargs touch")
    mount = cluster.mount(cluster.relay(store))
    assert sorted(mount.machine.call(os.listdir, mount.point)) == names


def test_inode_outlasts_a_chmod_and_a_restart_of_the_relay(cluster):
    file = NEW.write(cluster, "models").shards[0]
    store = cluster.serve()
    relay = cluster.relay(store, client={"attr_timeout": 0})
    mount = cluster.mount(relay, attr_timeout=0)
    directory = mount.machine.call(os.open, mount.path("llama"), os.O_RDONLY)
    mount.read_all(file)
    store.machine.call(os.chmod, store.path(file.name), 0o400)
    relay.process.kill()
    cluster.restart(relay)
    mount.wait_until_healthy()
    status = mount.machine.call(os.stat, os.path.basename(file.name), dir_fd=directory)
    mount.machine.call(os.close, directory)
    assert stat.S_IMODE(status.st_mode) == 0o400
    mount.read_all(file)
    assert mount.stats()["bytes"]["delivered"] == file.size


@pytest.mark.parametrize("export", ["models", "models/llama"])
def test_load_just_after_a_swap_gets_only_the_new_directory(cluster, export):
    OLD.write(cluster, "models")
    NEW.at("next").write(cluster, "models")
    store = cluster.serve()
    relay = cluster.relay(store, export=export, client={"attr_timeout": "1h"})
    mount = cluster.mount(relay, attr_timeout="1h")
    old, new = (each.at("llama" if export == "models" else ".") for each in (OLD, NEW))
    held = mount.open(old.shards[0], direct=True)
    store.machine.call(os.rename, store.path("llama"), store.path("former"))
    store.machine.call(os.rename, store.path("next"), store.path("llama"))
    for file in new.files[1:]:
        assert mount.read_all(file) == file.size
    assert held.read_all() == old.shards[0].size


def serve_revisions(cluster, first, second, **options):
    """No digest gets known in the background."""
    first.write(cluster, "first")
    second.write(cluster, "second")
    stores = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    relay = cluster.relay(*stores, client={"attr_timeout": 0})
    return stores, relay, cluster.mount(relay, attr_timeout=0, prefetch="off", **options)


def test_equal_copy_of_a_model_takes_over_behind_a_relay(cluster):
    stores, _, mount = serve_revisions(cluster, NEW, NEW)
    mount.read_all(NEW.shards[0])
    stores[0].process.kill()
    NEW.load(mount)
    assert mount.stats()["bytes"]["delivered"] == sum(file.size for file in NEW.files)


@pytest.mark.parametrize("restart", [False, True], ids=["same-relay", "restarted-relay"])
def test_other_fine_tune_does_not_take_over_behind_a_relay(cluster, restart):
    """The relay has fetched nothing that tells them apart, as when other relays had the rest."""
    new, old = (Revision(seed, common=2 * MIB) for seed in (2, 1))
    stores, relay, mount = serve_revisions(cluster, new, old, timeout="300ms")
    opened = mount.open(new.shards[0], direct=True)
    opened.read(0, MIB)
    opened.close()
    stores[0].process.kill()
    if restart:
        relay.process.kill()
        cluster.restart(relay)
        mount.wait_until_healthy()
    wait_until("the other answers", lambda: relay.stats()["relays"][0]["state"] == "ok")
    assert_unreadable(mount, new.shards[1])


@pytest.mark.parametrize("seed", [1, 2], ids=["equal", "different"])
def test_mount_compares_for_itself_when_a_file_fails_over_behind_relays(cluster, seed):
    """The relay is restarted, so only the mount knows the bytes that were read."""
    file = cluster.publish(File("weights.bin", 4 * MIB, seed=1), "first")
    cluster.publish(File(file.name, file.size, seed=seed), "second")
    stores = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    relay = cluster.relay(*stores)
    mount = cluster.mount(relay, prefetch="off")
    opened = mount.open(file, direct=True)
    opened.read(0, MIB)
    relay.process.kill()
    cluster.restart(relay)
    wait_until("it is open again", lambda: relay.stats()["open_files"])
    stores[0].process.kill()
    if seed == file.seed:
        assert opened.read(2 * MIB, MIB) == MIB
    else:
        with pytest.raises(OSError, match="Stale file handle"):
            opened.read(2 * MIB, MIB)
