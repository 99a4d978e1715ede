"""Servers that answer, over disks that hang or fail. Such a disk is a second mount."""

import json
import os
import time

import pytest

from rig.caches import Cache
from rig.cluster import program
from rig.disks import FAIL, HANG, DelayedDisk
from rig.machine import finish
from rig.programs import NO_LEAK_CHECK
from rig.remote import content, meddling
from rig.remote.content import KIB, MIB, File
from rig.revisions import Revision
from rig.speaker import Message, Speaker, lease_request, open_request, text
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

EXTENT = 2 * MIB
FILE = File("weights.bin", 16 * EXTENT)


class Disk:
    """The root "disk" shows what is in the root "platter"."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._servers = []
        self.platter = cluster.serve("platter")
        self.mount = cluster.mount(
            self.platter,
            machine=cluster.site.server,
            point=cluster.root("disk"),
            attr_timeout=0,
            prefetch="off",
        )

    def serve(self, root="disk", **options):
        self._servers.append(self._cluster.serve(root, **options))
        return self._servers[-1]

    def hang(self):
        self.mount.process.freeze()

    def fail(self):
        self.mount.fault("corrupt", link="all")

    def mend(self):
        self.mount.process.thaw()
        self.mount.fault("clear")

    def release(self):
        """It cannot be unmounted while it is exported."""
        self.mend()
        complaints = "".join(server.process.terminate() for server in self._servers)
        assert not complaints, complaints


@pytest.fixture
def disk(cluster):
    cluster.publish(FILE, "platter")
    disk = Disk(cluster)
    yield disk
    disk.release()


@pytest.fixture
def replicas(cluster, disk):
    """Two servers with known digests, of which the first is on the disk."""
    cluster.publish(FILE)
    servers = [disk.serve(), cluster.serve()]
    for server in servers:
        cluster.prepare(server, FILE)
    disk.mount.machine.call(meddling.drop_cached_pages, disk.mount.path(FILE.name))
    return servers


def open_on_every_replica(mount, servers):
    opened = mount.open(FILE, direct=True)
    wait_until("all have it open", lambda: all(each.stats()["open_files"] for each in servers))
    return opened


def test_hung_export_holds_up_no_other(cluster, disk):
    count = 80
    hollow = cluster.publish(File("hollow", 0), "platter")
    disk.platter.machine.call(os.truncate, disk.platter.path(hollow.name), count * EXTENT)
    healthy = cluster.publish(File("healthy", 2 * EXTENT))
    second_export = ["sh", "-c", f'exec "$@" hung={disk.mount.point}', "sh"]
    server = disk.serve("models", prefix=second_export, memory="512M")
    stuck = cluster.mount(server, export="hung", memory="256M", prefetch="off")
    other = cluster.mount(server)
    descriptor = stuck.open(hollow, direct=True).descriptor
    disk.hang()
    reads = [stuck.machine.start(os.pread, descriptor, 1, index * EXTENT) for index in range(count)]
    wait_until("all wait for the disk", lambda: server.stats()["arena"]["used"] >= count * EXTENT)
    assert other.read_all(healthy) == healthy.size
    assert not any(read.done() for read in reads)
    disk.mend()
    assert {finish(read) for read in reads} == {b"\0"}


def test_hung_files_hold_up_only_a_part_of_their_export(cluster, disk):
    threads, machine = 128, cluster.site.server
    hollow = [cluster.publish(File(f"hollow{index}", 0), "platter") for index in range(4)]
    healthy = cluster.publish(File("healthy", EXTENT))
    machine.run("mount", "--bind", disk.mount.point, cluster.root("models/hung"))
    server = disk.serve("models", memory="2G")
    stuck, other = (Speaker(cluster.site.client, server.endpoint).join() for _ in range(2))
    for handle, file in enumerate(hollow):
        machine.call(os.truncate, disk.platter.path(file.name), threads * EXTENT)
        stuck.ask(Message.OPEN, open_request(f"hung/{file.name}", handle))
    disk.hang()

    stuck.send(Message.LEASE, [lease_request(extent, 0) for extent in range(threads)])
    stuck.ask(Message.PING)
    other.ask(Message.OPEN, open_request(healthy.name))
    assert other.ask(Message.LEASE, lease_request())

    for handle in 1, 2, 3:
        stuck.send(Message.LEASE, [lease_request(extent, handle) for extent in range(threads // 4)])
    stuck.ask(Message.PING)
    assert server.stats()["fills"] == 1 + threads + 3 * threads // 4
    assert other.ask(Message.LOOKUP, text(healthy.name))
    server.process.kill()
    machine.run("umount", "--lazy", "--no-canonicalize", cluster.path(machine, "models/hung"))


def test_hung_export_holds_up_no_digest_of_another(cluster, disk):
    hollow = [cluster.publish(File(f"hollow{index}", 0), "platter") for index in range(5)]
    healthy = cluster.publish(File("healthy", 2 * EXTENT))
    second_export = ["sh", "-c", f'exec "$@" hung={disk.mount.point}', "sh"]
    server = disk.serve("models", prefix=second_export)
    prepare = [program("rdmafsctl"), "-s", server.control, "prepare"]
    for file in hollow:
        disk.platter.machine.call(os.truncate, disk.platter.path(file.name), 32768 * EXTENT)
    stuck = [cluster.spawn(server.machine, *prepare, disk.mount.path(file.name)) for file in hollow]
    wait_until("all are wanted", lambda: server.stats()["digests"]["pending"] == len(hollow))
    wait_until("they are read", lambda: server.stats()["bytes"]["disk"] > 8 * EXTENT)
    disk.hang()
    preparing = cluster.spawn(server.machine, *prepare, server.path(healthy.name))
    wait_until("the other export is read", lambda: server.stats()["digests"]["computed"])
    assert preparing.wait() == 0
    for process in stuck:
        process.kill()


def test_hung_export_leaves_room_in_the_arena(cluster, disk):
    healthy = cluster.publish(File("healthy", 2 * EXTENT))
    second_export = ["sh", "-c", f'exec "$@" hung={disk.mount.point}', "sh"]
    server = disk.serve("models", prefix=second_export, memory="16M")
    stuck = [cluster.mount(server, export="hung", memory="16M", prefetch="off") for _ in range(3)]
    opened = [mount.open(FILE, direct=True) for mount in stuck]
    other = cluster.mount(server)
    disk.hang()
    reads = [
        opened[index // 4].start_reading([(index * EXTENT, 4 * KIB)]) for index in range(3 * 4)
    ]
    wait_until("fills wait for the disk", lambda: server.stats()["arena"]["used"] >= 4 * EXTENT)
    assert other.read_all(healthy) == healthy.size
    assert not any(read.done() for read in reads)
    disk.mend()
    assert {finish(read) for read in reads} == {4 * KIB}


def test_hung_replica_is_passed_over_for_reads(cluster, disk, replicas):
    mount = cluster.mount(*replicas, prefetch="off", memory="64M", attr_timeout="1h")
    opened = open_on_every_replica(mount, replicas)
    disk.hang()
    reads = [opened.start_reading([(offset, 4 * KIB)]) for offset in range(0, FILE.size, EXTENT)]
    assert {finish(read) for read in reads} == {4 * KIB}


def test_hung_replica_is_passed_over_for_names(cluster, disk):
    cluster.publish(FILE)
    mount = cluster.mount(disk.serve(), cluster.serve(), attr_timeout="1h")
    mount.machine.call(os.stat, mount.point)
    disk.hang()
    assert mount.machine.call(os.stat, mount.path(FILE.name)).st_size == FILE.size


@pytest.mark.parametrize("delays", [(HANG, HANG), (0, HANG), (400, 400)], ids=str)
def test_slow_disk_is_remembered_and_probed_until_it_recovers(cluster, delays):
    files = [File(f"model/part-{seed}-of-3.bin", 2 * EXTENT, seed) for seed in (1, 2, 3)]
    for file in files:
        cluster.publish(file, "platter")
        cluster.publish(file)
    disk = DelayedDisk.as_root(cluster, "disk", "platter")
    mount = cluster.mount(cluster.serve("disk"), cluster.serve(), prefetch="off")
    opened = mount.open(files[0], direct=True)
    opened.read(0, MIB)

    def first():
        return mount.stats()["servers"][0]

    with disk.delayed(*delays):
        opened.read(EXTENT, MIB)
        assert [mount.read_all(file) for file in files] == [2 * EXTENT] * 3
        wait_until("it is remembered", lambda: first()["slow_disk"])
        assert "1 of 2 servers with a slow disk" in cluster.control(mount, "status")[1]
    wait_until("it has recovered", lambda: not first()["slow_disk"])
    assert mount.process.log().count(f"the disk of {first()['server']} is slow or hangs") == 1


def test_reads_of_a_hung_file_leave_buffers_to_other_files(cluster):
    cluster.publish(FILE, "platter")
    healthy = cluster.publish(File("healthy", 4 * EXTENT))
    disk = DelayedDisk.as_root(cluster, "disk", "platter")
    mount = cluster.mount(cluster.serve(), cluster.serve("disk"), memory="8M", prefetch="off")
    opened = mount.open(FILE, direct=True)
    with disk.delayed(0, HANG):
        reads = [opened.start_reading([(index * EXTENT, 4 * KIB)]) for index in range(8)]
        wait_until("they hang", lambda: mount.stats()["servers"][1]["slow_disk"])
        assert mount.read_all(healthy) == healthy.size
        assert not any(read.done() for read in reads)
    assert {finish(read) for read in reads} == {4 * KIB}


def test_lone_hung_server_gives_an_error_after_the_timeout(cluster, disk):
    mount = cluster.mount(disk.serve(), timeout="1s", prefetch="off", attr_timeout="1h")
    opened = mount.open(FILE, direct=True)
    disk.hang()
    started = time.monotonic()
    for call in opened.start_reading([(0, MIB)]), mount.machine.start(os.stat, mount.path("new")):
        with pytest.raises(OSError, match="Input/output error"):
            finish(call)
        assert time.monotonic() - started >= 1
    disk.mend()
    wait_until("it reads again", lambda: not opened.start_reading([(0, MIB)]).exception())


def test_reads_that_gave_up_on_a_hung_disk_keep_no_buffer_from_others(cluster, disk):
    mount = cluster.mount(disk.serve(), timeout="1s", prefetch="off", memory="4M")
    opened = mount.open(FILE, direct=True)
    disk.hang()
    for read in [opened.start_reading([(index * EXTENT, 4 * KIB)]) for index in range(3)]:
        with pytest.raises(OSError, match="Input/output error"):
            finish(read)


def test_disk_error_of_one_replica_fails_no_read_that_shares_the_lease(cluster):
    for root in "platter", "models":
        cluster.publish(FILE, root)
    disk = DelayedDisk.as_root(cluster, "disk", "platter")
    replicas = [cluster.serve("disk"), cluster.serve()]
    for server in replicas:
        cluster.prepare(server, FILE)
    mount = cluster.mount(*replicas, prefetch="off", attr_timeout="1h")
    opened = open_on_every_replica(mount, replicas)
    for extent in range(0, FILE.size, EXTENT):
        # The disk fails only once the reads have gathered behind one lease.
        disk.delay(0, HANG)
        offsets = range(extent, extent + EXTENT, EXTENT // 8)
        reads = [opened.start_reading([(offset, 4 * KIB)]) for offset in offsets]

        def gathered(reads=reads):
            blocked = mount.machine.call(meddling.blocked_calls, opened.descriptor)
            return blocked + sum(read.done() for read in reads) >= len(reads)

        wait_until("every read has begun", gathered)
        disk.delay(0, FAIL)
        assert {finish(read) for read in reads} == {4 * KIB}
        if replicas[0].stats()["errors"]["io"]:
            return
    pytest.skip("the hash gave the failing replica no extent")


def test_read_ends_although_a_takeover_is_refused_a_lease(cluster, disk):
    server = disk.serve()
    mount = cluster.mount(server, prefetch="off")
    opened = mount.open(FILE, direct=True)
    opened.read(0, MIB)
    server.process.kill()
    disk.platter.machine.call(os.chmod, disk.platter.path(FILE.name), 0o444)
    disk.fail()
    cluster.restart(server)
    read = opened.start_reading([(8 * MIB, MIB)])
    wait_until("the disk has failed", lambda: server.stats()["errors"]["io"])
    disk.mend()
    assert finish(read) == MIB
    assert mount.stats()["takeovers"] == 1


def test_server_ends_although_its_disk_hangs_and_its_client_is_frozen(cluster, disk):
    server = disk.serve(prefix=NO_LEAK_CHECK)
    mount = cluster.mount(server, prefetch="off", timeout="1s")
    opened = mount.open(FILE, direct=True)
    opened.read(0, 4 * KIB)
    disk.hang()
    read = opened.start_reading([(8 * EXTENT, 4 * KIB)])
    Speaker(cluster.site.client, server.endpoint).join().send(Message.LOOKUP, [text("absent")])
    wait_until("a fill is stuck", lambda: server.stats()["fills"] >= 2)
    mount.process.freeze()
    assert server.process.terminate() == ""
    mount.process.thaw()
    with pytest.raises(OSError, match="Input/output error"):
        finish(read)


def test_server_ends_although_its_disk_hangs_from_the_start(cluster, disk):
    config = cluster.path(cluster.site.server, "config")
    exports = json.dumps({"exports": {"hung": cluster.root("disk")}})
    cluster.site.server.call(content.write_text, config, exports)
    disk.hang()
    process = cluster.start_server(config=config, prefix=NO_LEAK_CHECK).process
    tasks = f"/proc/{process.pid}/task"
    wait_until("it is loading", lambda: len(process.machine.call(os.listdir, tasks)) > 1)
    assert process.terminate() == ""


def test_reload_that_hangs_holds_up_no_later_one(cluster, disk):
    machine, config = cluster.site.server, cluster.path(cluster.site.server, "config")
    machine.call(content.write_text, config, "{}")
    server = disk.serve("models", config=config)
    machine.call(content.write_text, config, json.dumps({"exports": [cluster.root("disk")]}))
    disk.hang()
    first = cluster.spawn(machine, program("rdmafsctl"), "-s", server.control, "reload")
    wait_until("it hangs", lambda: "a reload is waiting for a disk" in server.process.log())
    machine.call(content.write_text, config, "{}")
    assert server.request({"cmd": "reload"})["exports"] == 1
    disk.mend()
    assert first.wait() == 0
    assert "exports: 1" in first.log()
    stats = server.stats()
    assert len(stats["exports"]) == 1
    assert stats["reloads"] == {"done": 2, "failed": 0, "under_way": 0, "last_error": None}


def assert_key_is_rotated(cluster, server, key_file, key):
    server.machine.call(content.write_text, key_file, key)
    status, output = cluster.control(server, "reload")
    assert status == 0, output
    assert "the export models stays as it was" in output
    return Speaker(cluster.site.client, server.endpoint, key).join()


def test_hung_export_holds_up_no_key(cluster, disk):
    key_file = cluster.path(cluster.site.server, "key")
    cluster.site.server.call(content.write_text, key_file, "o" * 64)
    server = disk.serve(key_file=key_file)
    disk.hang()
    assert_key_is_rotated(cluster, server, key_file, "n" * 64)
    # More than may wait at once.
    for _ in range(17):
        assert server.request({"cmd": "reload"})["unchecked_exports"] == ["models"]
    speaker = assert_key_is_rotated(cluster, server, key_file, "p" * 64)
    disk.mend()
    assert speaker.ask(Message.LOOKUP, text(FILE.name))
    wait_until("it is checked", lambda: not server.request({"cmd": "reload"})["unchecked_exports"])
    assert speaker.ask(Message.PING) == b""


def test_failing_export_holds_up_no_key(cluster):
    machine, key_file = cluster.site.server, cluster.path(cluster.site.server, "key")
    machine.call(content.write_text, key_file, "o" * 64)
    disk = cluster.mount(cluster.serve(), machine=machine, point=cluster.root("disk"))
    server = cluster.serve("disk", key_file=key_file)
    disk.process.kill()
    wait_until("it is dead", lambda: cluster.run(machine, "stat", "-f", disk.point)[0])
    assert_key_is_rotated(cluster, server, key_file, "n" * 64)
    assert "not connected" in server.process.log()
    assert not server.process.terminate()
    machine.run("umount", disk.point)


def test_requests_for_a_hung_disk_are_limited(cluster, disk):
    speaker = Speaker(cluster.site.client, disk.serve().endpoint).join()
    disk.hang()
    speaker.send(Message.LOOKUP, [text("absent")] * 4097)
    assert "at most 4096 requests" in str(speaker.answer())


def test_lone_failing_disk_gives_errors_and_no_digest_until_it_is_mended(cluster):
    cluster.publish(FILE, "platter")
    platter, point = cluster.serve("platter"), cluster.root("disk")
    cluster.prepare(platter, FILE)
    options = {"timeout": "100ms", "attr_timeout": "1h", "prefetch": "off"}
    disk = cluster.mount(platter, machine=cluster.site.server, point=point, **options)
    server = cluster.serve("disk")
    opened = cluster.mount(server, prefetch="off").open(FILE, direct=True)
    platter.process.kill()
    with pytest.raises(OSError, match="Input/output error"):
        opened.read(8 * EXTENT, MIB)
    status, output = cluster.control(server, "prepare", server.path(FILE.name))
    assert status == 1
    assert "Input/output error" in output

    cluster.restart(platter)
    disk.wait_until_healthy()
    wait_until("it reads again", lambda: not opened.start_reading(opened.whole()).exception())
    assert opened.read_all() == FILE.size
    assert not server.process.terminate()


def test_a_warmed_model_loads_while_the_only_disk_hangs(cluster, disk):
    revision = Revision(1).write(cluster, "platter")
    cache = Cache(cluster)
    server = disk.serve()
    mount = cache.mount(server, attr_timeout=0)
    cache.control(mount, "warm", mount.path(revision.directory))
    server.process.kill()
    cluster.restart(server)
    mount.wait_until_healthy()
    disk.hang()
    with pytest.raises(FileNotFoundError):
        mount.machine.call(os.stat, mount.path("llama/adapter_config.json"))
    revision.load(mount)
