"""An open lands all of a large file in huge pages, and the kernel then reads those by itself."""

import dataclasses
import json
import os
import signal

import pytest

from rig import admin
from rig.machine import finish
from rig.remote import caches, content, reading
from rig.remote.content import MIB, File
from rig.resident import ROOM_FOR_TWO, SHARD_SIZE, fetched, mount_resident, resident, wait_for
from rig.waiting import wait_until

pytestmark = pytest.mark.passthrough
tcp_only = pytest.mark.tcp_only

FILE = File("weights.bin", 20 * MIB + 4321)
# A prefix that turns transparent huge pages off for a process and its children.
WITHOUT_HUGE_PAGES = [
    "python3",
    "-c",
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(41, 1, 0, 0, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])",
]


@pytest.fixture
def server(cluster):
    cluster.publish(FILE)
    return cluster.serve()


def publish_unrelated(cluster, count):
    return [cluster.publish(File(f"file{seed}", SHARD_SIZE, seed)) for seed in range(count)]


def start_opening(mount, file):
    return mount.machine.start(reading.open_file, mount.path(file.name), False)


def map_and_close(mount, file):
    return mount.machine.call(caches.map_and_close, mount.path(file.name), file.size)


def assert_fell_back(cluster, mount, words):
    assert words in resident(mount)["last_fallback"]
    assert words in mount.process.log()
    admin.examine(cluster, mount).expect("warning", "resident", words)


@pytest.mark.also_ucx
@pytest.mark.threaded
def test_a_file_is_mapped_in_huge_pages_and_nothing_is_copied(cluster, server):
    mount = mount_resident(cluster, server)
    opened = mount.open(FILE)
    assert opened.read_mapped(opened.whole()) == FILE.size
    assert mount.machine.call(reading.huge_mapped_bytes) >= 20 * MIB
    assert opened.read_all() == mount.read_all(FILE, direct=True) == FILE.size
    stats = mount.stats()
    assert (stats["resident"]["files"], stats["resident"]["opens"]) == (1, 2)
    assert (stats["bytes"]["direct"], stats["bytes"]["copied"]) == (FILE.size, 0)
    assert (stats["latency"]["read"]["count"], stats["memory"]["used"]) == (0, 0)
    assert stats["memory"]["registered"] == 0
    assert mount.bytes_carried(transport=cluster.transport) == FILE.size


@tcp_only
def test_small_files_are_read_as_usual(cluster):
    small, empty = cluster.publish(File("small", 4 * MIB - 1)), cluster.publish(File("empty", 0))
    mount = mount_resident(cluster, cluster.serve())
    assert (mount.read_all(small), mount.read_all(empty)) == (small.size, 0)
    assert (resident(mount)["used"], resident(mount)["fallbacks"]) == (0, 0)
    assert mount.stats()["bytes"]["copied"] == small.size


@tcp_only
def test_the_budget_can_be_a_share_of_the_memory(cluster, server):
    whole = resident(mount_resident(cluster, server, resident="100%"))["limit"]
    assert 0 < whole <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert resident(mount_resident(cluster, server, resident="12.5%"))["limit"] == whole // 8
    refused = cluster.start_mount(server, resident="101%")
    assert refused.process.wait() == 2
    assert "25%" in refused.process.log()


@tcp_only
def test_ranks_share_one_landing_and_outlast_one_that_is_killed(cluster, server):
    mount = mount_resident(cluster, server)
    mount.fault("delay", link="all", delay_us=300_000)
    first = cluster.spawn(mount.machine, "cat", mount.path(FILE.name))
    wait_for(mount, landing=1)
    ranks = [start_opening(mount, FILE) for _ in range(3)]
    wait_until(
        "all wait",
        lambda: (
            mount.request({"cmd": "activity"})["loads"][0]["reads_waiting"] == 4
            or resident(mount)["files"]
        ),
    )
    first.kill()
    mount.fault("clear")
    for rank in ranks:
        finish(rank)
    assert mount.read_all(FILE) == FILE.size
    assert (resident(mount)["landed"], fetched(mount)) == (1, FILE.size)


@pytest.mark.threaded
def test_a_waiting_open_can_be_killed_and_its_landing_is_given_up(cluster, server):
    mount = mount_resident(cluster, server, max_rate="1M")
    reader = cluster.spawn(mount.machine, "cat", mount.path(FILE.name))
    wait_until("it has begun", lambda: fetched(mount))
    assert resident(mount)["used"] >= FILE.size
    reader.signal(signal.SIGKILL)
    assert reader.wait() == -signal.SIGKILL
    wait_for(mount, used=0, landing=0, landed=0)


