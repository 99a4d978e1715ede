"""Calls the functions that a Machine sends, each in a thread of its own.

usage: python3 -m rig.remote.agent virtio | stdio | SOCKET
"""

import glob
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from typing import Any, BinaryIO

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


def serve(endpoint: str) -> None:
    # Only the main thread may set a handler; reading.read_under_signals needs this one.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    inward, outward = (0, 1) if endpoint == "stdio" else [_connect(endpoint)] * 2
    with open(inward, "rb") as requests, open(outward, "wb", closefd=False) as replies:
        while requests.peek(1):
            threading.Thread(target=_answer, args=(replies, *pickle.load(requests))).start()
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
