"""Boots guests. Each sees the host's files, and has the devices rxe0 on eth0 and rxe1 on eth1."""

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from . import image

RAILS = 2
# Code that uses these features runs slower under emulation than code that does without.
PROCESSOR = "max,-erms,-fsrm,-smap,-la57,-avx,-avx2"
QEMU = [
    *["qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", PROCESSOR, "-m", "2048"],
    *["-nodefaults", "-display", "none", "-no-reboot"],
    # On a busy host the kernel's check of its timer sees too few ticks, and panics.
    *["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"],
]


def address(rail: int, host: int) -> str:
    """The address of host 1, 2, ... on a rail. The rails lead nowhere else."""
    return f"10.71.{rail}.{host}"


class Guest:
    """A guest that runs one command, in the current directory, and powers off.

    `directory` is created, and is the only place on the host that the guest can write to: it is
    /lab/exchange there. The command's output goes to `output`, by default ours.
    """

    def __init__(
        self,
        directory: Path,
        command: Sequence[str],
        *,
        host: int = 1,
        processors: int = 2,
        kernel: str = image.USUAL_KERNEL,
        devices: Sequence[str] = (),
        output: int | None = None,
    ) -> None:
        self.directory = directory
        built = image.prepare(kernel)
        self._write_job(built, command, host)
        # QEMU must not outlive us, however we end.
        arguments = ["setpriv", "--pdeathsig", "KILL", *QEMU, "-smp", str(processors)]
        arguments += ["-kernel", str(built.kernel), "-initrd", str(built.initramfs)]
        arguments += ["-serial", f"file:{directory}/console", "-serial", "stdio"]
        arguments += _share("host", Path("/"), "readonly=on,multidevs=remap")
        arguments += _share("exchange", directory, "multidevs=remap")
        self._qemu = subprocess.Popen(
            [*arguments, *devices], stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    def _write_job(self, built: image.Image, command: Sequence[str], host: int) -> None:
        self.directory.mkdir()
        shutil.copy(image.HERE / "boot", self.directory)
        addresses = " ".join(address(rail, host) for rail in range(RAILS))
        settings = f"MODULES={shlex.quote(str(built.modules))}\nADDRESSES='{addresses}'\n"
        (self.directory / "settings").write_text(settings)
        job = f"cd {shlex.quote(os.getcwd())} && exec {shlex.join(command)}\n"
        (self.directory / "job").write_text(job)

    def check_running(self) -> None:
        if self._qemu.poll() is not None:
            raise self._ended_early()

    def wait(self) -> int:
        """Waits for the guest to power off, and returns the command's status."""
        self._qemu.wait()
        try:
            return int((self.directory / "status").read_text())
        except FileNotFoundError:
            raise self._ended_early() from None

    def stop(self) -> None:
        self._qemu.kill()
        self._qemu.wait()

    def console(self) -> str:
        """What the kernel and the boot scripts have printed."""
        path = self.directory / "console"
        return path.read_text(errors="replace") if path.exists() else ""

    def _ended_early(self) -> image.LabError:
        return image.LabError(f"the guest ended before its command did\n{self.console()}")


def serial_port(socket_path: Path) -> list[str]:
    """Devices that connect the guest's /dev/vport*p1 to a listening Unix socket."""
    return [
        *["-chardev", f"socket,id=port,path={socket_path}"],
        *["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=port"],
    ]


def cables(directory: Path, host: int) -> list[str]:
    """Devices that join host 1 to host 2 on every rail. Call for host 2 once host 1 is started."""
    devices = []
    for rail in range(RAILS):
        path = directory / f"rail{rail}"
        if host == 2:
            _wait_for_socket(path)
        end = f"server={'on' if host == 1 else 'off'},addr.type=unix,addr.path={path}"
        card = f"mac=52:54:00:71:{rail:02}:{host:02},rx_queue_size=1024,romfile="
        devices += ["-netdev", f"stream,id=rail{rail},{end}"]
        devices += ["-device", f"virtio-net-pci,netdev=rail{rail},{card}"]
    return devices


def _wait_for_socket(path: Path) -> None:
    deadline = time.monotonic() + 30
    while not path.exists():
        if time.monotonic() > deadline:
            raise image.LabError(f"the first guest never listened on {path}")
        time.sleep(0.05)


def _share(tag: str, path: Path, options: str) -> list[str]:
    return ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,{options}"]