def test_bad_blocks_and_a_dead_replica_do_not_show(cluster):
    servers = cluster.serve_replicas(FILE, 2)
    mount = mount_resident(cluster, *servers, max_rate="12M")
    mount.fault("corrupt", link="all", count=1)
    opening = start_opening(mount, FILE)
    wait_until("it has begun", lambda: fetched(mount))
    servers[0].process.kill()
    finish(opening)
    assert mount.read_all(FILE) == FILE.size
    assert mount.stats()["checksum_errors"] > 0
    assert (resident(mount)["files"], mount.stats()["bytes"]["copied"]) == (1, 0)


@tcp_only
def test_a_replaced_file_keeps_its_readers_and_goes_with_the_last(cluster, server):
    mount = mount_resident(cluster, server, attr_timeout=0)
    old = map_and_close(mount, FILE)
    new = dataclasses.replace(FILE, seed=1)
    cluster.publish(dataclasses.replace(new, name="new"))
    server.machine.call(os.rename, server.path("new"), server.path(FILE.name))
    assert mount.read_all(new) == new.size
    assert resident(mount)["files"] == 2
    mount.machine.call(caches.check_and_unmap, old, FILE)
    wait_for(mount, files=1, evictions=1)


@tcp_only
def test_the_least_recently_opened_file_makes_room(cluster):
    first, second, third = publish_unrelated(cluster, 3)
    mount = mount_resident(cluster, cluster.serve(), resident=ROOM_FOR_TWO)
    for file in first, second, first, third, first:
        assert mount.read_all(file) == file.size
        assert resident(mount)["used"] <= resident(mount)["limit"]
    assert (resident(mount)["landed"], resident(mount)["evictions"]) == (3, 1)
    assert mount.stats()["bytes"]["copied"] == 0


@tcp_only
def test_mapped_files_keep_their_room_and_others_are_read_as_usual(cluster):
    first, second, third = publish_unrelated(cluster, 3)
    mount = mount_resident(cluster, cluster.serve(), resident=ROOM_FOR_TWO)
    addresses = [map_and_close(mount, file) for file in (first, second)]
    assert mount.read_all(third) == third.size
    assert (resident(mount)["evictions"], resident(mount)["fallbacks"]) == (0, 1)
    assert_fell_back(cluster, mount, "open, mapped or awaited")

    mount.machine.call(caches.check_and_unmap, addresses[1], second)
    assert mount.read_all(third) == third.size
    assert (resident(mount)["evictions"], resident(mount)["opens"]) == (1, 3)
    mount.machine.call(caches.check_and_unmap, addresses[0], first)


@tcp_only
def test_a_file_beyond_the_budget_evicts_nothing(cluster, server):
    (small,) = publish_unrelated(cluster, 1)
    mount = mount_resident(cluster, server, resident=ROOM_FOR_TWO)
    assert (mount.read_all(small), mount.read_all(FILE)) == (small.size, FILE.size)
    assert resident(mount)["files"] == 1
    assert_fell_back(cluster, mount, "the whole budget is 14 MiB")


@tcp_only
def test_idle_files_go_and_mapped_ones_stay(cluster):
    mapped, idle = publish_unrelated(cluster, 2)
    mount = mount_resident(cluster, cluster.serve(), resident_idle="500ms")
    address = map_and_close(mount, mapped)
    mount.read_all(idle)
    wait_for(mount, evictions=1)
    assert mount.read_all(mapped) == mapped.size
    assert resident(mount)["landed"] == 2
    mount.machine.call(caches.check_and_unmap, address, mapped)
    wait_for(mount, files=0, used=0)


@tcp_only
def test_unused_files_go_when_the_machine_is_short_of_memory(cluster):
    mapped, unused = publish_unrelated(cluster, 2)
    machine, meminfo = cluster.site.client, cluster.path(cluster.site.client, "meminfo")
    machine.call(content.write_text, meminfo, "MemAvailable: 999999999 kB\n")
    prefix = admin.after(f"mount --bind {meminfo} /proc/meminfo")
    point = cluster.directory(machine, "shared")
    machine.run("mount", "--bind", "--make-shared", point, point)
    prefix.insert(2, "--propagation=unchanged")
    point = cluster.directory(machine, "shared/point")
    mount = mount_resident(cluster, cluster.serve(), prefix=prefix, point=point)
    address = map_and_close(mount, mapped)
    mount.read_all(unused)

    machine.call(content.write_text, meminfo, "MemAvailable: 1000 kB\n")
    wait_for(mount, files=1, evictions=1)
    assert mount.read_all(unused) == unused.size
    assert_fell_back(cluster, mount, "can spare")
    machine.call(caches.check_and_unmap, address, mapped)


