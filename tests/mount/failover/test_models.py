"""A model comes from one revision, whatever the replicas have and whichever of them fails."""

import dataclasses
import errno
import os
from pathlib import Path

import pytest

from rig import library
from rig.machine import finish
from rig.remote import content
from rig.remote.content import MIB, File
from rig.restarts import kill_worker
from rig.revisions import Revision
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

OLD, NEW = Revision(1), Revision(2)


def serve_both(cluster, **options):
    """No digest gets known in the background, so that proof needs the bytes."""
    servers = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    return *servers, cluster.mount(*servers, **{"attr_timeout": 0, "prefetch": "off"} | options)


def kill(server, mount):
    server.process.kill()
    wait_until("it is missed", lambda: mount.stats()["servers"][0]["state"] != "ok")


def listed(mount, name=""):
    return sorted(mount.machine.call(os.listdir, mount.path(name)))


def assert_unreadable(mount, file):
    with pytest.raises(OSError, match="Input/output error"):
        mount.read_all(file, direct=True)


def test_equal_copy_takes_over_without_digests_and_keeps_the_pages(cluster):
    for root in "first", "second":
        NEW.write(cluster, root)
    first, _, mount = serve_both(cluster)
    mount.read_all(NEW.shards[0])
    kill(first, mount)
    NEW.load(mount)
    assert mount.stats()["bytes"]["remote"] == sum(file.size for file in NEW.files)
    assert "takes over the model /llama" in mount.process.log()


@pytest.mark.parametrize("crash", [False, True], ids=["same-worker", "new-worker"])
def test_other_fine_tune_does_not_take_over(cluster, crash):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    first, _, mount = serve_both(cluster, timeout="1s")
    mount.read_all(NEW.shards[0])
    kill(first, mount)
    if crash:
        kill_worker(mount)
    assert_unreadable(mount, NEW.shards[1])
    assert "no other server has the same revision of the model /llama" in mount.process.log()
    cluster.restart(first)
    mount.wait_until_healthy()
    NEW.load(mount)


def test_file_that_begins_the_same_does_not_move_alone(cluster):
    new, old = (Revision(seed, common=2 * MIB) for seed in (2, 1))
    new.write(cluster, "first")
    old.write(cluster, "second")
    first, _, mount = serve_both(cluster, timeout="1s")
    mount.read_all(new.shards[0])
    begun = mount.open(new.shards[1], direct=True)
    begun.read(0, MIB)
    kill(first, mount)
    with pytest.raises(OSError, match="Input/output error"):
        begun.read(2 * MIB, 4096)


def test_waiting_reader_goes_on_when_the_spare_catches_up(cluster):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    first, second, mount = serve_both(cluster)
    mount.read_all(NEW.shards[0])
    opened = mount.open(NEW.shards[1], direct=True)
    kill(first, mount)
    reading = opened.start_reading(opened.whole())
    wait_until("it is refused", lambda: "no other server has" in mount.process.log())
    NEW.at("next").write(cluster, "second")
    second.machine.call(os.rename, second.path("llama"), second.path("previous"))
    second.machine.call(os.rename, second.path("next"), second.path("llama"))
    assert finish(reading) == NEW.shards[1].size


def test_copy_that_is_being_written_takes_over_only_once_it_is_closed(cluster):
    NEW.write(cluster, "first")
    NEW.write(cluster, "second", count=-1)
    last = NEW.shards[-1]
    first, second, mount = serve_both(cluster, timeout="1s")
    with open(second.path(last.name), "wb", buffering=0) as copying:
        copying.truncate(last.size)
        mount.read_all(NEW.shards[0])
        kill(first, mount)
        assert_unreadable(mount, last)
        copying.write(last.bytes_at(0, last.size))
    opened = wait_until("it opens", lambda: mount.open(last, direct=True))
    wait_until("it reads", lambda: not opened.start_reading(opened.whole()).exception())


def test_authority_that_loses_the_model_lets_no_other_fine_tune_in(cluster):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    first, _, mount = serve_both(cluster, timeout="1s")
    mount.read_all(NEW.shards[0])
    first.machine.run("rm", "-r", first.path("llama"))
    with pytest.raises(OSError, match=r"Input/output error|Stale file handle"):
        mount.read_all(NEW.shards[1], direct=True)
    with pytest.raises(OSError, match="Input/output error"):
        listed(mount, "llama")


def test_authority_that_is_taken_out_frees_the_model(cluster):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    first, second, mount = serve_both(cluster)
    mount.read_all(NEW.shards[0])
    kill(first, mount)
    OLD.load(cluster.mount(second, point=mount.point, takeover=True, attr_timeout=0))


