"""Running programs: any process, and the daemons with their control sockets."""

import json
import os
import signal
from typing import Any

from .machine import Machine
from .remote import processes
from .waiting import wait_until

Json = dict[str, Any]

# A prefix for a program that ends with threads hanging, which a leak check would wait for.
NO_LEAK_CHECK = ["env", "LSAN_OPTIONS=detect_leaks=0"]


class Process:
    """`name` is the path, without a suffix, of the files that belong to it."""

    def __init__(self, machine: Machine, command: list[str], name: str) -> None:
        self.machine = machine
        self.command = command
        self.name = name
        self.pid = machine.call(processes.spawn, command, f"{name}.log")
        self._awaited = False

    def log(self) -> str:
        """Standard output and standard error so far."""
        return self.machine.call(processes.read_log, f"{self.name}.log")

    def status(self) -> int | None:
        return self.machine.call(processes.status, self.pid)

    def wait(self) -> int:
        wait_until(f"{self.name} ends", lambda: self.status() is not None)
        self._awaited = True
        return self.status() or 0

    def terminate(self) -> str:
        """Ends it unless it was waited for. Returns a complaint if its status is not zero."""
        if self._awaited:
            return ""
        self.signal(signal.SIGTERM)
        status = self.wait()
        return f"{self.name} ended with {status}:\n{self.log()}" if status else ""

    def signal(self, number: int) -> None:
        self.machine.call(processes.send_signal, self.pid, number)

    def kill(self) -> None:
        """With its children, such as a mount's worker."""
        children = self.machine.call(processes.children_of, self.pid)
        self.signal(signal.SIGKILL)
        self.wait()
        wait_until(
            f"the children of {self.name} end",
            lambda: not any(self.machine.call(processes.thread_states, pid) for pid in children),
        )

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)
        wait_until(f"{self.name} is stopped", self.is_frozen)

    def is_frozen(self) -> bool:
        return self.machine.call(processes.is_frozen, self.pid)

    def is_blocked_reading(self, length: int) -> bool:
        return self.machine.call(processes.is_blocked_reading, self.pid, length)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)


class Daemon:
    """A server or a mount, as its process and its control socket show it."""

    def __init__(self, process: Process, control: str) -> None:
        self.process = process
        self.machine = process.machine
        self.control = control

    def answers(self) -> bool:
        return self.machine.call(processes.answers, self.control)

    def wait_until_it_answers(self) -> None:
        def ready() -> bool:
            assert not self.process.status(), f"it failed: {self.process.log()}"
            return self.answers()

        wait_until(f"{self.process.name} answers", ready)

    def request(self, request: Json | bytes) -> Json:
        line = request if isinstance(request, bytes) else json.dumps(request).encode()
        reply: Json = json.loads(self.machine.call(processes.exchange_line, self.control, line))
        return reply

    def stats(self) -> Json:
        return self.request({"cmd": "stats"})

    def processor_seconds(self) -> float:
        return self.machine.call(processes.processor_seconds, self.stats()["pid"])


class Server(Daemon):
    """Serves the directory `root` as "models" at `endpoint`, its first address and port."""

    def __init__(self, process: Process, control: str, endpoint: str, root: str) -> None:
        super().__init__(process, control)
        self.endpoint = endpoint
        self.root = root

    def wait_until_it_answers(self) -> None:
        super().wait_until_it_answers()
        # The control socket takes connections before the server listens, but replies only after.
        self.stats()

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)