@tcp_only
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prefix": WITHOUT_HUGE_PAGES}, "huge pages are turned off"),
        ({"passthrough": "off"}, "passthrough=off"),
        ({"prefix": ["setpriv", "--bounding-set=-sys_admin"]}, "CAP_SYS_ADMIN"),
    ],
    ids=["huge-pages", "passthrough", "privilege"],
)
def test_without_what_it_needs_files_are_read_as_usual(cluster, server, arguments, cause):
    handover = cluster.path(cluster.site.client, "handover")
    point = cluster.start_mount(server, role="supervisor", handover=handover).point
    options = {"role": "worker", "handover": handover, "point": point, "resident": "128M"}
    mount = cluster.mount(server, **options, **arguments)
    assert mount.read_all(FILE) == FILE.size
    assert resident(mount)["enabled"] is False
    assert cause in resident(mount)["reason"]
    assert cause in mount.process.log()
    assert "Resident   off, because" in cluster.control(mount, "status")[1]
    admin.examine(cluster, mount).expect("warning", "resident", cause)


@tcp_only
def test_an_outage_neither_holds_up_an_open_nor_costs_a_resident_file(cluster):
    kept, absent = publish_unrelated(cluster, 2)
    server = cluster.serve()
    mount = mount_resident(cluster, server, resident="7M")
    mount.read_all(kept)
    mount.machine.call(os.stat, mount.path(absent.name))
    server.process.kill()
    wait_until("it is missed", lambda: mount.stats()["servers"][0]["last_error"])
    opened = mount.open(absent)
    assert "no server could be reached" in resident(mount)["last_fallback"]
    assert mount.read_all(kept) == kept.size
    cluster.restart(server)
    assert opened.read_all() == absent.size


@tcp_only
def test_an_open_whose_landing_stalls_becomes_an_ordinary_one(cluster, server):
    mount = mount_resident(cluster, server, max_rate="4M", timeout="6s")
    opening = start_opening(mount, FILE)
    wait_until("it has begun", lambda: fetched(mount))
    server.process.freeze()
    # One process opens and reads, so that the read follows its open at once.
    reader = cluster.spawn(
        mount.machine, "dd", f"if={mount.path(FILE.name)}", "bs=1M", "skip=10", "of=/dev/null"
    )
    descriptor = finish(opening)
    assert (reader.wait(), "Input/output error" in reader.log()) == (1, True)
    assert "(the 'timeout' option, counted from its open)" in mount.process.log()
    server.process.thaw()
    mount.wait_until_healthy()
    assert mount.machine.call(reading.read_ranges, descriptor, FILE, [(19 * MIB, MIB)]) == MIB
    assert resident(mount)["fallbacks"] == 1
    wait_for(mount, used=0)


@tcp_only
def test_warm_lands_a_directory_or_refuses_it(cluster, server):
    files = [cluster.publish(File(f"model/{seed}", SHARD_SIZE, seed)) for seed in range(2)]
    cluster.publish(File("model/config.json", 100))
    mount = mount_resident(cluster, server, resident=ROOM_FOR_TWO)
    status, output = cluster.control(mount, "warm", "--resident", mount.point)
    assert (status, "the whole budget is 14 MiB" in output, fetched(mount)) == (1, True, 0)

    check = ["warm", "--resident", "--check", mount.path("model")]
    status, output = cluster.control(mount, *check)
    assert (status, "resident: 0 of 2 files" in output, fetched(mount)) == (1, True, 0)
    status, output = cluster.control(mount, "warm", "--resident", mount.path("model"))
    assert (status, output) == (0, "landed 2 files, 12 MiB; left out 1 file below resident_min\n")
    status, output = cluster.control(mount, *check)
    assert (status, "resident: 2 of 2 files, 12 MiB of 12 MiB" in output) == (0, True)
    assert [mount.read_all(file) for file in files] == [SHARD_SIZE] * 2
    assert (resident(mount)["waits"], fetched(mount)) == (0, 2 * SHARD_SIZE)

    address = map_and_close(mount, files[0])
    cluster.publish(File("large", 10 * MIB))
    status, output = cluster.control(mount, "warm", "--resident", mount.path("large"))
    assert (status, "cannot warm large" in output) == (1, True)
    mount.machine.call(caches.check_and_unmap, address, files[0])
    assert cluster.control(mount, "warm", "--resident", "--pin", mount.point)[0] == 2