def test_lagging_replica_lends_a_model_no_file_but_its_subdirectories(cluster):
    NEW.write(cluster, "first")
    for file in NEW.config, File("llama/model.safetensors", MIB), File("llama/original/a", 9):
        cluster.publish(file, "second")
    _, _, mount = serve_both(cluster)
    assert not mount.machine.call(os.path.exists, mount.path("llama/model.safetensors"))
    assert listed(mount, "llama") == sorted([*NEW.names, "original"])
    assert mount.read_all(File("llama/original/a", 9)) == 9


@pytest.mark.parametrize("count", [0, 2], ids=["empty", "half-copied"])
def test_first_replica_that_is_incomplete_is_passed_over(cluster, count):
    cluster.directory(cluster.site.server, "first/llama")
    OLD.write(cluster, "first", count=count)
    NEW.write(cluster, "second")
    NEW.load(serve_both(cluster)[2])


def test_half_copied_authority_gives_way_when_a_whole_copy_appears(cluster):
    NEW.write(cluster, "first", count=2)
    _, _, mount = serve_both(cluster)
    mount.read_all(NEW.shards[0])
    NEW.write(cluster, "second")
    NEW.load(mount)


def test_listing_is_the_union_and_keeps_what_a_dead_replica_had(cluster):
    # More than one page, and more than a model may have.
    many = [f"{index:0200}" for index in range(4200)]
    for root, names in ("first", many[::2]), ("second", ["both", *many[1::2]]), ("first", ["both"]):
        for name in names:
            Path(cluster.root(root), name).write_text(root)
    first, _, mount = serve_both(cluster)
    assert listed(mount) == [*many, "both"]
    assert mount.machine.call(Path(mount.path("both")).read_text) == "first"
    assert mount.machine.call(Path(mount.path(many[1])).read_text) == "second"
    kill(first, mount)
    assert listed(mount) == [*many, "both"]


def link_revisions(cluster, **targets):
    for root, target in targets.items():
        for revision in OLD.at("one"), NEW.at("two"):
            revision.write(cluster, root)
        os.symlink(target, Path(cluster.root(root), "llama"))


def wait_until_names_expire(server, mount):
    """A file that is deleted now is gone from the mount only once the kernel asks again."""
    Path(server.path("sign")).touch()
    mount.machine.call(os.stat, mount.path("sign"))
    Path(server.path("sign")).unlink()
    wait_until("it is gone", lambda: not mount.machine.call(os.path.exists, mount.path("sign")))


@pytest.mark.parametrize("learned_by", ["look-up", "listing"])
def test_lagging_replica_does_not_turn_a_link_back(cluster, learned_by):
    link_revisions(cluster, first="two", second="one")
    first, second, mount = serve_both(cluster, attr_timeout="500ms")
    if learned_by == "listing":
        listed(mount)
    mount.read_all(NEW.shards[0])
    kill(first, mount)
    wait_until_names_expire(second, mount)
    NEW.load(mount)


def test_new_worker_revives_no_link_that_the_kernel_forgot(cluster):
    """It would stand beside the link's present node, and could be found first."""
    for index in range(100):
        os.symlink("target", Path(cluster.root("first"), str(index)))
    _, _, mount = serve_both(cluster)
    listed(mount)
    with_links = mount.stats()["ledger_bytes"]
    mount.machine.run("mount", "--internal-only", "-o", "remount,ro", mount.point)
    wait_until("they are forgotten", lambda: mount.stats()["ledger_bytes"] >= with_links + 2000)
    kill_worker(mount)
    assert mount.stats()["ledger_bytes"] < with_links / 4


@pytest.mark.parametrize("count", [1, 2], ids=["one-server", "two-servers"])
def test_outage_after_an_update_in_place_brings_no_old_shard_back(cluster, count):
    roots = ["first", "second"][:count]
    for root in roots:
        OLD.write(cluster, root)
    servers = [cluster.serve(root, digest_rate="1K") for root in roots]
    mount = cluster.mount(*servers, attr_timeout=0, prefetch="off", timeout="1s")
    for shard in OLD.shards:
        mount.read_all(shard)
    for shard, name in zip(NEW.at("next").write(cluster, "first").shards, NEW.shards, strict=True):
        os.rename(servers[0].path(shard.name), servers[0].path(name.name))
    mount.read_all(NEW.shards[0])
    kill(servers[0], mount)
    with pytest.raises(OSError, match="Input/output error"):
        mount.machine.call(Path(mount.path(NEW.shards[1].name)).read_bytes)


def test_authority_that_returns_under_another_identity_keeps_its_model(cluster):
    """The first replica lacks the model at first, and then gets the old revision."""
    NEW.write(cluster, "second")
    _, second, mount = serve_both(cluster)
    mount.read_all(NEW.shards[0])
    OLD.write(cluster, "first")
    second.process.kill()
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname other; exec "$@"', "sh"]
    second = cluster.serve("second", port=int(second.endpoint.split(":")[1]), prefix=renamed)
    wait_until("the mount is back", lambda: second.stats()["sessions"])
    NEW.load(mount)


