"""Stands in for one node's kubelet, container runtime and DNS.

It runs what the real scheduler binds to the node, and reports back what the real controllers act
on. It applies no seccomp profile and no resource limit, and every pod has the node's network.
"""

import base64
import threading
import time
from datetime import UTC, datetime

from rig.waiting import wait_until

from .containers import RUNTIME, Container, prepare_node
from .control_plane import ControlPlane, Json
from .hosts import Host

NAME, ADDRESS = "node1", "10.71.0.1"
RESOURCES = {
    "pods": "20",
    "cpu": "16",
    "memory": "64Gi",
    "rdma/hca_shared_devices_a": "8",
    "nvidia.com/gpu": "1",
}
PAUSE_SECONDS = 0.5


class Pod(threading.Thread):
    """`containers` are all that it has started, in order: init containers and restarts too."""

    def __init__(self, node: Host, api: ControlPlane, manifest: Json) -> None:
        super().__init__(daemon=True)
        self.node, self.api, self.manifest = node, api, manifest
        self.name, self.namespace = (manifest["metadata"][key] for key in ("name", "namespace"))
        self.containers: list[Container] = []
        self.ready = False
        self.deleted = threading.Event()
        self._directory = f"{RUNTIME}/{manifest['metadata']['uid']}"
        self._url = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    def run(self) -> None:
        spec = self.manifest["spec"]
        self.node.path(self._directory).mkdir()
        volumes = {volume["name"]: self._prepare(volume) for volume in spec["volumes"]}
        for container in spec.get("initContainers", []):
            started = self._start(container, volumes)
            while started.status() is None and not self.deleted.wait(PAUSE_SECONDS):
                pass
            assert not started.status(), started.log()
            started.kill()
        (container,) = spec["containers"]
        if container["command"][0] == "vllm":
            container = container | {"command": ["sleep", "infinity"], "readinessProbe": {}}
        while not self.deleted.is_set():
            self._watch(self._start(container, volumes), container)
        self.api.request("DELETE", self._url, {"gracePeriodSeconds": 0})

    def _watch(self, running: Container, container: Json) -> None:
        startup = container.get("startupProbe")
        while not self.deleted.wait(PAUSE_SECONDS) and running.status() is None:
            probe = startup or container["readinessProbe"]
            self._report(not probe or running.passes(probe))
            startup = None if self.ready else startup
        self._report(False)
        running.stop(self.manifest["spec"]["terminationGracePeriodSeconds"])

    def _report(self, ready: bool) -> None:
        if ready == self.ready:
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": now}]
        status = {"phase": "Running", "podIP": ADDRESS, "conditions": conditions}
        self.api.request("PATCH", f"{self._url}/status", {"status": status})
        self.ready = ready

    def _start(self, container: Json, volumes: dict[str, str]) -> Container:
        variables: dict[str, str] = {}
        for source in container.get("envFrom", []):
            variables |= self._fetch("configmaps", source["configMapRef"]["name"])["data"]
        variables |= {entry["name"]: entry["value"] for entry in container.get("env", [])}
        directory = f"{self._directory}/{len(self.containers)}"
        started = Container(self.node, directory, self.manifest, container, volumes, variables)
        self.containers.append(started)
        return started

    def _fetch(self, kind: str, name: str) -> Json:
        return wait_until(f"{name} exists", lambda: self.api.get(self.namespace, kind, name), 300)

    def _prepare(self, volume: Json) -> str:
        """Returns the volume's path on the node."""
        if claim := volume.get("persistentVolumeClaim"):
            name = self._fetch("persistentvolumeclaims", claim["claimName"])["spec"]["volumeName"]
            volume = self.api.request("GET", f"/api/v1/persistentvolumes/{name}")["spec"]
        if host_path := volume.get("hostPath"):
            verb = "mkdir -p" if host_path["type"] == "DirectoryOrCreate" else "test -d"
            self.node.sh(f"{verb} {host_path['path']}")
            return str(host_path["path"])
        path = f"{self._directory}/{volume['name']}"
        self.node.sh(f"mkdir -m 777 {path}")
        files: dict[str, bytes] = {}
        if source := volume.get("configMap"):
            data = self._fetch("configmaps", source["name"])["data"]
            files = {name: text.encode() for name, text in data.items()}
        elif source := volume.get("secret"):
            data = self._fetch("secrets", source["secretName"])["data"]
            files = {name: base64.b64decode(text) for name, text in data.items()}
        for name, content in files.items():
            self.node.path(f"{path}/{name}").write_bytes(content)
            self.node.path(f"{path}/{name}").chmod(source["defaultMode"])
        return path


class Kubelet(threading.Thread):
    def __init__(self, node: Host, api: ControlPlane) -> None:
        super().__init__(daemon=True)
        self.node, self.api = node, api
        self.pods: dict[str, Pod] = {}
        self._stopping = False
        prepare_node(node)
        node.sh(f"ip address add {ADDRESS}/32 dev lo")
        status = {"capacity": RESOURCES, "conditions": [{"type": "Ready", "status": "True"}]}
        api.request("POST", "/api/v1/nodes", {"metadata": {"name": NAME}, "status": status})

    def run(self) -> None:
        while not self._stopping:
            listing = self.api.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={NAME}")
            for manifest in listing["items"]:
                self._follow(manifest)
            self._publish_services()
            time.sleep(PAUSE_SECONDS)

    def _follow(self, manifest: Json) -> None:
        uid = manifest["metadata"]["uid"]
        if uid not in self.pods:
            self.pods[uid] = Pod(self.node, self.api, manifest)
            self.pods[uid].start()
        if "deletionTimestamp" in manifest["metadata"]:
            self.pods[uid].deleted.set()

    def _publish_services(self) -> None:
        text = ""
        for part in self.api.request("GET", "/apis/discovery.k8s.io/v1/endpointslices")["items"]:
            about = part["metadata"]
            name = f"{about['labels']['kubernetes.io/service-name']}.{about['namespace']}.svc"
            for endpoint in part["endpoints"] or []:
                if endpoint["conditions"]["ready"]:
                    text += f"{endpoint['addresses'][0]} {name}\n"
        hosts = self.node.path(f"{RUNTIME}/hosts")
        if hosts.read_text() != text:
            hosts.write_text(text)

    def living(self, prefix: str) -> list[Pod]:
        pods = list(self.pods.values())
        return [pod for pod in pods if pod.name.startswith(prefix) and pod.is_alive()]

    def logs(self) -> str:
        pods = list(self.pods.values())
        return "".join(f"== {pod.name}\n{each.log()}" for pod in pods for each in pod.containers)

    def stop(self) -> None:
        self._stopping = True
        self.join()
        for pod in self.pods.values():
            pod.deleted.set()
            for container in pod.containers:
                container.kill()
        for pod in self.pods.values():
            pod.join()
