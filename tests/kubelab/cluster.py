"""A whole cluster. All of it is in memory and in namespaces, and ends with this process."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deployment.hosts import Host, throwaway_host
from rig.waiting import wait_until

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

    def load(self, archive: bytes) -> None:
        with ThreadPoolExecutor() as pool:
            for loading in [pool.submit(node.load, archive) for node in self.nodes]:
                loading.result()

    def wait_for(self, node: Node) -> None:
        def takes_pods() -> bool:
            found = self.request("GET", f"/api/v1/nodes/{node.name}")
            return bool(found) and not found["spec"].get("taints")

        wait_until(f"{node.name} takes pods", takes_pods, PATIENCE_SECONDS)

    def logs(self) -> str:
        """The ends of the logs of Kubernetes itself."""
        hosts = [self.control, *(node.host for node in self.nodes)]
        return "".join(host.attempt("tail -n 20 /var/log/*.log").stdout for host in hosts)


def _start(cluster: Cluster, image: Path | None) -> None:
    control = cluster.control
    control_plane.start_api_server(control, [name_of(n + 1) for n in range(GUEST_NUMBER)])
    machines.write(control, {NODE_PIDS: json.dumps([node.host.pid for node in cluster.nodes])})
    for node in cluster.nodes:
        node.plug_into(control)
        node.start_runtime(control)
    base = images.base_layers()
    if image:
        cluster.load(images.archive(images.pause(base)))
        cluster.load(image.read_bytes())
    else:
        built = images.rdmafs(control, base, images.RDMAFS, "/source", "/build")
        cluster.load(images.archive(images.pause(base), built))
    control_plane.start_controllers(control)
    for node in cluster.nodes:
        node.start_kubelet()
    for node in cluster.nodes:
        cluster.wait_for(node)


@contextmanager
def running(count: int) -> Iterator[Cluster]:
    """The nodes have images.RDMAFS: the build under test, or the archive in $RDMAFS_TEST_IMAGE."""
    assert 1 <= count <= MOST_NODES
    image = os.environ.get("RDMAFS_TEST_IMAGE")
    with ExitStack() as stack:
        hosts = [stack.enter_context(throwaway_host(machines.shown())) for _ in range(count + 1)]
        cluster = _of_hosts(hosts[0], hosts[1:])
        try:
            _start(cluster, Path(image) if image else None)
        except Exception:
            print(cluster.logs())
            raise
        yield cluster


def join(pid: int) -> Cluster:
    """The cluster that another process runs. `pid` is that of its `control`."""
    control = Host(pid)
    return _of_hosts(control, [Host(n) for n in json.loads(control.path(NODE_PIDS).read_text())])


def _of_hosts(control: Host, hosts: list[Host]) -> Cluster:
    return Cluster(control, [Node(host, number) for number, host in enumerate(hosts, 1)])
