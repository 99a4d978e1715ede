"""Resident files on real verbs, and what only a kernel of our own can show."""

from pathlib import Path

import pytest

from rig import admin
from rig.machine import finish
from rig.rails import device_removed
from rig.remote import content, reading
from rig.remote.content import MIB, File
from rig.resident import fetched, mount_resident, resident, wait_for
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only
passthrough = pytest.mark.passthrough

FILE = File("weights.bin", 20 * MIB + 4321)
PATH_MTU = 4096


@pytest.fixture
def server(cluster):
    cluster.publish(FILE)
    return cluster.serve(addresses=[server_address(0), server_address(1)])


def read_text(machine, path):
    return machine.call(Path(path).read_text)


def rdma_packets(machine):
    paths = [f"/sys/class/infiniband/rxe{rail}/ports/1/hw_counters/rcvd_pkts" for rail in (0, 1)]
    return sum(int(read_text(machine, path)) for path in paths)


def tcp_segments(machine):
    lines = read_text(machine, "/proc/net/snmp").splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index("InSegs")])


def registrations(cluster):
    return cluster.run(cluster.site.client, "rdma", "resource", "show", "mr")[1].splitlines()


def start_opening(mount):
    return mount.machine.start(reading.open_file, mount.path(FILE.name), False)


@passthrough
def test_the_kernel_counts_the_file_in_rdma_packets(cluster, server):
    mount = mount_resident(cluster, server)
    packets, segments = rdma_packets(mount.machine), tcp_segments(mount.machine)
    assert mount.read_all(FILE) == FILE.size
    assert rdma_packets(mount.machine) - packets >= FILE.size // PATH_MTU
    assert tcp_segments(mount.machine) - segments < FILE.size // 65536
    stats = mount.stats()
    assert (stats["bytes"]["direct"], stats["bytes"]["copied"]) == (FILE.size, 0)
    assert (stats["latency"]["read"]["count"], stats["memory"]["used"]) == (0, 0)


@passthrough
def test_segments_are_registered_away_from_the_loop_and_a_device_can_go(cluster, server):
    mount = mount_resident(cluster, server, max_rate="3M")
    opening = start_opening(mount)
    wait_until("it has begun", lambda: fetched(mount))
    segments = [line for line in registrations(cluster) if f"mrlen {16 * MIB} " in line]
    assert len(segments) == 2
    assert all("comm verbs-register" in line for line in segments), segments
    with device_removed(cluster.site, 1):
        finish(opening)
    assert mount.read_all(FILE) == FILE.size
    assert resident(mount)["files"] == 1
    assert not [line for line in registrations(cluster) if f"mrlen {16 * MIB} " in line]


@passthrough
def test_a_low_limit_on_locked_memory_is_explained(cluster, server):
    prefix = ["prlimit", f"--memlock={12 * MIB}", "setpriv", "--bounding-set=-ipc_lock"]
    mount = mount_resident(cluster, server, prefix=prefix, devices="rxe0")
    assert mount.open(FILE).read(0, MIB) == MIB
    assert "RLIMIT_MEMLOCK" in resident(mount)["last_fallback"]


@passthrough
def test_a_cgroups_limit_is_kept_and_relieved(cluster, server):
    machine, group = cluster.site.client, "/sys/fs/cgroup/mount"
    machine.run("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup")
    machine.call(content.write_text, "/sys/fs/cgroup/cgroup.subtree_control", "+memory")
    machine.run("mkdir", group)
    prefix = ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    mount = mount_resident(cluster, server, prefix=prefix)
    mount.open(FILE).close()

    statistics = dict(map(str.split, read_text(machine, f"{group}/memory.stat").splitlines()))
    reclaimable = sum(int(statistics[name]) for name in ("active_file", "inactive_file"))
    held = int(read_text(machine, f"{group}/memory.current")) - reclaimable
    machine.call(content.write_text, f"{group}/memory.high", str(held - 4 * MIB))
    wait_for(mount, evictions=1, used=0)
    assert mount.open(FILE).read(0, MIB) == MIB
    assert "cgroup" in resident(mount)["last_fallback"]


@passthrough
def test_a_landing_that_gets_no_huge_pages_is_given_up(cluster, server):
    mount = mount_resident(cluster, server)
    policy = "/sys/kernel/mm/transparent_hugepage/shmem_enabled"
    mount.machine.call(content.write_text, policy, "deny")
    try:
        assert mount.open(FILE).read(0, MIB) == MIB
        assert "deny" in resident(cluster.mount(server, resident="64M"))["reason"]
    finally:
        mount.machine.call(content.write_text, policy, "never")
    assert "no free huge pages" in resident(mount)["last_fallback"]
    wait_for(mount, used=0)


def test_an_older_kernel_reads_as_usual_and_says_why(cluster, server):
    mount = cluster.mount(server, resident="64M")
    assert mount.open(FILE).read(0, MIB) == MIB
    assert "Linux 6.9" in resident(mount)["reason"]
    assert "Linux 6.9" in mount.process.log()
    admin.examine(cluster, mount).expect("warning", "resident", "Linux 6.9")
