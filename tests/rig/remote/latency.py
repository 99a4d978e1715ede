"""A proxy on loopback that holds each HTTP request back, as the way to a bucket does."""

import contextlib
import os
import socket
import threading
import time
from dataclasses import dataclass

_LOOPBACK = "127.0.0.1"
_splice = os.splice  # type: ignore[attr-defined]  # Debian 12's mypy does not know it.


@dataclass
class _State:
    delay: float = 0
    requests: int = 0


_state = _State()


def start(port: int, server_port: int) -> None:
    """It lasts as long as the machine. It counts and delays each piece of a request."""
    listener = socket.create_server((_LOOPBACK, port))
    threading.Thread(target=_accept, args=(listener, server_port), daemon=True).start()


def set_delay(seconds: float) -> None:
    _state.delay = seconds


def requests() -> int:
    return _state.requests


def _accept(listener: socket.socket, server_port: int) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_serve, args=(client, server_port), daemon=True).start()


def _serve(client: socket.socket, server_port: int) -> None:
    with client, socket.create_connection((_LOOPBACK, server_port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=_pass_answers, args=(server, client), daemon=True)
        answers.start()
        with contextlib.suppress(OSError):
            while request := client.recv(1 << 16):
                _state.requests += 1
                time.sleep(_state.delay)
                server.sendall(request)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        answers.join()


def _pass_answers(server: socket.socket, client: socket.socket) -> None:
    pipe_out, pipe_in = os.pipe()
    with contextlib.suppress(OSError):
        while left := _splice(server.fileno(), pipe_in, 1 << 16):
            while left:
                left -= _splice(pipe_out, client.fileno(), left)
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    os.close(pipe_out)
    os.close(pipe_in)
