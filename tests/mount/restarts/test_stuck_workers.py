"""A worker that is stopped, stuck or cannot die is replaced, and a waiting reader can be killed."""

import os
import signal
import time
from pathlib import Path

import pytest

from rig.cluster import build_directory
from rig.disks import DelayedDisk
from rig.library import c_program
from rig.machine import finish
from rig.remote import content, processes
from rig.remote.content import KIB, MIB, File
from rig.restarts import worker_of
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("weights.bin", 2 * MIB)
IO_URING_IS_OFF = 77


@pytest.fixture
def server(cluster):
    cluster.publish(FILE)
    return cluster.serve()


class Faulty:
    """A mount under tests/preload/device_faults.c."""

    def __init__(self, cluster, server):
        self.directory = cluster.directory(cluster.site.client, "faults")
        library = build_directory() / "preload/device_faults.so"
        prefix = ["env", f"LD_PRELOAD={library}", f"DEVICE_FAULTS={self.directory}"]
        self.mount = cluster.mount(server, prefix=prefix)
        self.opened, self.worker = self.mount.open(FILE, direct=True), worker_of(self.mount)

    def arm(self, fault):
        self.mount.machine.call(content.write_text, f"{self.directory}/{fault}", "")


def test_stopped_worker_is_replaced_unless_its_supervisor_was_stopped_too(cluster, server):
    mount = cluster.mount(server)
    opened, first = mount.open(FILE, direct=True), worker_of(mount)
    mount.process.freeze()
    read = opened.start_reading([(0, MIB)])
    time.sleep(0.6)  # longer than a worker may be stopped
    mount.process.thaw()
    assert finish(read) == MIB
    assert worker_of(mount) == first

    mount.machine.call(os.kill, first, signal.SIGSTOP)
    assert opened.read_all() == FILE.size
    assert (mount.stats()["stuck_workers"], mount.stats()["restarts"]) == (1, 1)
    assert "it was stopped or frozen" in mount.process.log()
    assert "1 worker stopped or stuck" in cluster.control(mount, "status")[1]


def test_worker_with_a_stuck_replier_is_replaced(cluster, server):
    faulty = Faulty(cluster, server)
    faulty.arm("replier")
    assert faulty.opened.read(0, MIB) == MIB
    assert faulty.mount.stats()["stuck_workers"] == 1


def test_worker_that_cannot_die_is_left_behind(cluster, server):
    client, faulty = cluster.site.client, Faulty(cluster, server)
    places = (cluster.directory(client, name) for name in ("disk", "platter"))
    disk = DelayedDisk(cluster, client, *places)
    client.call(os.symlink, f"{disk.point}/file", f"{faulty.directory}/target")
    disk.hang()
    faulty.arm("loop")
    read = faulty.opened.start_reading([(0, 4 * KIB)])
    wait_until("its loop hangs", lambda: client.call(processes.awaits_fuse, faulty.worker))
    client.call(os.kill, faulty.worker, signal.SIGKILL)
    assert finish(read) == 4 * KIB
    second = worker_of(faulty.mount, other_than=faulty.worker)
    assert client.call(processes.thread_states, faulty.worker) == {"D"}
    assert faulty.mount.stats()["stuck_workers"] == 1

    assert "it was blocked" not in faulty.mount.process.log()

    disk.mend()
    wait_until("it is reaped", lambda: not client.call(os.path.exists, f"/proc/{faulty.worker}"))
    assert faulty.opened.read_all() == FILE.size
    assert worker_of(faulty.mount) == second


def test_odd_error_from_the_device_is_no_unmount(cluster, server):
    faulty = Faulty(cluster, server)
    faulty.arm("read")
    assert faulty.opened.read_all() == FILE.size
    assert worker_of(faulty.mount) == faulty.worker
    assert "cannot read /dev/fuse" in faulty.mount.process.log()


@pytest.mark.parametrize(
    ("holder", "ending", "waiting"),
    [
        ("worker", ["aio", "thread", "uring", "sqpoll"], "aio"),
        ("standby", ["aio", "uring"], "thread"),
    ],
    ids=["worker", "standby"],
)
def test_asynchronous_readers_can_end_while_they_wait(cluster, server, holder, ending, waiting):
    client, handover = cluster.site.client, cluster.path(cluster.site.client, "handover")
    source = Path(__file__).with_name("async_reader.c").read_text()
    program = c_program(cluster, "async_reader", source)
    options = {"handover": handover, "timeout": "5m"}
    point = cluster.start_mount(server, role="supervisor", **options).point
    mount = cluster.mount(server, role="worker", point=point, **options)

    def start(*how):
        reader = cluster.spawn(client, program, mount.path(FILE.name), *how)
        wait_until("it opens", lambda: reader.log() or reader.status() is not None)
        if reader.status() == IO_URING_IS_OFF:
            pytest.skip("this machine refuses io_uring")
        return reader

    def submit(*readers):
        def submitted(reader):
            return "submitted" in reader.log() or client.call(processes.awaits_fuse, reader.pid)

        for reader in readers:
            reader.signal(signal.SIGUSR1)
        wait_until("they submit", lambda: all(map(submitted, readers)))

    killed = [start(how) for how in ending]
    exiting = [start(how, "exit") for how in ending if how != "uring"]
    patient = start(waiting)
    (mount if holder == "standby" else server).process.kill()
    submit(patient, *killed, *exiting)
    for reader in killed:
        reader.signal(signal.SIGTERM)
    assert [reader.wait() for reader in killed] == [-signal.SIGTERM] * len(killed)
    assert [reader.wait() for reader in exiting] == [0] * len(exiting)

    if holder == "standby":
        cluster.mount(server, role="worker", point=point, **options)
    else:
        cluster.restart(server)
    assert patient.wait() == 0