def test_hidden_or_unreadable_file_holds_up_no_failover(cluster):
    for root in "first", "second":
        NEW.write(cluster, root)
        Path(cluster.root(root), "llama/token").touch(mode=0)
    hidden = cluster.publish(File("llama/.done", 9), "first")
    confined = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    servers = [cluster.serve(root, prefix=confined) for root in ("first", "second")]
    mount = cluster.mount(*servers, attr_timeout=0, prefetch="off", timeout="5s")
    mount.read_all(hidden)
    kill(servers[0], mount)
    assert mount.read_all(NEW.shards[1]) == NEW.shards[1].size


def test_subdirectory_that_appears_on_a_spare_is_found(cluster):
    for root in "first", "second":
        NEW.write(cluster, root)
    _, _, mount = serve_both(cluster)
    mount.read_all(NEW.config)
    assert mount.read_all(cluster.publish(File("llama/original/a", 9), "second")) == 9


def test_known_digest_is_not_given_up(cluster):
    """The spare has the same beginning, and has yet to learn its own digest."""
    file = File("lone.gguf", 6 * MIB, header=bytes(2 * MIB))
    cluster.publish(file, "first")
    cluster.publish(dataclasses.replace(file, seed=1), "second")
    first, _, mount = serve_both(cluster, timeout="1s")
    cluster.prepare(first, file)
    opened = mount.open(file, direct=True)
    opened.read(0, MIB)
    kill(first, mount)
    with pytest.raises(OSError, match="Input/output error"):
        opened.read(4 * MIB, MIB)


def test_spare_serves_an_open_file_that_the_origin_has_lost(cluster):
    file = File("lone.gguf", 6 * MIB)
    for root in "first", "second":
        cluster.publish(file, root)
    first, second, mount = serve_both(cluster)
    opened = mount.open(file, direct=True)
    opened.read(0, MIB)
    wait_until("the spare has it open", lambda: second.stats()["open_files"])
    mount.process.freeze()
    first.process.kill()
    first.machine.call(os.unlink, first.path(file.name))
    cluster.restart(first)
    mount.process.thaw()
    wait_until("the mount is back", lambda: first.stats()["sessions"])
    assert opened.read_all() == file.size


def test_library_keeps_a_model_to_one_revision_between_calls(cluster):
    NEW.write(cluster, "first")
    OLD.write(cluster, "second")
    servers = [cluster.serve(root, digest_rate="1K") for root in ("first", "second")]
    script = cluster.path(cluster.site.client, "load.py")
    text = f"""
import os, rdmafs, signal
client = rdmafs.Client("{library.remote_name(servers)}", "timeout=1s,attr_timeout=0")
with client.open("{NEW.shards[0].name}") as shard:
    shard.read(0, shard.size)
os.kill({servers[0].process.pid}, signal.SIGSTOP)
try:
    with client.open("{NEW.shards[1].name}") as shard:
        shard.read(0, shard.size)
except OSError as error:
    print(error.errno)
"""
    cluster.site.client.call(content.write_text, script, text)
    status, output = cluster.run(cluster.site.client, *library.python_command(), script)
    assert (status, output.strip()) == (0, str(errno.EIO))


def test_library_lists_a_plain_directory_once_for_many_look_ups(cluster):
    for root in "first", "second":
        cluster.publish(File("data/a", 9), root)
    servers = [cluster.serve(root) for root in ("first", "second")]
    script = cluster.path(cluster.site.client, "probe.py")
    text = f"""
import os, rdmafs, signal
client = rdmafs.Client("{library.remote_name(servers)}")
client.stat("data/a")
os.kill({servers[1].process.pid}, signal.SIGSTOP)
client.stat("data/a")
print(client.stats()["servers"][1]["state"])
"""
    cluster.site.client.call(content.write_text, script, text)
    # A second listing would have waited until the frozen server was given up.
    assert cluster.run(cluster.site.client, *library.python_command(), script) == (0, "ok\n")


def test_directory_whose_only_server_is_down_calls_no_name_absent(cluster):
    NEW.write(cluster, "first")
    for root in "first", "second":
        cluster.directory(cluster.site.server, f"{root}/shared")
    first, _, mount = serve_both(cluster, timeout="1s")
    for name in "llama", "shared":
        mount.machine.call(os.stat, mount.path(name))
    kill(first, mount)
    with pytest.raises(OSError, match="Input/output error"):
        mount.machine.call(os.stat, mount.path(NEW.config.name))
    with pytest.raises(FileNotFoundError):
        mount.machine.call(os.stat, mount.path("shared/none"))
