"""rdmafs in a cluster, from the chart or from manifests, and the models on its stores."""

import hashlib
import itertools
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rig.remote.content import MIB, File

from . import images, pods
from .cluster import Cluster
from .control_plane import Json
from .nodes import Node
from .pods import Pod, Reader

NAMESPACE = "rdmafs"
STORE = "/srv/models"
MOUNT = "/mnt/rdmafs/models"
COPY = "/tmp/packaging"
# The namespace of most of the cases' pods, which may mount anything.
TEAM = "team"
# The nodes all report the one real machine's processors and memory.
SMALL = {
    "image": images.RDMAFS,
    "access": {TEAM: ["/"]},
    "stores": {"cpu": "100m", "memory": "64Mi"},
    "nodes": {"cpu": "100m", "memory": "64Mi", "updateAtOnce": "100%"},
    "relays": {"cpu": "100m", "memory": "64Mi"},
}

_seeds = itertools.count(1)


def new_files() -> list[File]:
    """One for a reader to read all the time, and one to save for later. No others are alike."""
    return [File(name, MIB + 4099, next(_seeds)) for name in ("weights.bin", "later.bin")]


def digest_of(file: File) -> str:
    return hashlib.sha256(file.bytes_at(0, file.size)).hexdigest()


class Installation:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.stores: Sequence[Node] = []
        self.mounts: Sequence[Node] = []
        pods.add_namespace(cluster, TEAM)

    @property
    def node(self) -> Node:
        """Where the cases' pods run."""
        return self.mounts[-1]

    def place(self, stores: Sequence[Node], mounts: Sequence[Node]) -> None:
        self.stores, self.mounts = stores, mounts
        for store in stores:
            store.host.sh(f"mkdir -p {STORE}")
        self.label(stores, "store")
        self.label(mounts, "mount")

    def label(self, nodes: Sequence[Node], role: str, value: str | None = "true") -> None:
        for node in nodes:
            patch = {"metadata": {"labels": {f"rdmafs/{role}": value}}}
            self.cluster.request("PATCH", f"/api/v1/nodes/{node.name}", patch)

    def helm(self, **values: Any) -> None:
        """Installs the chart or upgrades it, and waits for every pod. Earlier values stay."""
        has_release = self.cluster.control.succeeds(f"helm status rdmafs -n {NAMESPACE}")
        layers = [values] if has_release else [SMALL, values]
        files = " ".join(f"-f <(echo {shlex.quote(json.dumps(each))})" for each in layers)
        flags = f"--install --reset-then-reuse-values -n {NAMESPACE} --create-namespace"
        self.cluster.sh(f"helm upgrade rdmafs packaging/helm/rdmafs {flags} {files}")
        self.settle()

    def copy_packaging(self, access: Json) -> None:
        """Into COPY, where the plain manifests then give that access."""
        self.cluster.sh(f"cp -r packaging {COPY}")
        path = self.cluster.control.path(f"{COPY}/kubernetes/base/csi.json")
        config = json.loads(path.read_text())
        config["stores"]["models"]["namespaces"] = access
        path.write_text(json.dumps(config))

    def apply_manifests(self) -> None:
        self.copy_packaging({TEAM: ["/"]})
        self.cluster.sh(f"""
            kubectl apply -k {COPY}/kubernetes/base
            /build/bin/rdmafsctl keygen |
                kubectl -n {NAMESPACE} create secret generic rdmafs-key --from-file=key=/dev/stdin
        """)
        self.settle()

    def settle(self) -> None:
        """Waits until every DaemonSet has only current pods, all of them ready."""

        def is_current(daemon_set: Json) -> bool:
            status = daemon_set["status"]
            return bool(
                status.get("observedGeneration") == daemon_set["metadata"]["generation"]
                and status.get("updatedNumberScheduled", 0) == status["desiredNumberScheduled"]
            )

        def settled() -> bool:
            url = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
            daemon_sets = self.cluster.request("GET", url)["items"]
            wanted = sum(each["status"]["desiredNumberScheduled"] for each in daemon_sets)
            found = pods.listed(self.cluster, NAMESPACE)
            return (
                all(map(is_current, daemon_sets))
                and len(found) == wanted
                and all(map(_is_serving, found))
            )

        self.cluster.wait_until("the rollout is over", settled)

    def restart(self, name: str) -> None:
        self.cluster.sh(f"kubectl -n {NAMESPACE} rollout restart daemonset/rdmafs-{name}")
        self.settle()

    def pod(self, name: str, node: Node | None = None) -> Pod:
        """The pod of rdmafs-NAME on a node, once it is ready and the only one."""
        query = f"labelSelector=app.kubernetes.io/name=rdmafs-{name}"
        query += f"&fieldSelector=spec.nodeName={(node or self.node).name}"

        def only() -> Json | None:
            found = pods.listed(self.cluster, NAMESPACE, query)
            return found[0] if len(found) == 1 and _is_serving(found[0]) else None

        found = self.cluster.wait_until(f"there is one rdmafs-{name}", only)
        return Pod(self.cluster, NAMESPACE, found["metadata"]["name"])

    def stats(self, node: Node | None = None) -> Json:
        stats: Json = json.loads(self.pod("node", node).sh(f"rdmafsctl -m {MOUNT} --json stats"))
        return stats

    def servers_in_use(self) -> set[str]:
        return {each["address"] for each in self.stats()["servers"] if each["state"] == "ok"}

    def stop_stores(self) -> None:
        self.label(self.stores, "store", None)
        query = "labelSelector=app.kubernetes.io/name=rdmafs-server"
        self.cluster.wait_until("they end", lambda: not pods.listed(self.cluster, NAMESPACE, query))

    def start_stores(self) -> None:
        self.label(self.stores, "store")
        for store in self.stores:
            self.pod("server", store)

    def write(self, directory: str, files: Sequence[File], top: str = STORE) -> None:
        for store, file in itertools.product(self.stores, files):
            store.place_file(f"{top}/{directory}", file)

    def on_stores(self, script: str) -> None:
        """Runs in STORE, with the programs under test on PATH."""
        for store in self.stores:
            store.host.sh(f"cd {STORE}; PATH=/build/bin:$PATH\n{script}")

    def new_model(self) -> tuple[str, list[File]]:
        files = new_files()
        path = f"model-{files[0].seed}"
        self.write(path, files)
        return path, files

    def reader(self, volume: Json, files: Sequence[File], *flags: str, **fields: Any) -> Reader:
        arguments = [*flags, *pods.reader_arguments(files)]
        pod = pods.manifest(self.node, volume, args=arguments, **fields)
        return pods.start_reader(self.cluster, TEAM, pod)

    def idler(self, volume: Json | None, namespace: str = TEAM, **fields: Any) -> Pod:
        """A pod that only sleeps. It may not have started yet."""
        pod = pods.manifest(self.node, volume, command=["sleep", "infinity"], **fields)
        return pods.create(self.cluster, namespace, pod)

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """A pod reads a new model throughout. At the end it reads what only a store has."""
        path, files = self.new_model()
        reader = self.reader(pods.inline(path), files, "--reopen")
        yield reader
        reader.check(0)
        reader.check(1)
        reader.remove()

    def describe(self) -> str:
        script = f"""
            kubectl get pods -A -o wide
            kubectl get events -A --field-selector type=Warning | tail -n 40
            for pod in $(kubectl -n {NAMESPACE} get pods -o name); do
                kubectl -n {NAMESPACE} logs $pod --all-containers --prefix --tail=30 || :
            done
        """
        return self.cluster.control.attempt(script).stdout


def _is_serving(pod: Json) -> bool:
    return pods.is_ready(pod) and "deletionTimestamp" not in pod["metadata"]
