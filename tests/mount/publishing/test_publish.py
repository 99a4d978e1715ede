"""What publish makes of a directory, and what it refuses."""

import os
import shutil

import pytest

from rig.cluster import program
from rig.prerequisites import require
from rig.publishing import Store, model, read, write
from rig.remote import processes
from rig.remote.content import MIB, File


def test_the_path_comes_from_the_content_alone(store):
    first = store.publish(1)
    assert os.readlink(store.link) == f".revisions/llama/{first}"
    assert read(store.link) == model(1)
    # Stores that run different releases must agree on it.
    assert first == "cc2261900dd8caad567be9de49e2cf7a"
    other = Store(store.machine, store.work / "other")
    write(other.work / "v1", dict(reversed(model(1).items())) | {".rdmafs-get-1/part": b"x"})
    os.utime(other.work / "v1/config.json", (1, 1))
    (other.work / "v1/config.json").chmod(0o600)
    assert other.publish(1) == first
    assert read(other.link) == model(1)


def test_every_difference_gives_another_path(store):
    variants = [
        {"a": b"1", "l": "a"},
        {"a": b"2", "l": "a"},
        {"b": b"1", "l": "a"},
        {"a": b"1", "l": "./a"},
        {"a": b"1", "l": b"a"},
        {"a": b"1", "l": "a", "empty": b""},
        {"d/a": b"1", "l": "a"},
        {os.fsdecode(b"\xff\n\\x41"): b"1"},
        {"a": bytes(5 << 20) + b"1"},
        {"a": bytes(5 << 20) + b"2"},
    ]
    for index, content in enumerate(variants):
        store.ask("publish", write(store.work / str(index), content), store.link)
    for revision, content in zip(reversed(store.revisions()), variants, strict=True):
        store.roll_back(revision)
        assert read(store.link) == content


def test_unchanged_files_are_shared_between_revisions_and_never_with_the_source(store):
    first = store.folder / store.publish(1)
    source = write(store.work / "next", model(2) | {"renamed": model(1)["model.safetensors"]})
    (first / "config.json").chmod(0o444)
    (source / "tokenizer/vocab.txt").chmod(0o600)
    assert store.ask("publish", source, store.link)["copied_bytes"] == 3000 + len(b"words")
    assert (store.link / "config.json").samefile(first / "config.json")
    assert (store.link / "renamed").samefile(first / "model.safetensors")
    for edited in (source, store.source(1)):
        write(edited, {"config.json": b"edited", "model.safetensors": b"edited"})
    assert read(first) == model(1)
    assert (store.link / "model.safetensors").read_bytes() == model(2)["model.safetensors"]


def test_damage_is_not_inherited_and_is_mended_by_publishing_again(store):
    first = store.folder / store.publish(1)
    write(first, {"config.json": b"[]"})
    store.publish(2)
    assert read(store.link) == model(2)
    assert "replacing it" in store.run("publish", store.source(1), store.link).stderr
    assert read(first) == model(1)
    assert not store.leftovers()


def test_publishing_again_changes_only_the_modes(store):
    (store.source(1) / "config.json").chmod(0o600)
    first = store.publish(1)
    assert (store.link / "config.json").stat().st_mode & 0o777 == 0o600
    untouched = [store.link, store.link / "model.safetensors", store.folder / "history.json"]
    before = [path.lstat().st_ctime_ns for path in untouched]
    (store.source(1) / "config.json").chmod(0o644)
    assert f"is already revision {first}" in store.run("publish", "v1", store.link).stdout
    assert (store.link / "config.json").stat().st_mode & 0o777 == 0o644
    assert [path.lstat().st_ctime_ns for path in untouched] == before


def test_new_modes_for_one_revision_leave_the_others_alone(store):
    first, second = store.folder / store.publish(1), store.folder / store.publish(2)
    before = first.stat()
    (store.source(1) / "config.json").chmod(0o600)
    assert store.ask("publish", "v1", store.link)["copied_bytes"] == len(b"{}")
    modes = [(each / "config.json").stat().st_mode & 0o777 for each in (first, second)]
    assert modes == [0o600, 0o644]
    assert os.path.samestat(first.stat(), before)
    assert read(first) == model(1)
    assert not store.leftovers()


def test_a_strict_umask_hides_nothing_from_the_server(store):
    command = [program("rdmafsctl"), "publish", store.source(1), store.link]
    assert store.execute("sh", "-c", 'umask 077 && "$@"', "sh", *command).returncode == 0
    for path in (store.folder.parent, store.folder, *store.folder.iterdir()):
        assert path.stat().st_mode & 0o004, path


