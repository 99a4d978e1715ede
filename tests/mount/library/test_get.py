"""rdmafsctl get and bench, which need no mount."""

import glob
import json
import os
import re
import stat
from pathlib import Path

import pytest

from rig.cluster import build_directory, program
from rig.library import remote_name
from rig.remote import content
from rig.remote.content import MIB, File
from rig.waiting import wait_until

# So both machines see the same files, and so does the case.
pytestmark = pytest.mark.tcp_only

FILE = File("weights.bin", 32 * MIB + 4321)
OTHER = File(FILE.name, FILE.size, seed=1)
# A mark comes with each extent, about every second, and the end only after seventeen.
SLOWLY = ["-o", "max_rate=1900K"]


@pytest.fixture
def out(cluster):
    return Path(cluster.directory(cluster.site.client, "out"))


def start_get(cluster, *words):
    return cluster.spawn(cluster.site.client, program("rdmafsctl"), "get", *map(str, words))


def get(cluster, *words):
    process = start_get(cluster, *words)
    return process.wait(), process.log()


def summary_of(process):
    assert process.wait() == 0, process.log()
    return json.loads(process.log().splitlines()[-1])


def marked_bytes(out):
    marks = [Path(mark).read_bytes() for mark in glob.glob(f"{out}/.rdmafs-get-*/*.mark")]
    return sum(int.from_bytes(mark[40:48], "little") for mark in marks)


def interrupt(cluster, name, out):
    process = start_get(cluster, *SLOWLY, name, out)
    wait_until("some of it is safe", lambda: marked_bytes(out))
    process.kill()
    assert [path.name for path in out.iterdir() if path.name[0] != "."] == []
    return marked_bytes(out)


def assert_holds(out, file):
    assert os.listdir(out) == [file.name]
    file.check(0, file.size, (out / file.name).read_bytes())


def test_file_replaces_the_destination_or_goes_inside_it(cluster, out):
    cluster.publish(FILE)
    server = cluster.serve()
    os.chmod(server.path(FILE.name), 0o4750)
    assert get(cluster, remote_name([server], FILE.name), out)[0] == 0
    assert_holds(out, FILE)
    copy, original = (out / FILE.name).stat(), os.stat(server.path(FILE.name))
    assert (copy.st_mode & 0o7707, copy.st_mtime_ns) == (0o700, original.st_mtime_ns)
    cluster.publish(File("empty", 0))
    assert get(cluster, remote_name([server], "empty"), out / FILE.name)[0] == 0
    assert_holds(out, File(FILE.name, 0))


def test_tree_follows_links_that_stay_inside_and_reports_the_others(cluster, out):
    files = [File("blobs/1", 3 * MIB), File("snapshot/sub/\x1b[2J \udcff", 5, seed=1)]
    for file in files:
        cluster.publish(file)
    snapshot = Path(cluster.root(), "snapshot")
    (snapshot / "empty").mkdir()
    (snapshot / "model").symlink_to("../blobs/1")
    name = remote_name([cluster.serve()], "snapshot/")
    assert get(cluster, name, out / "new")[0] == 0
    copied = {str(path.relative_to(out / "new")) for path in out.glob("new/**/*")}
    assert copied == {"empty", "model", "sub", "sub/\x1b[2J \udcff"}
    assert not (out / "new/model").is_symlink()
    files[0].check(0, files[0].size, (out / "new/model").read_bytes())

    links = {"absolute": "/etc", "outside": "../..", "dangling\x1b": "x", "sub/back": ".."}
    for link, target in links.items():
        (snapshot / link).symlink_to(target)
    status, output = get(cluster, name, out / "again")
    assert (status, output.count("skipping"), "\x1b" in output) == (1, len(links), False), output
    assert {str(path.relative_to(out / "again")) for path in out.glob("again/**/*")} == copied


def test_names_do_not_lead_through_a_symlink_at_the_destination(cluster, out):
    cluster.publish(File("sub/file", 5))
    cluster.publish(File("top", 5))
    elsewhere = Path(cluster.directory(cluster.site.client, "elsewhere"))
    (out / "sub").symlink_to(elsewhere)
    (out / "top").symlink_to(elsewhere / "top")
    name = remote_name([cluster.serve()])
    status, output = get(cluster, name, out)
    assert (status, "cannot create sub" in output) == (1, True), output
    (out / "sub").unlink()
    assert get(cluster, name, out)[0] == 0
    assert os.listdir(elsewhere) == []


