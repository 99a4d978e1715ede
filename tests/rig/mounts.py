"""A mount: its links and faults, and checked reads of its files."""

import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from .machine import Machine, finish
from .programs import Daemon, Json, Process
from .remote import loads, processes, reading
from .remote.content import MIB, File
from .waiting import wait_until


class OpenFile:
    """A descriptor on a mount. Every read is checked against `file`, and returns its length."""

    def __init__(self, machine: Machine, path: str, file: File, direct: bool) -> None:
        self.machine = machine
        self.file = file
        self.descriptor = machine.call(reading.open_file, path, direct)

    def start_reading(self, ranges: list[tuple[int, int]]) -> Future[int]:
        return self.machine.start(reading.read_ranges, self.descriptor, self.file, ranges)

    def read(self, offset: int, length: int) -> int:
        return finish(self.start_reading([(offset, length)]))

    def whole(self) -> list[tuple[int, int]]:
        """Ranges that cover the file in order, and meet its end."""
        return [(offset, MIB) for offset in range(0, self.file.size + 1, MIB)]

    def read_all(self) -> int:
        return finish(self.start_reading(self.whole()))

    def read_mapped(self, ranges: list[tuple[int, int]]) -> int:
        return self.machine.call(reading.read_mapped, self.descriptor, self.file, ranges)

    def close(self) -> None:
        self.machine.call(reading.close_file, self.descriptor)


class Load:
    """Readers at work in the background."""

    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened

    def progress(self) -> list[int]:
        """The bytes that each reader has read. Raises if any has met an error or a wrong byte."""
        return self._opened.machine.call(loads.progress, self._opened.descriptor)

    def advance(self, amount: int = 4 * MIB) -> None:
        """Waits until this much more is read, and until no reader is left behind."""
        before = self.progress()

        def advanced() -> bool:
            gains = [now - then for now, then in zip(self.progress(), before, strict=True)]
            return sum(gains) >= amount and all(gains)

        wait_until("the readers advance", advanced)


class Mount(Daemon):
    def __init__(self, process: Process, control: str, point: str) -> None:
        super().__init__(process, control)
        self.point = point

    def path(self, name: str) -> str:
        return os.path.join(self.point, name)

    def is_mounted(self) -> bool:
        return self.machine.call(processes.mounts_on, self.point) > 0

    def wait_until_mounted(self) -> None:
        self.wait_until_it_answers()
        wait_until("it is mounted", self.is_mounted)

    def unmount(self) -> None:
        """Unmounts, and waits for the daemon to end."""
        pid = self.stats()["pid"] if self.answers() else self.process.pid
        self.machine.run("umount", "--lazy", "--no-canonicalize", self.point)
        wait_until("the daemon ends", lambda: not self.machine.call(processes.thread_states, pid))

    def links(self, **wanted: object) -> list[Json]:
        """The links whose fields have the wanted values."""
        return [link for link in self.stats()["links"] if wanted.items() <= link.items()]

    def link(self, link_id: int) -> Json:
        (link,) = self.links(id=link_id)
        return link

    def bytes_carried(self, **wanted: object) -> int:
        return sum(link["bytes"] for link in self.links(**wanted))

    def wait_until_healthy(self) -> list[int]:
        """Waits until every server and every link is ok, and returns the links' ids."""

        def healthy_links() -> list[int]:
            stats = self.stats()
            states = {part["state"] for part in stats["servers"] + stats["links"]}
            linked = {link["server"] for link in stats["links"]}
            healthy = states == {"ok"} and linked >= {part["server"] for part in stats["servers"]}
            return [link["id"] for link in stats["links"]] if healthy else []

        return wait_until("every link is ok", healthy_links)

    def wait_until_carrying(self, **wanted: object) -> None:
        """Waits until the wanted links carry more bytes than they have so far."""
        before = self.bytes_carried(**wanted)
        wait_until(f"links with {wanted} carry", lambda: self.bytes_carried(**wanted) > before)

    def fault(self, kind: str, **arguments: object) -> None:
        reply = self.request({"cmd": "fault", "kind": kind, **arguments})
        assert reply["ok"], reply

    def open(self, file: File, direct: bool = False) -> OpenFile:
        return OpenFile(self.machine, self.path(file.name), file, direct)

    def read_all(self, file: File, direct: bool = False) -> int:
        opened = self.open(file, direct)
        try:
            return opened.read_all()
        finally:
            opened.close()

    @contextmanager
    def load(self, file: File, readers: int = 4, length: int = MIB) -> Iterator[Load]:
        """O_DIRECT readers go round the file for the whole block, and must still work after it."""
        opened = self.open(file, direct=True)
        self.machine.call(loads.start, opened.descriptor, file, readers, length)
        load = Load(opened)
        try:
            load.advance(length)
            yield load
            load.advance(length)
        except BaseException:
            self.machine.call(loads.stop, opened.descriptor, wait=False)
            raise
        self.machine.call(loads.stop, opened.descriptor, wait=True)
        load.progress()
        opened.close()
