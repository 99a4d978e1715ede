"""Only a client that holds the server's key gets in."""

import os

import pytest

from rig.cluster import program
from rig.disks import DelayedDisk
from rig.remote import content
from rig.remote.content import MIB, File
from rig.restarts import kill_worker
from rig.speaker import Speaker
from rig.waiting import wait_until


def generate_key(cluster):
    status, key = cluster.run(cluster.site.server, program("rdmafsctl"), "keygen")
    assert status == 0
    return key


def key_file(cluster, machine, name, key):
    machine.call(content.write_text, cluster.path(machine, name), key)
    return cluster.path(machine, name)


@pytest.mark.also_ucx
def test_right_key(cluster):
    file, key = cluster.publish(File("small", MIB)), generate_key(cluster)
    server = cluster.serve(key_file=key_file(cluster, cluster.site.server, "key", key))
    mount = cluster.mount(server, key_file=key_file(cluster, cluster.site.client, "key", key))
    assert mount.read_all(file) == file.size


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("server_has_key", "client_has_key"),
    [(True, True), (True, False), (False, True)],
    ids=["wrong", "missing-on-the-client", "missing-on-the-server"],
)
def test_keys_that_do_not_match(cluster, server_has_key, client_has_key):
    def own_key(machine, name, wanted):
        key = generate_key(cluster)
        return {"key_file": key_file(cluster, machine, name, key)} if wanted else {}

    server = cluster.serve(**own_key(cluster.site.server, "first", server_has_key))
    options = own_key(cluster.site.client, "second", client_has_key)
    mount = cluster.start_mount(server, foreground=False, timeout="2s", **options)
    assert mount.process.wait() == 1
    assert "key" in mount.process.log()
    assert not mount.is_mounted()
    assert server.stats()["links"] == 0


@pytest.mark.tcp_only
def test_short_key_is_refused(cluster):
    path = key_file(cluster, cluster.site.server, "short", "hunter2")
    process = cluster.start_server(key_file=path).process
    assert process.wait() != 0
    assert path in process.log()


@pytest.mark.tcp_only
def test_network_address_needs_a_key_or_consent(cluster):
    process = cluster.start_server(insecure=None).process
    assert process.wait() != 0
    assert "--key-file" in process.log()
    assert "--insecure" in process.log()


@pytest.mark.tcp_only
def test_key_that_others_can_read_gets_a_warning(cluster):
    path = key_file(cluster, cluster.site.server, "key", generate_key(cluster))
    assert "warning" not in cluster.serve(key_file=path).process.log()
    cluster.site.server.call(os.chmod, path, 0o644)
    assert f"every user can read the key file {path}" in cluster.serve(key_file=path).process.log()
    path = key_file(cluster, cluster.site.server, "models/key", generate_key(cluster))
    assert "is inside the export models" in cluster.serve(key_file=path).process.log()


@pytest.mark.tcp_only
def test_link_needs_a_fresh_ticket_of_its_own_session(cluster):
    key = generate_key(cluster).strip()
    server = cluster.serve(key_file=key_file(cluster, cluster.site.server, "key", key))
    own, other = (Speaker(cluster.site.client, server.endpoint, key).join() for _ in range(2))
    used = own.ticket(serial=2)
    link = own.link(used)
    other.session = own.session
    tickets = [used, own.ticket(serial=1), own.ticket(slot=128), other.ticket(slot=1), bytes(56)]
    for ticket in [*tickets, own.ticket(slot=1)[:24] + bytes(32)]:
        with pytest.raises(PermissionError):
            own.link(ticket)
    assert server.stats()["links"] == 1
    assert not link.is_closed()
    own.link(own.ticket(serial=3))
    wait_until("the slot's old link is ended", link.is_closed)


@pytest.mark.tcp_only
def test_key_file_that_hangs_holds_up_no_reconnection(cluster):
    file, key = cluster.publish(File("small", MIB)), generate_key(cluster)
    path = key_file(cluster, cluster.site.server, os.path.join(cluster.root("keys"), "key"), key)
    keys = cluster.mount(cluster.serve("keys"))
    server = cluster.serve(key_file=path)
    mount = cluster.mount(server, key_file=keys.path("key"))
    keys.process.freeze()
    try:
        for _ in range(2):
            server.process.kill()
            cluster.restart(server)
            wait_until("it has a session", lambda: server.stats()["sessions"])
        assert mount.read_all(file) == file.size
        assert "keeping the key that was read before" in mount.process.log()
    finally:
        keys.process.thaw()


def key_on_own_disk(cluster, machine, key):
    point, platter = cluster.directory(machine, "keys"), cluster.directory(machine, "platter")
    key_file(cluster, machine, "platter/key", key)
    return DelayedDisk(cluster, machine, point, platter), f"{point}/key"


@pytest.mark.tcp_only
def test_key_file_that_hangs_gets_one_thread_and_holds_up_no_new_worker(cluster):
    file, key = cluster.publish(File("small", MIB)), generate_key(cluster)
    path = key_file(cluster, cluster.site.server, "key", key)
    servers = [cluster.serve(key_file=path) for _ in range(2)]
    disk, path = key_on_own_disk(cluster, cluster.site.client, key)
    mount = cluster.mount(*servers, key_file=path)
    disk.hang()
    pid = kill_worker(mount)
    mount.wait_until_healthy()
    assert mount.read_all(file) == file.size
    names = cluster.run(mount.machine, "sh", "-c", f"cat /proc/{pid}/task/*/comm")[1]
    assert names.split().count("key") == 1


@pytest.mark.tcp_only
def test_key_that_was_read_for_one_server_serves_the_others_while_the_file_hangs(cluster):
    path = key_file(cluster, cluster.site.server, "key", "o" * 64)
    first, second = (cluster.serve(key_file=path) for _ in range(2))
    disk, own_path = key_on_own_disk(cluster, cluster.site.client, "o" * 64)
    cluster.mount(first, second, key_file=own_path)
    first.process.kill()
    second.process.kill()
    key_file(cluster, cluster.site.server, "key", "n" * 64)
    key_file(cluster, cluster.site.client, "platter/key", "n" * 64)
    cluster.restart(first)
    wait_until("the first has a session", lambda: first.stats()["sessions"])
    disk.hang()
    cluster.restart(second)
    wait_until("the second has a session", lambda: second.stats()["sessions"])


@pytest.mark.tcp_only
def test_reload_keeps_the_key_of_a_file_that_hangs(cluster):
    disk, path = key_on_own_disk(cluster, cluster.site.server, "o" * 64)
    server = cluster.serve(key_file=path)
    key_file(cluster, server.machine, "platter/key", "n" * 64)
    disk.hang()
    assert server.request({"cmd": "reload"})["unchecked_keys"] == [path]
    assert Speaker(cluster.site.client, server.endpoint, "o" * 64).join().session
    disk.mend()
    wait_until("it is read", lambda: not server.request({"cmd": "reload"})["unchecked_keys"])
    assert Speaker(cluster.site.client, server.endpoint, "n" * 64).join().session
