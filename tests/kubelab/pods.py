"""Pods as the API server shows them, and the cases' own, which pass the `restricted` level."""

import itertools
import shlex
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from deployment.hosts import Result
from rig.remote.content import File

from . import control_plane, images, reader
from .cluster import Cluster
from .control_plane import Json
from .nodes import Node

MODEL = "/model"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}

_numbers = itertools.count()


class Pod:
    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        self.cluster, self.namespace, self.name = cluster, namespace, name
        self.url = f"/api/v1/namespaces/{namespace}/pods/{name}"

    def get(self) -> Json:
        """Empty once it is gone."""
        return self.cluster.request("GET", self.url)

    def containers(self) -> dict[str, Json]:
        statuses = self.get().get("status", {}).get("containerStatuses", [])
        return {status["name"]: status for status in statuses}

    def restarts(self) -> int:
        return sum(status["restartCount"] for status in self.containers().values())

    def is_ready(self) -> bool:
        return is_ready(self.get())

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            found = self.get()
            assert found["status"]["phase"] in ("Pending", "Running"), self.log()
            return is_ready(found)

        self.cluster.wait_until(f"{self.name} is ready", ready)

    def log(self, container: str = "") -> str:
        url = f"{self.url}/log?container={container}"
        return control_plane.request(self.cluster.control, "GET", url)

    def follow_log(self) -> Future[str]:
        """All that its only container logs until it ends."""
        url = f"{self.url}/log?follow=true"
        return ThreadPoolExecutor().submit(control_plane.request, self.cluster.control, "GET", url)

    def events(self) -> list[str]:
        url = f"/api/v1/namespaces/{self.namespace}/events"
        events = self.cluster.request("GET", f"{url}?fieldSelector=involvedObject.name={self.name}")
        return [f"{event['reason']}: {event['message']}" for event in events["items"]]

    def failure_to_mount(self) -> str:
        def first() -> str | None:
            return next((each for each in self.events() if "rpc error" in each), None)

        return self.cluster.wait_until(f"{self.name} is refused its volume", first)

    def _exec(self, script: str) -> str:
        return f"kubectl -n {self.namespace} exec {self.name} -- sh -ec {shlex.quote(script)}"

    def attempt(self, script: str) -> Result:
        return self.cluster.control.attempt(self._exec(script))

    def sh(self, script: str) -> str:
        return self.cluster.control.sh(self._exec(script))

    def kill(self, node: Node, *names: str) -> None:
        """Kills those containers whole, and waits until the kubelet has started them again."""
        before = self.containers()
        node.kill_containers([before[name]["containerID"] for name in names])

        def restarted() -> bool:
            now = self.containers()
            return all(
                now[name]["restartCount"] > before[name]["restartCount"] and now[name]["ready"]
                for name in names
            )

        self.cluster.wait_until(f"{self.name} has restarted {names}", restarted)

    def delete(self) -> None:
        self.cluster.request("DELETE", self.url)

    def wait_until_gone(self) -> None:
        self.cluster.wait_until(f"{self.name} is gone", lambda: not self.get())

    def remove(self) -> None:
        self.delete()
        self.wait_until_gone()


class Reader(Pod):
    """A pod that runs reader.py."""

    def check(self, index: int = 0) -> None:
        """Raises unless that file is read whole now, and every read so far was right."""
        url = f"{self.url}:{reader.PORT}/proxy/{index}"
        try:
            assert int(control_plane.request(self.cluster.control, "GET", url))
        except (OSError, ValueError) as error:
            raise AssertionError(f"{self.name} has failed:\n{self.log()}") from error

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        self.cluster.wait_until(f"{self.name} has opened its files", self.log)
        self.check()


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def listed(cluster: Cluster, namespace: str, query: str = "") -> list[Json]:
    return list(cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods?{query}")["items"])


def add_namespace(cluster: Cluster, name: str) -> None:
    """It enforces the `restricted` level."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
    cluster.wait_until(f"{name} takes pods", lambda: cluster.request("GET", account))


def inline(path: str, **attributes: str) -> Json:
    attributes["path"] = path
    return {"csi": {"driver": "csi.rdmafs", "readOnly": True, "volumeAttributes": attributes}}


def manifest(node: Node, volume: Json | None, mount: Json | None = None, **container: Any) -> Json:
    """A pod with the volume at MODEL. `mount` and `container` have further fields of those."""
    container = {"name": "main", "image": images.READER, "securityContext": RESTRICTED, **container}
    if volume:
        container["volumeMounts"] = [{"name": "model", "mountPath": MODEL, **(mount or {})}]
    specification = {
        "nodeSelector": {"kubernetes.io/hostname": node.name},
        "automountServiceAccountToken": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "model", **volume}] if volume else [],
    }
    return {"metadata": {"name": f"pod-{next(_numbers)}"}, "spec": specification}


def create(cluster: Cluster, namespace: str, pod: Json) -> Pod:
    cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
    return Pod(cluster, namespace, pod["metadata"]["name"])


def reader_arguments(files: Sequence[File], directory: str = MODEL) -> list[str]:
    return [directory, *(f"{file.name}:{file.size}:{file.seed}" for file in files)]


def start_reader(cluster: Cluster, namespace: str, pod: Json) -> Reader:
    started = Reader(cluster, namespace, create(cluster, namespace, pod).name)
    started.wait_until_ready()
    return started
