"""A further node in a guest, with Linux 6.12, Soft-RoCE and cgroups of its own."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from deployment.hosts import ROOT, Host, guest_with_agent, run_on
from lab import image
from rig.remote import content
from rig.remote.content import File

from . import images, machines
from .cluster import GUEST_NUMBER, Cluster, rdmafs_archive
from .control_plane import PATIENCE_SECONDS, Json
from .nodes import Node

CLONE_NEWNET = 0x40000000
CARD = [
    *["-netdev", "tap,id=cluster,ifname=guest,script=no,downscript=no"],
    *["-device", "virtio-net-pci,netdev=cluster,romfile="],
]


class GuestNode(Node):
    """The kernel is the guest's own, so nothing is kept from runc or from the kubelet."""

    def __init__(self, host: Host, exchange: Path) -> None:
        super().__init__(host, GUEST_NUMBER)
        self._exchange = exchange

    def confine(self) -> tuple[str, Json]:
        return "", {}

    def place_file(self, directory: str, file: File) -> None:
        content.write(str(self._exchange), file)
        self.host.sh(f"install -D /lab/exchange/{file.name} {directory}/{file.name}")

    def load(self, archive: bytes) -> None:
        (self._exchange / "images").write_bytes(archive)
        self.wait_for_runtime()
        self.host.sh("ctr --namespace=k8s.io images import /lab/exchange/images")


def _enter_network(path: str) -> None:
    with open(path) as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def _in_network_of(host: Host) -> Iterator[None]:
    """Moves this thread, and so the processes that it starts."""
    with open("/proc/thread-self/ns/net") as ours:
        _enter_network(f"/proc/{host.pid}/ns/net")
        try:
            yield
        finally:
            _enter_network(f"/proc/self/fd/{ours.fileno()}")


@contextmanager
def joined(cluster: Cluster) -> Iterator[Node]:
    """The node runs device_plugin.py."""
    image.prepare(image.PASSTHROUGH_KERNEL)  # This may download, which the cluster cannot.
    with ExitStack() as stack:
        with _in_network_of(cluster.control):
            booting = guest_with_agent(image.PASSTHROUGH_KERNEL, GUEST_NUMBER, CARD)
            booted, machine = stack.enter_context(booting)
        host = Host(machine.start(os.getpid).result(PATIENCE_SECONDS), partial(run_on, machine))
        cluster.control.sh("ip link set guest master switch up")
        host.sh(f"""
            modprobe --all bridge veth
            ip link set eth0 mtu 1500
            mount --mkdir --bind {ROOT} /source
            mount --mkdir --bind {machines.INSTALLED} {machines.TOOLS}
            mount -t cgroup2 cgroup2 /sys/fs/cgroup
            for folder in /run /mnt /srv; do mount -t tmpfs -o mode=755 tmpfs $folder; done
            mount --make-rshared /
        """)
        stack.callback(lambda: print(booted.console(), machines.logs(host)))
        node = GuestNode(host, booted.directory)
        node.start_runtime(cluster.control)
        node.load(images.archive(images.pause(), images.reader()))
        node.load(rdmafs_archive(cluster.control))
        node.start_kubelet()
        cluster.wait_for(node)
        plugin = "/usr/bin/python3 /source/tests/kubelab/device_plugin.py"
        machines.start(host, "device-plugin", plugin)
        yield node
