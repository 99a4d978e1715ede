"""A machine under test, driven through the agent that runs on it."""

import contextlib
import itertools
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from .remote import processes
from .waiting import PATIENCE_SECONDS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def python_path() -> str:
    tests = Path(__file__).resolve().parents[1]
    return f"{tests.parent}/python:{tests}"


def agent_command(endpoint: str) -> list[str]:
    return [
        "env",
        f"PYTHONPATH={python_path()}",
        sys.executable,
        "-m",
        "rig.remote.agent",
        endpoint,
    ]


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(PATIENCE_SECONDS)
    listener.bind(str(path))
    listener.listen()
    return listener


class Machine:
    """Calls functions of rig.remote, or of the standard library, on the machine.

    Arguments, results and exceptions are pickled. `scratch` is a directory there.
    """

    def __init__(self, connection: socket.socket, scratch: str) -> None:
        self.scratch = scratch
        self._connection = connection
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        threading.Thread(target=self._receive, daemon=True).start()

    def start(
        self,
        function: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Future[Result]:
        number = next(self._numbers)
        future: Future[Result] = Future()
        self._pending[number] = future
        request = pickle.dumps((function, arguments, keywords))
        self._connection.sendall(pickle.dumps((number, request)))
        return future

    def call(
        self,
        function: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        return finish(self.start(function, *arguments, **keywords))

    def run(self, *command: str) -> None:
        """Runs a system command that must succeed."""
        self.call(processes.run, *command)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def _receive(self) -> None:
        with self._connection.makefile("rb") as replies, contextlib.suppress(EOFError, OSError):
            while True:
                number, result, error = pickle.load(replies)
                if error:
                    self._pending.pop(number).set_exception(error)
                else:
                    self._pending.pop(number).set_result(result)
        for future in list(self._pending.values()):
            future.set_exception(AssertionError("the machine has gone"))


def finish(future: Future[Result]) -> Result:
    """The result of Machine.start. A call that hangs is not mistaken for an OSError."""
    try:
        future.exception(PATIENCE_SECONDS)
    except TimeoutError:
        raise AssertionError(f"a call has hung for {PATIENCE_SECONDS} s") from None
    return future.result()
