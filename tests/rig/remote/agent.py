"""Calls the functions that a Machine sends, each in a thread of its own.

usage: python3 -m rig.remote.agent virtio | SOCKET [OTHER_SOCKET]

The other socket is served by a second agent, in a network namespace of its own.
"""

import ctypes
import glob
import importlib
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from typing import Any, BinaryIO

_CLONE_NEWNET = 0x40000000

_reply_lock = threading.Lock()


def _answer(replies: BinaryIO, number: int, request: bytes) -> None:
    reply: tuple[Any, Exception | None]
    try:
        function, arguments, keywords = pickle.loads(request)
        reply = (function(*arguments, **keywords), None)
    except Exception as error:
        error.add_note(traceback.format_exc(limit=-3))
        reply = (None, error)
    with _reply_lock:
        replies.write(pickle.dumps((number, *reply)))
        replies.flush()


def _connect(endpoint: str) -> int:
    if endpoint == "virtio":
        return os.open(glob.glob("/dev/vport*p1")[0], os.O_RDWR)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(endpoint)
    return connection.detach()


def _fork_into_new_network() -> bool:
    """Returns true in the child. Starting Python twice would cost more than most cases do."""
    for name in "loads", "network", "processes":
        importlib.import_module(f"rig.remote.{name}")
    if os.fork():
        return False
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    return True


def main() -> None:
    # Only the main thread may set a handler; reading.read_under_signals needs this one.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    is_second = len(sys.argv) > 2 and _fork_into_new_network()
    descriptor = _connect(sys.argv[2 if is_second else 1])
    with open(descriptor, "rb") as requests, open(descriptor, "wb", closefd=False) as replies:
        while requests.peek(1):
            threading.Thread(target=_answer, args=(replies, *pickle.load(requests))).start()
        os._exit(0)


if __name__ == "__main__":
    main()
