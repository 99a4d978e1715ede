"""Machines that may be installed on, because they are thrown away."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lab import guest, image
from rig.machine import Machine, agent_command, listen
from rig.waiting import wait_until

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc"]
# Enough for dpkg in an emulated guest on a busy machine.
COMMAND_SECONDS = 600

Result = subprocess.CompletedProcess[str]


def child_of(pid: int) -> int:
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_until(f"{pid} has a child", children.read_text).split()[0])


def run_here(command: list[str]) -> Result:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=COMMAND_SECONDS
    )


def make(checkout: Path, *words: str) -> None:
    """In another checkout, which must see none of the settings of the make that runs us."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME")}
    subprocess.run(["make", "-s", "-j2", *words], cwd=checkout, env=environment, check=True)


class Host:
    """Runs scripts as root, in / and a clean environment, in the namespaces of process `pid`."""

    def __init__(self, pid: int, run: Callable[[list[str]], Result] = run_here) -> None:
        self.pid = pid
        self.enter = ["nsenter", f"--target={pid}", *NAMESPACES]
        self.enter += ["env", "-i", PATH, "HOME=/root", "LC_ALL=C.UTF-8"]
        self._run = run

    def attempt(self, script: str) -> Result:
        return self._run([*self.enter, "bash", "-e", "-o", "pipefail", "-c", script])

    def succeeds(self, script: str) -> bool:
        return self.attempt(script).returncode == 0

    def sh(self, script: str) -> str:
        """The output of a script that must succeed."""
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def path(self, name: str) -> Path:
        """Where we see a file of a machine that is not a guest."""
        return Path(f"/proc/{self.pid}/root{name}")


def throwaway_command(shown: Mapping[str, Path]) -> list[str]:
    command = ["unshare", *NAMESPACES, "--kill-child", "env", PATH, str(HERE / "throwaway-root")]
    return [*command, str(ROOT), *(str(word) for pair in shown.items() for word in pair)]


@contextmanager
def throwaway_host(shown: Mapping[str, Path] | None = None) -> Iterator[Host]:
    """It ends with this process at the latest. `shown` has our directories by their paths there."""
    pipe = subprocess.PIPE
    command = throwaway_command(shown or {})
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as holder:
        assert holder.stdout
        assert holder.stdout.readline() == b"ready\n"
        yield Host(child_of(holder.pid))


@contextmanager
def guest_with_agent(
    kernel: str = image.USUAL_KERNEL, host: int = 1, devices: Sequence[str] = ()
) -> Iterator[tuple[guest.Guest, Machine]]:
    with tempfile.TemporaryDirectory(prefix="rdmafs-") as directory:
        port = Path(directory, "agent")
        with listen(port) as listener:
            booted = guest.Guest(
                Path(directory, "guest"),
                agent_command("virtio"),
                host=host,
                kernel=kernel,
                devices=[*guest.serial_port(port), *devices],
            )
            machine = Machine(listener.accept()[0], "/lab/scratch")
        try:
            yield booted, machine
        finally:
            machine.close()
            booted.stop()


def run_on(machine: Machine, command: list[str]) -> Result:
    started = machine.start(subprocess.run, command, capture_output=True, text=True)
    result: Result = started.result(COMMAND_SECONDS)
    return result


@contextmanager
def guest_with_systemd() -> Iterator[Host]:
    """A guest with Soft-RoCE, where systemd is process 1 of a pid namespace."""
    with guest_with_agent() as (booted, machine):
        result = run_on(machine, [str(HERE / "start-systemd")])
        assert result.returncode == 0, result.stderr + booted.console()
        yield Host(int(result.stdout), partial(run_on, machine))


def commands_in(page: str, heading: str) -> list[str]:
    """The shell blocks under a heading of a page in docs/."""
    text = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks: list[str] = re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)
    assert blocks
    return blocks
