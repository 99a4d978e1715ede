"""Waiting for a condition instead of for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# Long enough for an emulated guest on a busy machine. Only a failing test waits this long.
PATIENCE_SECONDS = 45


def wait_until(
    what: str, probe: Callable[[], Result | None], seconds: float = PATIENCE_SECONDS
) -> Result:
    """Returns the first true value of `probe`. The pauses grow, to spare an emulated guest."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s in vain until {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return result
