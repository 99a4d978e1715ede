"""A whole cluster. All of it is in memory and in namespaces, and ends with this process."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deployment.hosts import Host, throwaway_host
from rig.waiting import Result, wait_until

from . import control_plane, images, machines
from .control_plane import PATIENCE_SECONDS, Json
from .nodes import Node, name_of

MOST_NODES = 3
GUEST_NUMBER = MOST_NODES + 1
NODE_PIDS = f"{machines.STATE}/nodes.json"


class Cluster:
    """kubectl and helm work on `control`, which has the checkout at /source."""

    def __init__(self, control: Host, nodes: list[Node]) -> None:
        self.control = control
        self.nodes = nodes

    def sh(self, script: str) -> str:
        return self.control.sh(f"cd /source\n{script}")

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """An empty object if there is no such thing."""
        reply: Json = json.loads(control_plane.request(self.control, method, path, body) or "{}")
        return reply

    def wait_until(self, what: str, probe: Callable[[], Result | None]) -> Result:
        return wait_until(what, probe, PATIENCE_SECONDS)

    def load(self, archive: bytes) -> None:
        with ThreadPoolExecutor() as pool:
            for loading in [pool.submit(node.load, archive) for node in self.nodes]:
                loading.result()

    def wait_for(self, node: Node) -> None:
        def takes_pods() -> bool:
            found = self.request("GET", f"/api/v1/nodes/{node.name}")
            return bool(found) and not found["spec"].get("taints")

        self.wait_until(f"{node.name} takes pods", takes_pods)


def rdmafs_archive(control: Host) -> bytes:
    """images.RDMAFS: the build under test, unless $RDMAFS_TEST_IMAGE names an archive."""
    if given := os.environ.get("RDMAFS_TEST_IMAGE"):
        return Path(given).read_bytes()
    return images.archive(images.rdmafs(control, images.RDMAFS, "/source", "/build"))


def _start(cluster: Cluster) -> None:
    control = cluster.control
    control_plane.start_api_server(control, [name_of(n + 1) for n in range(GUEST_NUMBER)])
    machines.write(control, {NODE_PIDS: json.dumps([node.host.pid for node in cluster.nodes])})
    for node in cluster.nodes:
        node.plug_into(control)
        node.start_runtime(control)
    cluster.load(images.archive(images.pause(), images.reader()))
    cluster.load(rdmafs_archive(control))
    control_plane.start_controllers(control)
    for node in cluster.nodes:
        node.start_kubelet()
    for node in cluster.nodes:
        cluster.wait_for(node)


@contextmanager
def running(count: int) -> Iterator[Cluster]:
    """The nodes have the images RDMAFS and READER."""
    assert count <= MOST_NODES
    with ExitStack() as stack:
        hosts = [stack.enter_context(throwaway_host(machines.shown())) for _ in range(count + 1)]
        cluster = _of_hosts(hosts[0], hosts[1:])
        try:
            _start(cluster)
        except Exception:
            print(*map(machines.logs, hosts))
            raise
        yield cluster


def join(pid: int) -> Cluster:
    """The cluster that another process runs. `pid` is that of its `control`."""
    control = Host(pid)
    return _of_hosts(control, [Host(n) for n in json.loads(control.path(NODE_PIDS).read_text())])


def _of_hosts(control: Host, hosts: list[Host]) -> Cluster:
    return Cluster(control, [Node(host, number) for number, host in enumerate(hosts, 1)])