def test_symlinks_that_leave_the_source_are_followed(store):
    write(store.work / "hub", {"blobs/aa": b"weights", "extra/own": "../blobs/aa"})
    links = {
        "weights": "../../blobs/aa",
        "absolute": str(store.work / "hub/blobs/aa"),
        "more": "../../extra",
        "sub/inside": "../weights",
        "sub/top": "..",
        "round_about": "sub/top/../main/weights",
    }
    snapshot = write(store.work / "hub/snapshots/main", links)
    assert store.ask("publish", snapshot, store.link)["copied_bytes"] == len(b"weights")
    followed = dict.fromkeys(["weights", "absolute", "more/own", "round_about"], b"weights")
    assert read(store.link) == followed | {"sub/inside": "../weights", "sub/top": ".."}


def test_relative_paths_and_trailing_slashes(store):
    store.source(1), store.source(2)
    first = store.ask("publish", "v1/", "models/llama/")["id"]
    assert store.ask("publish", "./v2/.", "./models//llama//")["replaced"] == first
    assert store.ask("rollback", "models/llama/")["id"] == first
    assert store.ask("publish", "models/llama", "here")["id"] == first
    assert read(store.work / "here") == read(store.link) == model(1)


def test_a_source_on_another_filesystem_that_is_larger_than_the_disk(store):
    large = write(store.work / "large", {"weights": bytes(3 << 20)})
    store.machine.run("mount", "-t", "tmpfs", "-o", "size=1M", "none", str(store.link.parent))
    try:
        first = store.publish(1)
        assert "No space left on device" in store.refusal("publish", large, store.link)
        assert store.ask("revisions", store.link)["current"] == first
        assert store.ask("publish", store.source(2), store.link)["replaced"] == first
    finally:
        store.machine.run("umount", str(store.link.parent))


def test_an_ordinary_directory_becomes_the_first_revision(store):
    before = write(store.link, model(1)).stat()
    assert "kept the directory" in store.run("publish", store.source(2), store.link).stdout
    assert read(store.link) == model(2)
    store.roll_back()
    assert read(store.link) == model(1)
    assert os.path.samestat(store.link.stat(), before)


def test_an_ordinary_directory_loses_its_ties_to_other_files(store):
    write(store.work, {"blob": b"weights", "mine": b"{}"})
    write(store.link, {"weights": "../../blob"})
    os.link(store.work / "mine", store.link / "config.json")
    store.publish(2)
    write(store.work, {"blob": b"edited", "mine": b"edited"})
    store.roll_back()
    assert read(store.link) == {"weights": b"weights", "config.json": b"{}"}
    assert not store.leftovers()


def test_keep_spares_the_directory_that_has_just_become_a_revision(store):
    write(store.link, model(1))
    assert "--keep spares" in store.run("publish", store.source(2), store.link, "--keep=1").stderr
    store.roll_back()
    assert read(store.link) == model(1)
    newest = store.publish(2, "--keep=1")
    assert store.revisions() == [newest]


def test_what_is_mounted_inside_is_neither_adopted_nor_removed(store):
    shared = write(store.work / "shared", {"vocab.txt": b"words"})
    write(store.link, model(1))
    store.machine.run("mount", "--bind", str(shared), str(store.link / "tokenizer"))
    assert "tokenizer is a mount point" in store.refusal("publish", store.source(2), store.link)
    store.machine.run("umount", str(store.link / "tokenizer"))

    point = store.folder / store.ask("publish", store.link, store.link)["id"] / "tokenizer"
    store.machine.run("mount", "--bind", str(shared), str(point))
    assert "tokenizer is a mount point" in store.refusal("publish", "v2", store.link, "--keep=1")
    assert read(shared) == {"vocab.txt": b"words"}
    store.machine.run("umount", *map(str, store.folder.glob(".rdmafs-publish-*/tokenizer")))
    store.publish(2)
    assert not store.leftovers()


def test_a_revision_that_was_moved_elsewhere_is_no_leftover(store):
    first = store.folder / store.publish(1)
    second = store.publish(2)
    first.symlink_to(first.rename(store.work / "archived"))
    store.roll_back(second)
    assert read(first) == model(1)
    assert first.with_suffix(".json").exists()


def test_an_empty_directory_is_no_revision(store):
    store.link.mkdir()
    assert [store.publish(1)] == store.revisions()


def test_the_source_may_be_the_destination_or_inside_it(store):
    first = store.ask("publish", write(store.link, model(1)), store.link)["id"]
    assert store.ask("publish", store.link, store.link)["id"] == first
    assert store.revisions() == [first]
    assert read(store.link) == model(1)
    other = write(store.work / "models/other", model(1))
    for destination in (store.link, other):
        store.ask("publish", destination / "tokenizer", destination, "--keep", "1")
        assert read(destination) == {"vocab.txt": b"words"}