def shell(cluster, out, script):
    """Runs the script in `out`, where `get` is a command."""
    prelude = f'cd {out}; get() {{ {program("rdmafsctl")} get "$@"; }}'
    return cluster.run(cluster.site.client, "bash", "-o", "pipefail", "-ec", f"{prelude}; {script}")


def test_writes_to_what_it_must_not_replace(cluster, out):
    file = cluster.publish(File("tree/file", 5 * MIB + 1))
    server = cluster.serve()
    tree, source = remote_name([server], "tree"), server.path(file.name)
    for script in [
        f"mkfifo file; cmp file {source} & get {tree}/file file; test -p file; wait $!",
        f"cmp file {source} & get {tree} .; test -p file; wait $!",
        f"ln -s /proc/self/fd/1 stdout; get {tree}/file stdout | cmp - {source}",
        f"echo a >log; get {tree}/file stdout >>log; echo a | cat - {source} | cmp - log",
        f"echo a >real; ln -s real link; get {tree}/file link; test -L link; cmp real {source}",
        f"mv file pipe; ln -s pipe file; cmp pipe {source} & get {tree} .; test -L file; wait $!",
    ]:
        status, output = shell(cluster, out, script)
        assert status == 0, (script, output)
    status, output = shell(cluster, out, f"get {tree}/file stdout | head -c 1 >first")
    assert (status, "cannot write stdout: Broken pipe" in output) == (1, True), output
    assert not list(out.glob(".rdmafs-get-*"))


def test_a_symlink_below_the_destination_is_replaced(cluster, out):
    """As in a hub snapshot, whose blobs other snapshots share."""
    file = cluster.publish(File("tree/file", 5))
    server = cluster.serve()
    tree, source = remote_name([server], "tree"), server.path(file.name)
    for script in [
        f"ln -s blob file; get {tree} .",
        f"ln -s blob file; get {tree}/file .",
        f"ln -s /proc/self/fd/3 file; get {tree} . 3>>blob",
        f"ln -s . file; get {tree} .",
        f"mkfifo pipe; ln -s pipe file; chown -h 1001 file; get {tree} .",
    ]:
        checks = f"test ! -L file; cmp file {source}; echo a | cmp - blob"
        status, output = shell(cluster, out, f"rm -f file; echo a >blob; {script}; {checks}")
        assert status == 0, (script, output)


def test_what_is_in_the_way_is_named_before_the_download(cluster, out):
    cluster.publish(File("sub/file", 5))
    name = remote_name([cluster.serve()])
    (out / "sub").mkdir()
    os.mknod(out / "sub/file", stat.S_IFSOCK | 0o600)
    for script, cause in [
        ("true", "a socket is in the way"),
        ("rm sub/file; mkdir sub/file", "a directory is in the way"),
        ("rmdir sub/file; >sub/file; mount --bind sub/file sub/file", "is a mount point;"),
        ("mount -t tmpfs none sub", "on another mount"),
        ("umount sub; mkdir ../other; mount --bind ../other sub", "on another mount"),
    ]:
        status, output = shell(cluster, out, f"{script}; get {name} .")
        assert (status, cause in output, os.listdir(out)) == (1, True, ["sub"]), output


def test_new_names_are_on_the_disk_before_it_ends(cluster, out):
    cluster.publish(File("a/b/file", 5))
    preload = f"LD_PRELOAD={build_directory()}/preload/tell_syncs.so"
    command = [program("rdmafsctl"), "get", remote_name([cluster.serve()]), str(out / "new")]
    status, output = cluster.run(cluster.site.client, "env", preload, *command)
    synced = set(re.findall("synced (.*)", output.split("renamed")[-1]))
    wanted = {str((out / name).resolve()) for name in (".", "new", "new/a", "new/a/b")}
    assert (status, synced) == (0, wanted), output


def test_resumes_after_a_kill_and_a_restart_of_the_server(cluster, out):
    cluster.publish(FILE)
    server = cluster.serve()
    safe = interrupt(cluster, remote_name([server]), out)
    server.process.kill()
    cluster.restart(server)
    summary = summary_of(start_get(cluster, "--json", remote_name([server]), out))
    assert summary["resumed_bytes"] == safe
    assert server.stats()["bytes"]["disk"] <= FILE.size - safe
    assert_holds(out, FILE)


