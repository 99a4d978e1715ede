"""Changes to an export that race with its server."""

import ctypes
import os
import threading

_CURRENT_DIRECTORY, _EXCHANGE = -100, 2

_libc = ctypes.CDLL(None, use_errno=True)
_stop = threading.Event()


def exchange_until_stopped(first: str, second: str) -> int:
    """Swaps the two names, atomically, again and again. Returns how often."""
    names = _CURRENT_DIRECTORY, os.fsencode(first), _CURRENT_DIRECTORY, os.fsencode(second)
    count = 0
    while not _stop.is_set():
        if _libc.renameat2(*names, _EXCHANGE):
            raise OSError(ctypes.get_errno(), f"cannot exchange {first} and {second}")
        count += 1
    _stop.clear()
    return count


def stop() -> None:
    _stop.set()
