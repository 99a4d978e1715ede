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
from rig.restarts import kill_worker, worker_of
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
        self.mount = cluster.mount(server, prefix=[*prefix, "FUSE_URING_ENABLE=1"])
        self.opened, self.worker = self.mount.open(FILE, direct=True), worker_of(self.mount)

    def arm(self, fault):
        self.mount.machine.call(content.write_text, f"{self.directory}/{fault}", "")


def start_async_reader(cluster, mount, *how):
    program = cluster.path(mount.machine, "async_reader")
    if not mount.machine.call(os.path.exists, program):
        c_program(cluster, "async_reader", Path(__file__).with_name("async_reader.c").read_text())
    reader = cluster.spawn(mount.machine, program, mount.path(FILE.name), *how)
    wait_until("it opens", lambda: reader.log() or reader.status() is not None)
    if reader.status() == IO_URING_IS_OFF:
        pytest.skip("this machine refuses io_uring")
    return reader


def submit(*readers):
    def submitted(reader):
        return "submitted" in reader.log() or reader.machine.call(processes.awaits_fuse, reader.pid)

    for reader in readers:
        reader.signal(signal.SIGUSR1)
    wait_until("they submit", lambda: all(map(submitted, readers)))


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


def test_log_that_nobody_reads_holds_up_no_reader(cluster, server):
    client, pipe = cluster.site.client, cluster.path(cluster.site.client, "log")
    client.run("mkfifo", pipe)
    mount = cluster.mount(server, prefix=["sh", "-c", f'exec "$0" "$@" 2<>{pipe}'])
    opened = mount.open(FILE, direct=True)
    status, _ = cluster.run(client, "dd", "if=/dev/zero", f"of={pipe}", "oflag=nonblock")
    assert status, "it ends when the pipe is full"
    kill_worker(mount)
    server.process.kill()
    cluster.restart(server)
    assert opened.read_all() == FILE.size
    assert mount.stats()["stuck_workers"] == 0
    reader = cluster.spawn(client, "cat", pipe)
    wait_until("the log goes on", lambda: "the worker has ended" in reader.log())
    reader.kill()


def test_process_that_another_disk_holds_fails_nobodys_read(cluster, server):
    """The mount does not know whose read it has, since the thread that submitted it has ended."""
    client, mount = cluster.site.client, cluster.mount(server, timeout="5m")
    places = (cluster.directory(client, name) for name in ("disk", "platter"))
    disk = DelayedDisk(cluster, client, *places)
    patient = start_async_reader(cluster, mount, "thread")
    disk.hang()
    script = f"exec 3<{mount.path(FILE.name)}; echo open; test -e {disk.point}/file"
    held = cluster.spawn(client, "sh", "-c", script)
    wait_until("it hangs", lambda: held.log() and client.call(processes.awaits_fuse, held.pid))
    server.process.freeze()
    submit(patient)
    client.call(os.kill, held.pid, signal.SIGKILL)
    time.sleep(1.1)  # two searches for processes that are held in their exit
    assert held.status() is None
    disk.mend()
    server.process.thaw()
    assert (patient.wait(), held.wait()) == (0, -signal.SIGKILL)


def test_proc_of_another_pid_namespace_is_not_believed(cluster, server):
    """There, the caller's number is that of a process that has ended."""
    client = cluster.site.client
    mount = cluster.mount(server, prefix=["unshare", "--pid", "--kill-child"])
    zombie = cluster.spawn(client, "true")
    server.process.freeze()
    script = f"echo {zombie.pid - 1} >/proc/sys/kernel/ns_last_pid && stat {mount.path(FILE.name)}"
    namespace = f"--pid=/proc/{mount.process.pid}/ns/pid_for_children"
    caller = cluster.spawn(client, "nsenter", namespace, "sh", "-c", f"{script}; exit $?")
    time.sleep(0.4)  # the caller is looked up after 0.1 s
    server.process.thaw()
    assert caller.wait() == 0, caller.log()
    client.run("umount", "--lazy", mount.point)
    assert mount.process.wait() == 0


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
    options = {"handover": cluster.path(cluster.site.client, "handover"), "timeout": "5m"}
    point = cluster.start_mount(server, role="supervisor", **options).point
    mount = cluster.mount(server, role="worker", point=point, **options)

    def start(*how):
        return start_async_reader(cluster, mount, *how)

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