def test_does_not_resume_another_version_with_the_same_size_and_time(cluster, out):
    cluster.publish(FILE)
    server = cluster.serve()
    name, before = remote_name([server], FILE.name), os.stat(server.path(FILE.name))
    interrupt(cluster, name, out)
    cluster.publish(OTHER)
    os.utime(server.path(FILE.name), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert summary_of(start_get(cluster, "--json", name, out))["resumed_bytes"] == 0
    assert_holds(out, OTHER)


def test_resumes_from_a_replica_with_the_same_digest(cluster, out):
    first, second = cluster.serve_replicas(FILE, 2)
    safe = interrupt(cluster, remote_name([first], FILE.name), out)
    process = start_get(cluster, "--json", remote_name([second], FILE.name), out)
    assert summary_of(process)["resumed_bytes"] == safe
    assert_holds(out, FILE)


def test_takeover_after_a_resume_does_not_keep_the_earlier_bytes(cluster, out):
    """The replica differs only in what the first run fetched, so it passes the takeover's test."""
    twin = File(FILE.name, FILE.size, header=b"another fine-tune")
    cluster.publish(FILE, "origin")
    cluster.publish(twin, "twin")
    origin, replica = cluster.serve("origin"), cluster.serve("twin")
    # A file that is open for writing gets no digest, which would tell the two apart.
    with open(origin.path(FILE.name), "ab"):
        safe = interrupt(cluster, remote_name([origin], FILE.name), out)
        process = start_get(cluster, *SLOWLY, remote_name([origin, replica], FILE.name), out)
        wait_until("it has resumed", lambda: marked_bytes(out) > safe)
        origin.process.kill()
        wait_until("it starts again", lambda: "starts again" in process.log())
        wait_until("some of that is safe", lambda: marked_bytes(out))
        process.kill()
        summary = summary_of(start_get(cluster, "--json", remote_name([replica], FILE.name), out))
    assert summary["resumed_bytes"]
    assert_holds(out, twin)


def test_second_get_is_refused_and_the_first_shows_progress(cluster, out):
    cluster.publish(FILE)
    name = remote_name([cluster.serve()], FILE.name)
    first = start_get(cluster, "-o", "max_rate=1K", "--progress", name, out)
    wait_until("it shows progress", lambda: "2 MiB of 32" in first.log().replace(".0", ""))
    status, output = get(cluster, name, out)
    assert (status, "another get" in output) == (1, True), output
    first.kill()


def test_full_disk_keeps_the_old_file(cluster):
    machine = cluster.site.client
    small = cluster.directory(machine, "small")
    machine.run("mount", "-t", "tmpfs", "-o", "size=1M", "tmpfs", small)
    machine.call(content.write_text, f"{small}/{FILE.name}", "old")
    cluster.publish(FILE)
    status, output = get(cluster, remote_name([cluster.serve()], FILE.name), small)
    assert (status, "No space left" in output) == (1, True), output
    assert machine.call(Path(small, FILE.name).read_text) == "old"


def test_mistakes_are_named(cluster, out):
    cluster.publish(FILE)
    root = remote_name([cluster.serve()])
    for words, status, cause in [
        (["get", root], 2, "needs a source and a destination"),
        (["get", "-o", "qps=0", root, out], 2, "qps"),
        (["get", root + "absent", out], 1, "absent: No such file"),
        (["get", root + FILE.name, out / "no/file"], 1, "cannot write into"),
        (["get", out, out], 1, "neither on an rdmafs mount"),
        (["bench"], 2, "needs one file"),
        (["bench", "--buffer=1", root], 2, "the least is"),
        (["bench", root + "."], 1, "Is a directory"),
    ]:
        got, output = cluster.run(cluster.site.client, program("rdmafsctl"), *map(str, words))
        assert (got, cause in output) == (status, True), output
    assert os.listdir(out) == []


def test_bench_counts_what_the_network_carried(cluster):
    cluster.publish(FILE)
    command = [program("rdmafsctl"), "bench", remote_name([cluster.serve()], FILE.name)]
    report = summary_of(cluster.spawn(cluster.site.client, *command, "--json", "--time=0"))
    carried = report["stats"]["bytes"]
    assert report["total"]["bytes"] == carried["remote"] == carried["direct"] == FILE.size
    report = summary_of(cluster.spawn(cluster.site.client, *command, "--json", "--time=200ms"))
    assert report["total"]["seconds"] >= 0.2
    assert report["total"]["bytes"] <= report["stats"]["bytes"]["remote"]
    status, output = cluster.run(cluster.site.client, *command, "--time=0", "-o", "qps=2")
    assert (status, "first pass" in output, output.count(" ok ")) == (0, True, 2), output
