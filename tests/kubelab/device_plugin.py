"""A Kubernetes device plug-in that shares the node's RDMA devices among pods."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

RESOURCE = "rdma/soft_roce"
FOLDER = "/var/lib/kubelet/device-plugins"
SOCKET = "rdma.sock"
SHARES = 8


def message(*values: str | bytes) -> bytes:
    """A protocol buffer whose fields 1, 2, ... have the values. Empty ones are left out."""
    encoded = b""
    for number, value in enumerate(values, 1):
        content = value.encode() if isinstance(value, str) else value
        assert len(content) < 1 << 14
        length = [len(content) & 0x7F | 0x80, len(content) >> 7]
        encoded += bytes([number << 3 | 2, *length]) + content if content else b""
    return encoded


def list_and_watch(*_: object) -> Iterator[bytes]:
    yield b"".join(message(message(str(share), "Healthy")) for share in range(SHARES))
    threading.Event().wait()


def allocate(*_: object) -> bytes:
    """The kubelet asks for one container at a time."""
    paths = map(str, Path("/dev/infiniband").iterdir())
    return message(b"".join(message("", "", message(path, path, "rw")) for path in paths))


def main() -> None:
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    server.add_insecure_port(f"unix:{FOLDER}/{SOCKET}")
    server.start()
    kubelet = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock")
    register = kubelet.unary_unary("/v1beta1.Registration/Register")
    register(message("v1beta1", SOCKET, RESOURCE), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