def test_bad_input_is_refused_and_changes_nothing(store):
    store.publish(1)
    write(store.work, {"file": b"x", "foreign": "v1", "plain/a": b"x", "fifo/a": b"x"})
    write(store.work, {"dangling/a": "../gone", "loop/a": b"x", "loop/up": "../loop"})
    (store.work / "empty/sub").mkdir(parents=True)
    os.mkfifo(store.work / "fifo/pipe")
    before = set(store.work.rglob("*"))
    for words, status, cause in [
        ("absent plain", 1, "No such file"),
        ("file plain", 1, "Not a directory"),
        ("empty plain", 1, "no file to publish"),
        ("fifo plain", 1, "pipe is not a file"),
        ("dangling plain", 1, "cannot follow the symlink"),
        ("loop plain", 1, "leads back to"),
        ("v1 file", 1, "is a file"),
        ("v1 foreign", 1, "which publish did not make"),
        ("v1 absent/llama", 1, "absent: No such file"),
        ("v1 v1/inner", 1, "would have to hold itself"),
        ("v1 models/llama/inner", 1, "is inside .revisions"),
        ("v1 plain -s absent.sock", 1, "cannot connect"),
        ("v1 .", 2, "must end in the model's name"),
        ("v1 .rdmafs-x", 2, "reserved"),
        ("v1 plain --keep 0", 2, "keep"),
        ("v1", 2, "needs a directory"),
    ]:
        assert cause in store.refusal("publish", *words.split(), status=status)
        assert set(store.work.rglob("*")) == before, words
    assert "holds published models" in store.refusal("publish", "v1", "models/")
    assert not store.link.parent.is_symlink()


def test_without_a_server_it_publishes_and_says_so(store):
    assert "no running server" in store.run("publish", store.source(1), store.link).stderr
    assert read(store.link) == model(1)
    assert store.ask("publish", store.source(2), store.link)["prepared"] is False


@pytest.mark.tcp_only
def test_the_current_revision_is_always_prepared(cluster, served):
    server = cluster.serve()
    served.socket = server.control

    def is_prepared():
        before = server.stats()["digests"]["computed"]
        assert served.run("prepare", served.link).returncode == 0
        return server.stats()["digests"]["computed"] == before

    assert "is a whole export" in served.refusal("publish", served.source(1), "models")
    assert "in no export" in served.run("publish", "v1", "elsewhere").stderr
    assert served.ask("publish", "v1", served.link)["prepared"]
    assert is_prepared()
    served.publish(2)
    assert is_prepared()
    newest = served.publish(3, "--keep", "2")
    assert is_prepared()
    served.roll_back()
    assert is_prepared()
    server.process.terminate()
    result = served.run("rollback", served.link, newest)
    assert (result.returncode, read(served.link)) == (1, model(3))
    assert "the link is turned, but the revision is not prepared" in result.stderr


@pytest.mark.tcp_only
def test_each_server_that_exports_the_model_is_found(cluster, served):
    private = served.machine.call(processes.mounts_on, "/run/rdmafs")
    require(None if private else "/run/rdmafs cannot be made private")
    servers = []
    for root in ("models", "other", "models"):
        control = f"/run/rdmafs/server-{len(servers)}.sock"
        servers.append(cluster.start_server(root, control=control))
        servers[-1].control = control
        servers[-1].wait_until_it_answers()
    served.publish(1)
    assert [each.stats()["digests"]["computed"] for each in servers] == [3, 0, 3]


@pytest.mark.tcp_only
def test_a_revision_that_the_server_cannot_read_is_not_published(cluster, served):
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    served.socket = cluster.serve(prefix=unprivileged).control
    served.publish(1)
    (served.source(2) / "model.safetensors").chmod(0)
    refusal = served.refusal("publish", "v2", served.link)
    assert "cannot prepare model.safetensors" in refusal
    assert "Permission denied" in refusal
    assert read(served.link) == model(1)
    (served.source(2) / "model.safetensors").chmod(0o644)
    served.publish(2)
    assert read(served.link) == model(2)


@pytest.mark.tcp_only
def test_readers_of_a_shared_file_go_on_while_its_names_change(cluster, served):
    server = cluster.serve()
    served.socket = server.control
    file = cluster.publish(File("llama/weights.bin", 20 * MIB))
    shutil.copy(server.path(file.name), served.source(1))
    shutil.copy(server.path(file.name), served.source(2))
    with cluster.mount(server).load(file) as load:
        assert served.ask("publish", "v1", served.link)["copied_bytes"] < MIB
        load.advance()
        served.publish(2, "--keep", "1")
