"""hold-mount, as the containers of node pods run it."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from rig.cluster import build_directory
from rig.mounts import Mount
from rig.remote import content
from rig.remote.content import KIB, File
from rig.restarts import worker_of
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("weights.bin", 300 * KIB)
APART, TOGETHER = ("worker", "supervisor"), ("both",)
SCRIPT = Path(__file__).resolve().parents[3] / "packaging/scripts/hold-mount"


class Node:
    def __init__(self, cluster):
        self.cluster, self.machine = cluster, cluster.site.client
        cluster.publish(FILE)
        self.server = cluster.serve()
        self.point = cluster.directory(self.machine, "point")
        self.handover = cluster.path(self.machine, "handover")
        self.script = cluster.path(self.machine, "hold-mount")
        text = SCRIPT.read_text().replace("@BINDIR@", str(build_directory() / "bin"))
        # Only the script's own pauses are shortened.
        self.machine.call(content.write_text, self.script, text.replace("pause 1", "pause 0.2"))

    def control(self, pod):
        return self.cluster.path(self.machine, f"{pod}.sock")

    def container(self, pod, role, linger=0):
        command = ["env", f"RDMAFS_LINGER={linger}", f"RDMAFS_LINGER_IN_USE={linger}"]
        command += ["sh", self.script, f"{self.server.endpoint}:/models", self.point]
        command += ["-o", f"transport=tcp,memory=8M,control={self.control(pod)}"]
        command += ["-o", f"role={role},handover={self.handover}"]
        # Without a worker, the mount then fails requests as early as it can.
        command += ["-o", "timeout=5s"] if pod == "impatient" else []
        return self.cluster.spawn(self.machine, *command)

    def pod(self, name, roles=APART, linger=0):
        containers = [self.container(name, role, linger) for role in roles]
        mount = Mount(containers[0], self.control(name), self.point)
        mount.wait_until_mounted()
        return Pod(containers, mount)


class Pod:
    def __init__(self, containers, mount):
        self.containers, self.mount = containers, mount

    def wait_until_idle(self):
        wait_until("it idles", lambda: all("idling" in each.log() for each in self.containers))

    def terminate(self):
        for container in self.containers:
            container.signal(signal.SIGTERM)

    def wait(self):
        assert [container.wait() for container in self.containers] == [0] * len(self.containers)

    def delete(self):
        self.terminate()
        self.wait()


@pytest.fixture
def node(cluster):
    return Node(cluster)


@pytest.mark.parametrize(
    ("before", "after"), [(TOGETHER, APART), (APART, TOGETHER)], ids=["up", "down"]
)
def test_a_rollout_keeps_open_files_and_ends_the_old_pod_well(node, before, after):
    old = node.pod("old", before)
    opened = old.mount.open(FILE, direct=True)
    new = node.pod("new", after)
    old.wait_until_idle()
    assert node.machine.call(os.path.exists, f"{old.mount.control}.idle")
    pid = worker_of(new.mount)
    old.delete()
    assert (opened.read_all(), worker_of(new.mount)) == (FILE.size, pid)
    opened.close()
    new.delete()
    assert not new.mount.is_mounted()


def test_a_rollout_that_is_undone_gives_the_mount_back(node):
    old = node.pod("old")
    opened = old.mount.open(FILE, direct=True)
    new = node.pod("new", linger=600)
    old.wait_until_idle()
    new.delete()
    worker_of(old.mount)
    assert opened.read_all() == FILE.size
    opened.close()
    old.delete()


def test_a_supervisor_leaves_the_mount_to_a_worker_of_earlier_manifests(node):
    """Such a worker's socket is in its own pod, and that pod never takes the mount back."""
    old = node.pod("old", TOGETHER)
    opened = old.mount.open(FILE, direct=True)
    pid = worker_of(old.mount)
    node.machine.call(os.unlink, old.mount.control)
    new = node.container("new", "supervisor")
    wait_until("it takes over", lambda: "has taken over" in old.containers[0].log())
    new.signal(signal.SIGTERM)
    assert (new.wait(), old.mount.is_mounted(), opened.read_all()) == (0, True, FILE.size)
    opened.close()
    # Its first supervisor would wait 10 s for it.
    node.machine.call(os.kill, pid, signal.SIGKILL)


def test_a_supervisor_without_a_worker_leaves_no_mount(node):
    pod = node.pod("impatient")
    worker, supervisor = pod.containers
    pid = worker_of(pod.mount)
    worker.kill()
    with contextlib.suppress(ProcessLookupError):
        node.machine.call(os.kill, pid, signal.SIGKILL)
    supervisor.signal(signal.SIGTERM)
    assert (supervisor.wait(), pod.mount.is_mounted()) == (0, False)


def test_a_deleted_pod_serves_until_its_successor_comes_even_in_an_outage(node):
    old = node.pod("old", linger=600)
    opened = old.mount.open(FILE, direct=True)
    node.server.process.kill()
    old.terminate()
    killed = worker_of(old.mount)
    node.machine.call(os.kill, killed, signal.SIGKILL)
    worker_of(old.mount, other_than=killed)
    new = node.pod("new")
    old.wait()
    node.cluster.restart(node.server)
    assert opened.read_all() == FILE.size
    opened.close()
    new.delete()


def test_a_worker_that_was_told_to_end_is_replaced(node):
    pod = node.pod("only")
    ended = worker_of(pod.mount)
    node.machine.call(os.kill, ended, signal.SIGTERM)
    worker_of(pod.mount, other_than=ended)
    pod.delete()


def test_of_two_supervisors_without_a_mount_the_first_idles(node):
    first = node.container("first", "supervisor")
    wait_until("it listens", lambda: node.machine.call(os.path.exists, node.handover))
    second = node.pod("second")
    wait_until("the first idles", lambda: "idling" in first.log())
    first.signal(signal.SIGTERM)
    assert (first.wait(), second.mount.read_all(FILE)) == (0, FILE.size)
    second.delete()


def test_a_pod_mounts_before_any_server_answers(node):
    node.server.process.kill()
    pod = node.pod("only")
    found = node.machine.start(os.path.getsize, pod.mount.path(FILE.name))
    node.cluster.restart(node.server)
    assert found.result(30) == FILE.size
    pod.delete()
