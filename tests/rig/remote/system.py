"""Parts of an installed system, laid over the real ones in the machine's own mount namespace."""

import os
import socket
import threading
from pathlib import Path

from .processes import run

_syslog: list[str] = []


def add_mount_helper(program: str, directory: str) -> None:
    """Puts the helper's two names where mount(8) looks for them."""
    os.mkdir(directory)
    for name in "mount.rdmafs", "mount.fuse.rdmafs":
        os.symlink(program, Path(directory, name))
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    run("mount", "--no-mtab", "-t", "overlay", "-o", f"lowerdir={directory}:/sbin", "sbin", "/sbin")


def start_syslog(directory: str) -> None:
    """Replaces /dev by one whose /dev/log leads to `syslog_lines`."""
    os.mkdir(directory)
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", directory)
    for name in "null", "zero", "urandom", "fuse":
        Path(directory, name).touch()
        run("mount", "--no-mtab", "--bind", f"/dev/{name}", f"{directory}/{name}")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(f"{directory}/log")
    run("mount", "--no-mtab", "--move", directory, "/dev")
    threading.Thread(target=_receive, args=(listener,), daemon=True).start()


def _receive(listener: socket.socket) -> None:
    while True:
        _syslog.append(listener.recv(4096).decode(errors="replace"))


def syslog_lines() -> list[str]:
    return list(_syslog)
