"""rdmafs-csi, and a stand-in for the kubelet that calls it through gRPC's own client.

A message is a list of (field number, value). It is encoded here, so that a wrong number in the
driver's .proto file cannot hide behind the same mistake in its tests.
"""

import json
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from .cluster import Cluster, build_directory, program
from .programs import Json
from .remote import processes
from .waiting import PATIENCE_SECONDS, wait_until

Message = list[tuple[int, Any]]

NODE = "/csi.v1.Node/Node"
SINGLE_NODE_WRITER, MULTI_NODE_READER, MULTI_NODE_WRITER, SINGLE_NODE_MULTI_WRITER = 1, 3, 5, 7


def _varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 127 | 128]) + _varint(rest) if rest else bytes([number])


def encode(message: Message) -> bytes:
    encoded = b""
    for field, value in message:
        if isinstance(value, int):
            encoded += _varint(field << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else encode(value)
            encoded += _varint(field << 3 | 2) + _varint(len(data)) + data
    return encoded


def decode(encoded: bytes) -> Message:
    """Texts and inner messages stay bytes."""
    data = iter(encoded)

    def varint(byte: int) -> int:
        return byte & 127 | (varint(next(data)) << 7 if byte & 128 else 0)

    message: Message = []
    for byte in data:
        tag, number = varint(byte), varint(next(data))
        message.append((tag >> 3, bytes(next(data) for _ in range(number)) if tag & 7 else number))
    return message


def capability(mode: int = SINGLE_NODE_MULTI_WRITER, flags: Sequence[str] = ()) -> Message:
    return [(2, [(2, flag) for flag in flags]), (3, [(1, mode)])]


def refusal(call: Any) -> tuple[str, str]:
    """The status and the message of a call that must fail."""
    assert call.exception(), "the call succeeded"
    return call.code().name, call.details()


class Driver:
    """Options are flags, as for a server."""

    def __init__(self, cluster: Cluster, stores: Json, **options: str) -> None:
        self.cluster = cluster
        self.machine = cluster.site.client
        self.config = cluster.path(self.machine, "csi.json")
        self.socket = cluster.path(self.machine, "csi.sock")
        self.configure(json.dumps({"version": 1, "stores": stores}))
        self.command = ["env", f"PATH={build_directory()}/bin", program("rdmafs-csi")]
        self.command += ["--config", self.config, "--node-id", "node-1", "--socket", self.socket]
        self.command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        self.volumes: list[Volume] = []
        cluster.before_stopping(self._unpublish_all)
        self.start()

    def configure(self, text: str) -> None:
        """Swaps the file, as the kubelet does for a ConfigMap."""
        self.machine.call(Path.write_text, Path(f"{self.config}.new"), text)
        self.machine.call(os.rename, f"{self.config}.new", self.config)

    def start(self) -> None:
        self.process = self.cluster.spawn(self.machine, *self.command, kind="csi")
        wait_until("the driver listens", lambda: "listening on" in self.process.log())

    def call(self, method: str, message: Message | bytes, seconds: float = PATIENCE_SECONDS) -> Any:
        """A future of the reply. Like the kubelet, it makes a connection for each call."""
        address = f"unix:{self.socket}"
        channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        request = message if isinstance(message, bytes) else encode(message)
        future = channel.unary_unary(method, None, decode).future(request, seconds)
        future.channel = channel
        return future

    def volume(self, path: str, namespace: str = "team", **attributes: str) -> "Volume":
        self.volumes.append(Volume(self, namespace, {"path": path, **attributes}))
        return self.volumes[-1]

    def _unpublish_all(self) -> None:
        for volume in self.volumes:
            volume.unpublish()


class Volume:
    """A new pod's volume."""

    def __init__(self, driver: Driver, namespace: str, attributes: dict[str, str]) -> None:
        self.driver = driver
        self.machine = driver.machine
        uid = str(uuid.uuid4())
        pod = {"csi.storage.k8s.io/pod.namespace": namespace, "csi.storage.k8s.io/pod.uid": uid}
        self.attributes = pod | attributes
        self.id = f"csi-{uid}"
        self.capability = capability()
        self.readonly = False
        parent = driver.cluster.directory(self.machine, f"kube let/pods/{uid}/volumes/model")
        self.target = f"{parent}/mount"

    def start_publishing(self, seconds: float = PATIENCE_SECONDS) -> Any:
        request: Message = [
            (1, self.id),
            (4, self.target),
            (5, self.capability),
            (6, self.readonly),
        ]
        request += [(8, [(1, key), (2, value)]) for key, value in self.attributes.items()]
        return self.driver.call(f"{NODE}PublishVolume", request, seconds)

    def publish(self) -> "Volume":
        assert self.start_publishing().result() == []
        return self

    def refusal(self, seconds: float = PATIENCE_SECONDS) -> tuple[str, str]:
        return refusal(self.start_publishing(seconds))

    def call(self, method: str, seconds: float = PATIENCE_SECONDS) -> Any:
        return self.driver.call(f"{NODE}{method}", [(1, self.id), (2, self.target)], seconds)

    def unpublish(self) -> None:
        assert self.call("UnpublishVolume").result() == []

    def stats(self, seconds: float = PATIENCE_SECONDS) -> tuple[dict[int, int], bool, str]:
        """The usage by field, whether the condition is abnormal, and its message."""
        call = self.call("GetVolumeStats", seconds)
        usage, condition = (dict(decode(value)) for _, value in call.result())
        return usage, bool(condition.get(1)), condition[2].decode()

    def read(self, name: str) -> bytes:
        return self.machine.call(Path.read_bytes, Path(self.target, name))

    def names(self) -> list[str]:
        return sorted(self.machine.call(os.listdir, self.target))

    def exists(self) -> bool:
        return "mount" in self.machine.call(os.listdir, os.path.dirname(self.target))

    def mounts(self) -> list[set[str]]:
        """The options of each mount at the target."""
        table = self.machine.call(processes.read_log, "/proc/self/mountinfo")
        rows = [line.split() for line in table.splitlines()]
        point = self.target.replace(" ", r"\040")
        return [set(row[5].split(",")) for row in rows if row[4] == point]
