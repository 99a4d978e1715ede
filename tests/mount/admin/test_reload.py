"""A server takes new keys and exports while it runs, and its mounts carry on."""

import json
import os
import signal

import pytest

from rig.cluster import program, unused_port
from rig.machine import finish
from rig.programs import Server
from rig.remote import content
from rig.remote.content import KIB, MIB, File
from rig.sites import server_address
from rig.speaker import Message, Speaker, open_request
from rig.waiting import wait_until

KEYS = {"old": "o" * 64, "new": "n" * 64, "other": "x" * 64}
SMALL = File("small", MIB)


class Configured(Server):
    """A server that has nothing but --config on its command line."""

    def __init__(self, cluster, **settings):
        self._cluster, machine = cluster, cluster.site.server
        self.config = cluster.path(machine, "config")
        for name, key in KEYS.items():
            machine.call(content.write_text, cluster.path(machine, name), key)
        endpoint, control = f"{server_address(0)}:{unused_port()}", cluster.path(machine, "socket")
        self._settings = {"listen": [endpoint], "control": control, "memory": "16M"}
        self._settings["state-dir"] = cluster.path(machine, "state")
        self._settings["ucx"] = cluster.transport == "ucx"
        self.write(**{"keys": ["old"], "exports": {"models": "models"}} | settings)
        process = cluster.spawn(machine, program("rdmafs-server"), "--config", self.config)
        super().__init__(process, control, endpoint, cluster.root())
        self.wait_until_it_answers()

    def write(self, keys=None, exports=None, **settings):
        """Keys are named as in KEYS, and exports' directories as roots are."""
        machine = self._cluster.site.server
        if keys is not None:
            settings["key-file"] = [self._cluster.path(machine, name) for name in keys]
        if exports is not None:
            settings["exports"] = {name: self._cluster.root(root) for name, root in exports.items()}
        self._settings |= settings
        machine.call(content.write_text, self.config, json.dumps(self._settings))

    def reload(self, **settings):
        """By SIGHUP."""
        self.write(**settings)
        before = self.stats()["reloads"]["done"]
        self.process.signal(signal.SIGHUP)
        wait_until("it has reloaded", lambda: self.stats()["reloads"]["done"] > before)


def give_key(cluster, name):
    machine, path = cluster.site.client, cluster.path(cluster.site.client, "key")
    machine.call(content.write_text, f"{path}.next", KEYS[name] + "\r\n")
    machine.call(os.rename, f"{path}.next", path)
    return path


def sessions_made(mount):
    return mount.stats()["servers"][0]["sessions"]


def sessions_by_key(server):
    return {each["key"]: each["sessions"] for each in server.stats()["keys"]}


@pytest.mark.also_ucx
@pytest.mark.threaded
def test_key_is_rotated_with_no_failed_read(cluster):
    file, unlinked = cluster.publish(), cluster.publish(SMALL)
    server = Configured(cluster, max_sessions=1)
    mount = cluster.mount(server, key_file=give_key(cluster, "old"))
    kept = mount.open(unlinked, direct=True)
    server.machine.call(os.unlink, server.path(unlinked.name))
    with mount.load(file) as load:
        server.reload(keys=["old", "new"])
        give_key(cluster, "new")
        load.advance()
        assert sessions_made(mount) == 1
        server.reload(keys=["new", "old"])
        wait_until("it has the new key", lambda: sessions_by_key(server) == {1: 1, 2: 0})
        assert [each["key"] for each in server.request({"cmd": "activity"})["clients"]] == [1]
        assert mount.stats()["servers"][0]["failures"] == 0
        server.reload(keys=["new"])
        wait_until("it has joined again", lambda: sessions_made(mount) == 2)
        assert ", for 1 session\n" in cluster.control(server, "status")[1]
        load.advance()
    assert kept.read_all() == unlinked.size
    assert not server.stats()["errors"].get("security")


@pytest.mark.tcp_only
def test_reload_shows_which_key_a_mount_would_connect_with(cluster):
    server = Configured(cluster)
    cluster.mount(server, key_file=give_key(cluster, "old"))
    for key, sessions in ("other", {1: 0, 2: 0}), ("old", {1: 1, 2: 0}), ("new", {1: 0, 2: 1}):
        give_key(cluster, key)
        server.reload(keys=["old", "new"])
        wait_until(f"it has the {key} key", lambda want=sessions: sessions_by_key(server) == want)


@pytest.mark.tcp_only
def test_removed_key_opens_nothing_more(cluster):
    server = Configured(cluster, keys=["old", "new"])
    removed, unjoined, kept = (
        Speaker(cluster.site.client, server.endpoint, KEYS[name]) for name in ("old", "old", "new")
    )
    link = removed.join().link()
    kept.join()
    server.reload(keys=["new"])
    with pytest.raises(EOFError):
        unjoined.join()
    wait_until("it is cut off", lambda: removed.is_closed() and link.is_closed())
    with pytest.raises(PermissionError):
        removed.link(removed.ticket(serial=2))
    with pytest.raises(PermissionError):
        Speaker(cluster.site.client, server.endpoint, KEYS["old"])
    assert kept.ask(Message.PING) == b""


