"""Plain connections, by their descriptors, for a case that speaks to a server itself."""

import contextlib
import select
import socket

_sockets: dict[int, socket.socket] = {}


def connect(endpoint: str, first_bytes: bytes = b"", count: int = 1) -> list[int]:
    """`endpoint` is HOST:PORT, or the path of a Unix socket."""
    host, _, port = endpoint.rpartition(":")
    made = []
    for _ in range(count):
        connection = socket.socket(socket.AF_INET if host else socket.AF_UNIX)
        connection.settimeout(40)
        connection.connect((host, int(port)) if host else endpoint)
        connection.sendall(first_bytes)
        _sockets[connection.fileno()] = connection
        made.append(connection.fileno())
    return made


def send(descriptor: int, data: bytes) -> None:
    _sockets[descriptor].sendall(data)


def stop_sending(descriptor: int) -> None:
    _sockets[descriptor].shutdown(socket.SHUT_WR)


def receive(descriptor: int) -> bytes:
    """Some bytes; none once the server has closed the connection."""
    with contextlib.suppress(ConnectionResetError):
        return _sockets[descriptor].recv(1 << 20)
    return b""


def closed_by_peer(descriptors: list[int]) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLRDHUP)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [descriptor for descriptor in descriptors if descriptor in ready]


def is_listening(port: int) -> bool:
    """On this machine's loopback."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
