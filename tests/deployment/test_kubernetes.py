"""The manifests, applied by the commands in docs/kubernetes.md. The cases share one cluster."""

import json
import os
import secrets
import signal
import subprocess
from contextlib import contextmanager

import pytest

from deployment.control_plane import ControlPlane, in_network_of
from deployment.hosts import child_of, commands_in, throwaway_host
from deployment.kubelet import Kubelet
from rig.waiting import wait_until

MODEL = "/mnt/rdmafs/models/llama/model.safetensors"
STORED = "/srv/models/llama/model.safetensors"
SECONDS = 180
# Holds files open. For each number that it is sent, it hashes that file without the page cache.
READER = """
import hashlib, mmap, os, sys
files = [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in sys.argv[1:]]
buffer = mmap.mmap(-1, 16 << 20)
for line in sys.stdin:
    length = os.preadv(files[int(line)], [buffer], 0)
    print(hashlib.sha256(buffer[:length]).hexdigest(), flush=True)
"""


class Cluster:
    def __init__(self, node, kubelet):
        self.node, self.kubelet = node, kubelet

    def follow(self, heading):
        for block in commands_in("kubernetes.md", heading):
            self.node.sh(f"cd /tmp/rdmafs\n{block}")

    def only_pod(self, prefix, other_than=None):
        def settled():
            pods = self.kubelet.living(prefix)
            return len(pods) == 1 and pods[0].ready and pods[0] is not other_than and pods[0]

        return wait_until(f"one {prefix} pod is left, and ready", settled, SECONDS)

    def stats(self):
        container = self.only_pod("rdmafs-node").containers[-1]
        result = container.attempt("rdmafsctl -m /mnt/rdmafs/models --json stats")
        return json.loads(result.stdout or "{}")

    @contextmanager
    def reader(self):
        """Gives a function that has the vLLM pod read the model again, by one descriptor.

        Another file is opened with it and read only at the end, so that no cache can have it.
        """
        container = self.only_pod("vllm").containers[-1]
        unread = secrets.token_hex()
        self.node.sh(f"head -c 3M /dev/urandom >/srv/models/{unread}")
        hashes = self.node.sh(f"sha256sum {STORED} /srv/models/{unread}").split()[::2]
        paths = [MODEL, f"/mnt/rdmafs/models/{unread}"]
        command = container.command("/usr/bin/python3", "-c", READER, *paths)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

            def read(index=0):
                print(index, file=process.stdin, flush=True)
                assert process.stdout.readline().strip() == hashes[index]

            read()
            yield read
            read(1)

    def read_while_replacing(self, prefix, replace):
        old = self.only_pod(prefix)
        starts = len(old.containers)
        with self.reader() as read:
            replace()
            wait_until("the old pod is gone", lambda: read() or not old.is_alive(), SECONDS)
            new = self.only_pod(prefix, other_than=old)
        assert (len(old.containers), len(new.containers)) == (starts, 1), (
            "a container was restarted"
        )
        assert self.node.sh("findmnt -n -t fuse.rdmafs -o TARGET") == "/mnt/rdmafs/models"


@pytest.fixture(scope="module")
def cluster(built):
    with throwaway_host() as node, in_network_of(node):
        node.sh(f"""
            make -C /source/{built} install PREFIX=/usr
            /source/tools/demo/sample-model /srv/models/llama 8
            chown 4321 {STORED} && chmod 600 {STORED}
            cp -r /usr/share/rdmafs/kubernetes /tmp/rdmafs
        """)
        kubelet = Kubelet(node, ControlPlane(node))
        kubelet.start()
        try:
            yield Cluster(node, kubelet)
        finally:
            print(kubelet.logs())
            kubelet.stop()


def test_pod_that_starts_first_waits_for_the_mount(cluster):
    cluster.node.sh("kubectl label node node1 rdmafs/mount=true")
    cluster.follow("A pod that reads models")
    wait_until("it waits", lambda: "waiting for /mnt/rdmafs" in cluster.kubelet.logs(), SECONDS)
    cluster.follow("Deploying")
    container = cluster.only_pod("vllm").containers[-1]
    assert container.attempt(f"id -u; head -c 1 {MODEL} >/dev/null").stdout == "1000\n"
    assert "Read-only" in container.attempt("touch /mnt/rdmafs/x").stderr


def test_init_container_has_filled_the_hosts_cache(cluster):
    size = cluster.node.path(STORED).stat().st_size
    wait_until("it is cached", lambda: cluster.stats()["cache"]["stored"] >= size)
    assert cluster.node.path("/var/cache/rdmafs/rdmafs-cache").is_dir()


def test_server_has_its_device_and_its_leases(cluster):
    (container,) = cluster.only_pod("rdmafs-server").manifest["spec"]["containers"]
    assert container["resources"]["limits"] == {"rdma/hca_shared_devices_a": "1"}
    with cluster.reader():
        assert f":{cluster.node.path(STORED).stat().st_ino} " in cluster.node.sh(
            "grep LEASE /proc/locks"
        )


@pytest.mark.parametrize("directory", [".", "base", "vllm"])
def test_api_server_accepts_every_field(cluster, directory):
    options = "--server-side --force-conflicts --dry-run=server --validate=strict"
    path = f"/usr/share/rdmafs/kubernetes/{directory}"
    cluster.node.sh(f"kubectl --warnings-as-errors apply {options} -k {path}")


def test_rolling_update_keeps_open_files(cluster):
    cluster.read_while_replacing("rdmafs-node", lambda: cluster.follow("Updating"))


def test_deleting_the_pod_keeps_open_files(cluster):
    command = f"kubectl -n rdmafs delete --wait=false pod {cluster.only_pod('rdmafs-node').name}"
    cluster.read_while_replacing("rdmafs-node", lambda: cluster.node.sh(command))


def test_restart_of_the_server_keeps_open_files(cluster):
    command = "kubectl -n rdmafs rollout restart daemonset/rdmafs-server"
    cluster.read_while_replacing("rdmafs-server", lambda: cluster.node.sh(command))


def test_death_of_the_supervisor_keeps_open_files(cluster):
    pod = cluster.only_pod("rdmafs-node")
    container = pod.containers[-1]
    supervisor = child_of(container.pid)
    with cluster.reader():
        upgrades = cluster.stats()["upgrades"]
        os.kill(supervisor, signal.SIGKILL)
        wait_until("another has taken over", lambda: cluster.stats().get("upgrades", 0) > upgrades)
    assert pod.containers[-1] is container


def test_running_pod_sees_the_mount_that_follows_a_crash(cluster):
    pod, reader = cluster.only_pod("rdmafs-node"), cluster.only_pod("vllm").containers[-1]
    crashed = pod.containers[-1]
    crashed.kill()
    wait_until("it is restarted", lambda: pod.containers[-1] is not crashed and pod.ready, SECONDS)
    expected = cluster.node.sh(f"sha256sum <{STORED}")
    assert reader.attempt(f"sha256sum <{MODEL}").stdout.strip() == expected


def test_removal_unmounts(cluster):
    container = cluster.only_pod("rdmafs-node").containers[-1]
    cluster.follow("Removing")
    wait_until("the pods are gone", lambda: not cluster.kubelet.living(""), SECONDS)
    assert container.status() == 0, "it did not end within its grace period"
    assert cluster.node.attempt("grep fuse.rdmafs /proc/self/mountinfo").stdout == ""