@pytest.mark.tcp_only
def test_mount_that_missed_the_rotation_waits_for_its_key(cluster):
    file, server = cluster.publish(SMALL), Configured(cluster)
    path = give_key(cluster, "old")
    # A relative path must mean the same once the mount is in the background.
    prefix = ["env", "-C", os.path.dirname(path)]
    mount = cluster.mount(server, key_file="key", prefix=prefix, foreground=False)
    opened = mount.open(file, direct=True)
    mount.machine.call(os.unlink, path)
    mount.fault("control_error", link=0, count=1)
    wait_until("it reconnects", lambda: mount.stats()["servers"][0]["failures"])
    mount.wait_until_healthy()
    server.reload(keys=["new"])
    wait_until("it is refused", lambda: mount.stats()["errors"].get("security"))
    read = opened.start_reading(opened.whole())
    give_key(cluster, "new")
    assert finish(read) == file.size


@pytest.mark.tcp_only
def test_export_is_added_removed_and_put_back(cluster):
    file = cluster.publish(cluster.publish(SMALL), "extra")
    server, key = Configured(cluster), give_key(cluster, "old")
    steady = cluster.mount(server, key_file=key)
    tasks = f"/proc/{server.process.pid}/fd"

    def holds_extra():
        return "/extra" in cluster.run(server.machine, "ls", "-l", tasks)[1]

    both = {"models": "models", "extra": "extra"}
    server.reload(exports=both)
    mount = cluster.mount(server, export="extra", key_file=key, prefetch="off")
    opened = mount.open(file, direct=True)
    opened.read(0, 4 * KIB)
    assert holds_extra()
    server.reload(exports={"models": "models"})
    wait_until("the server lets go of it", lambda: not holds_extra())
    wait_until("the mount says why", lambda: "no export 'extra'" in mount.process.log())
    read = opened.start_reading(opened.whole())
    server.reload(exports=both)
    assert finish(read) == steady.read_all(file) == file.size
    assert steady.stats()["servers"][0]["failures"] == 0


@pytest.mark.tcp_only
def test_export_moves_to_another_directory(cluster):
    old, new = cluster.publish(SMALL), cluster.publish(File(SMALL.name, 2 * MIB, 1), "next")
    server = Configured(cluster)
    mount = cluster.mount(server, key_file=give_key(cluster, "old"), attr_timeout=0)
    opened = mount.open(old, direct=True)
    server.reload(exports={"models": "next"})
    wait_until("it has joined again", lambda: sessions_made(mount) == 2)
    assert mount.read_all(new) == new.size
    assert opened.read_all() == old.size


@pytest.mark.tcp_only
def test_export_follows_its_turned_link(cluster):
    machine, after = cluster.site.server, cluster.root("after")
    link = cluster.path(machine, "current")
    machine.call(os.symlink, cluster.root("before"), link)
    server = cluster.serve("current")
    machine.call(os.unlink, link)
    assert "No such file" in cluster.control(server, "reload")[1]
    machine.call(os.symlink, after, link)
    assert server.request({"cmd": "reload"})["ok"]
    assert server.stats()["exports"][0]["directory"] == after


@pytest.mark.tcp_only
def test_removed_export_is_not_kept_open_for_a_digest(cluster):
    file = cluster.publish(File("large", 6 * MIB), "extra")
    server = Configured(cluster, exports={"models": "models", "extra": "extra"}, digest_rate="1K")
    speaker = Speaker(cluster.site.client, server.endpoint, KEYS["old"]).join("extra")
    speaker.ask(Message.OPEN, open_request(file.name, wants_digest=True))
    wait_until("the digest has begun", lambda: server.stats()["bytes"]["disk"])
    server.reload(exports={"models": "models"})
    wait_until("the file is closed", lambda: server.stats()["open_files"] == 0)


@pytest.mark.tcp_only
def test_bad_reload_changes_nothing_and_says_why(cluster):
    file, server = cluster.publish(SMALL), Configured(cluster)
    mount = cluster.mount(server, key_file=give_key(cluster, "old"))
    good = {"keys": ["new"], "exports": {"other": "models"}, "tos": 0}
    server.machine.call(os.mkfifo, cluster.path(server.machine, "pipe"))
    mistakes = {
        "'high' for tos": {"tos": "high"},
        "absent: No such file": {"keys": ["new", "absent"]},
        "pipe is not a regular file": {"keys": ["new", "pipe"]},
        "--insecure": {"keys": []},
        "is inside the export all": {"exports": {"all": ""}},
    }
    for cause, mistake in mistakes.items():
        server.write(**good | mistake)
        status, output = cluster.control(server, "reload")
        assert status == 1
        for said in output, server.process.log(), server.stats()["reloads"]["last_error"]:
            assert cause in said
    assert mount.read_all(file) == file.size
    assert mount.stats()["servers"][0]["failures"] == 0
    assert server.stats()["settings"]["key-file"].endswith("/old")
    server.write(**good, memory="32M", max_sessions=7)
    status, output = cluster.control(server, "reload")
    assert status == 0
    assert output.splitlines()[1:] == ["the change to memory takes effect at the next restart"]
    settings = server.stats()["settings"]
    assert (settings["memory"], settings["max-sessions"]) == (16 * MIB, 7)


@pytest.mark.tcp_only
def test_key_file_is_read_again_without_a_config_file(cluster):
    path = cluster.path(cluster.site.server, "key")
    cluster.site.server.call(content.write_text, path, KEYS["old"])
    server = cluster.serve(key_file=path)
    server.machine.call(content.write_text, path, KEYS["new"])
    assert server.request({"cmd": "reload"})["ok"]
    assert Speaker(cluster.site.client, server.endpoint, KEYS["new"]).join().session
