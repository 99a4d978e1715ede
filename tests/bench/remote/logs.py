"""Gives the lines of a daemon's log their times."""

import threading
import time
from datetime import datetime

POLL_SECONDS = 0.02


def _copy(source: str, target: str) -> None:
    with open(source, errors="replace") as log, open(target, "w") as copy:
        while True:
            while line := log.readline():
                print(datetime.now().time(), line.rstrip("\n"), file=copy, flush=True)
            time.sleep(POLL_SECONDS)


def follow(source: str, target: str) -> None:
    """Copies each line as it appears, for as long as this machine lasts."""
    threading.Thread(target=_copy, args=(source, target), daemon=True).start()
