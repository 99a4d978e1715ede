"""The read patterns against a server on another host, over this machine's real network."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from rig.cluster import program
from rig.programs import Json
from rig.remote import processes

from .patterns import AMPLE_SECONDS, PATTERNS, PROGRAM, UNITS
from .peers import GIB
from .remote import loader, usage
from .results import Cell, Result, Table, UnavailableError
from .settings import Settings


class Run(NamedTuple):
    rate: float
    client_cost: float
    transport: str


def run(settings: Settings) -> Result:
    if not settings.source:
        raise UnavailableError("it needs --source SERVER:/EXPORT/FILE")
    source, name = settings.source.rsplit("/", 1)
    _load_cold(source, name, settings.mount_options, "direct")  # Fills the server's memory.
    rows: list[list[Cell]] = []
    for pattern in PATTERNS:
        runs = [
            _load_cold(source, name, settings.mount_options, pattern) for _ in range(settings.runs)
        ]
        rates, costs, transports = zip(*runs, strict=True)
        rows.append([pattern, median(rates), median(costs), ", ".join(sorted(set(transports)))])
    columns = ["", UNITS, "client's CPU seconds per GiB", "transport"]
    return Result([Table(f"Cold reads of {settings.source}", columns, rows)])


def _load_cold(source: str, name: str, options: str, pattern: str) -> Run:
    with _mounted(source, options) as (point, control):
        pid = _stats(control)["pid"]
        before = usage.processor_seconds(pid)
        load = loader.run(PROGRAM, pattern, f"{point}/{name}", AMPLE_SECONDS)
        cost = (usage.processor_seconds(pid) - before) / (load.bytes_read / GIB)
        return Run(load.rate, cost, _stats(control)["transport"]["active"])


@contextmanager
def _mounted(source: str, options: str) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory(prefix="rdmafs-") as scratch:
        point, control = f"{scratch}/mount", f"{scratch}/socket"
        os.mkdir(point)
        words = ",".join(filter(None, [f"control={control}", options]))
        command = [program("rdmafs"), source, point, "-o", words]
        if subprocess.run(command).returncode:
            raise UnavailableError(f"cannot mount {source}")
        try:
            yield point, control
        finally:
            processes.run("fusermount3", "-u", "-z", point)


def _stats(control: str) -> Json:
    stats: Json = json.loads(processes.exchange_line(control, b'{"cmd":"stats"}'))
    return stats