@tcp_only
def test_warm_says_that_a_mount_has_no_resident_files(cluster, server):
    mount = cluster.mount(server)
    status, output = cluster.control(mount, "warm", "--resident", mount.point)
    assert (status, "mount it with resident=SIZE" in output) == (1, True)
    assert (resident(mount)["enabled"], resident(mount)["limit"]) == (False, 0)


@tcp_only
def test_a_landing_shows_in_status_top_the_metrics_and_the_doctor(cluster, server):
    mount = mount_resident(cluster, server, max_rate="8M", metrics="127.0.0.1:9470")
    opening = start_opening(mount, FILE)
    wait_until("it shows", lambda: "1 landing" in cluster.control(mount, "status")[1])
    finish(opening)
    line = "Resident   20.01 MiB of 128 MiB, 1 file, 20.01 MiB in use\n"
    top = ["top", "--count=1", "--interval=100ms"]
    assert line in cluster.control(mount, "status")[1]
    assert line in cluster.control(mount, *top)[1]
    assert json.loads(cluster.control(mount, "--json", *top)[1])["resident"]["files"] == 1
    samples = admin.scrape(mount.machine, "127.0.0.1:9470")
    assert samples["rdmafs_mount_resident_opens_total"] == 1
    assert samples["rdmafs_mount_resident_in_use_bytes"] >= FILE.size

    admin.wait_until_quiet(mount)
    report = admin.examine(cluster, mount)
    report.expect("ok", "resident", "20.01 MiB of 128 MiB")
    (load,) = report.loads
    assert (load["verdict"], load["path"]) == ("max_rate", FILE.name)
    assert load["bytes"] == load["resident_bytes"] == FILE.size
    assert sum(load["time_us"].values()) == pytest.approx(load["duration_us"], abs=100)


@tcp_only
def test_a_landing_without_a_source_holds_up_no_other(cluster):
    stuck = cluster.publish(File("stuck", 400 * MIB), "first")
    cluster.publish(FILE, "second")
    servers = [cluster.serve(root) for root in ("first", "second")]
    mount = mount_resident(cluster, *servers, resident="512M", max_rate="64M")
    reader = cluster.spawn(mount.machine, "cat", mount.path(stuck.name))
    wait_until("it has begun", lambda: fetched(mount))
    servers[0].process.kill()
    assert mount.read_all(FILE) == FILE.size
    assert (resident(mount)["opens"], resident(mount)["fallbacks"]) == (1, 0)
    reader.kill()


@tcp_only
def test_an_open_that_the_mount_cannot_see_can_be_killed(cluster, server):
    handover = cluster.path(cluster.site.client, "handover")
    point = cluster.start_mount(server, role="supervisor", handover=handover).point
    prefix = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    options = {"role": "worker", "handover": handover, "point": point, "prefix": prefix}
    mount = mount_resident(cluster, server, max_rate="1M", **options)
    reader = cluster.spawn(mount.machine, "cat", mount.path(FILE.name))
    wait_until("it has begun", lambda: fetched(mount))
    reader.signal(signal.SIGKILL)
    assert reader.wait() == -signal.SIGKILL
    wait_for(mount, used=0, landed=0)
    mount.process.kill()


@tcp_only
def test_a_file_that_grows_while_it_lands_is_opened_as_it_is_now(cluster):
    file = cluster.publish(File("growing", 64 * MIB))
    mount = mount_resident(cluster, cluster.serve(), max_rate="8M")
    opening = start_opening(mount, file)
    wait_until("it has begun", lambda: fetched(mount))
    cluster.site.server.call(os.truncate, f"{cluster.root()}/{file.name}", file.size + MIB)
    descriptor = finish(opening)
    assert mount.machine.call(os.pread, descriptor, 4, file.size) == bytes(4)
    assert resident(mount)["landed"] == 0
    assert "changed" in resident(mount)["last_fallback"]


@tcp_only
def test_opens_that_overlap_an_ordinary_one_are_counted(cluster, server):
    mount = mount_resident(cluster, server, resident_min="1G")
    ordinary = mount.open(FILE)
    mount = mount_resident(cluster, server, point=mount.point, takeover=True)
    assert mount.read_all(FILE) == FILE.size
    assert_fell_back(cluster, mount, "open already")
    ordinary.close()
    assert (mount.read_all(FILE), resident(mount)["opens"]) == (FILE.size, 1)
