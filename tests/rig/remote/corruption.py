"""A proxy on loopback that flips a bit in the data of a TCP link, as bad memory on the way does."""

import contextlib
import socket
import threading

_LINK = b"RDMAFS-L"
_FLIPPED_AT = 5000  # within the data of a link's first large READ


def start(server_endpoint: str) -> str:
    """Returns its endpoint. It spoils one READ, and lasts as long as the machine."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = server_endpoint.rsplit(":", 1)
    flips = threading.Semaphore(1)
    threading.Thread(target=_accept, args=(listener, (host, int(port)), flips), daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def _accept(listener: socket.socket, address: tuple[str, int], flips: threading.Semaphore) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_serve, args=(client, address, flips), daemon=True).start()


def _serve(client: socket.socket, address: tuple[str, int], flips: threading.Semaphore) -> None:
    with contextlib.suppress(OSError), client, socket.create_connection(address) as server:
        is_link = client.recv(len(_LINK), socket.MSG_PEEK | socket.MSG_WAITALL) == _LINK
        threading.Thread(target=_pass, args=(client, server, None), daemon=True).start()
        _pass(server, client, flips if is_link else None)


def _pass(source: socket.socket, sink: socket.socket, flips: threading.Semaphore | None) -> None:
    passed = 0
    with contextlib.suppress(OSError):
        while piece := bytearray(source.recv(1 << 16)):
            if flips and 0 <= _FLIPPED_AT - passed < len(piece) and flips.acquire(blocking=False):
                piece[_FLIPPED_AT - passed] ^= 1
            passed += len(piece)
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
