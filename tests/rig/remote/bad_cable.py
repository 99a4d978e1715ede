"""A relay to a server that damages what its data links carry, or delays everything."""

import contextlib
import socket
import threading
import time

_LINK_GREETING = b"RDMAFS-L"
_DAMAGED_OFFSET = 100_000


def _carry(source: socket.socket, sink: socket.socket, damages: bool, delay: float) -> None:
    carried = 0
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(65536)):
            if damages and carried <= _DAMAGED_OFFSET < carried + len(data):
                data[_DAMAGED_OFFSET - carried] ^= 1
            carried += len(data)
            time.sleep(delay)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _relay(listener: socket.socket, host: str, port: int, damages: bool, delay: float) -> None:
    while True:
        client, _ = listener.accept()
        greeting = client.recv(len(_LINK_GREETING), socket.MSG_WAITALL)
        server = socket.create_connection((host, port))
        server.sendall(greeting)
        damaged = damages and greeting == _LINK_GREETING
        for arguments in (client, server, False, delay), (server, client, damaged, delay):
            threading.Thread(target=_carry, args=arguments, daemon=True).start()


def start(endpoint: str, damages: bool = True, delay: float = 0) -> str:
    """Returns where it listens, on loopback, for as long as the machine lasts.

    `delay` is in seconds, for each piece of up to 64 KiB in either direction.
    """
    host, port = endpoint.split(":")
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(
        target=_relay, args=(listener, host, int(port), damages, delay), daemon=True
    ).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"
