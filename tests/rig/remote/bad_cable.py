"""A relay to a server that damages what its data links carry, and leaves its sessions alone."""

import contextlib
import socket
import threading

_LINK_GREETING = b"RDMAFS-L"
_DAMAGED_OFFSET = 100_000


def _carry(source: socket.socket, sink: socket.socket, damages: bool) -> None:
    carried = 0
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(65536)):
            if damages and carried <= _DAMAGED_OFFSET < carried + len(data):
                data[_DAMAGED_OFFSET - carried] ^= 1
            carried += len(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _relay(listener: socket.socket, host: str, port: int) -> None:
    while True:
        client, _ = listener.accept()
        greeting = client.recv(len(_LINK_GREETING), socket.MSG_WAITALL)
        server = socket.create_connection((host, port))
        server.sendall(greeting)
        for arguments in (client, server, False), (server, client, greeting == _LINK_GREETING):
            threading.Thread(target=_carry, args=arguments, daemon=True).start()


def start(endpoint: str) -> str:
    """Returns where it listens, on loopback, for as long as the machine lasts."""
    host, port = endpoint.split(":")
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_relay, args=(listener, host, int(port)), daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"
