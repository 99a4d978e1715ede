"""Runs a program on a terminal of its own."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios


def _read_some(terminal: int) -> bytes:
    if not select.select([terminal], [], [], 30)[0]:
        raise AssertionError("the program neither writes nor ends")
    try:
        return os.read(terminal, 65536)
    except OSError:
        return b""


def run(command: list[str], rows: int = 24, quit_after: str | None = None) -> tuple[int, str]:
    """The status and output, 80 columns wide. Types q once `quit_after` has been written."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, 80, 0, 0))
    modes = termios.tcgetattr(ours)
    command = ["setsid", "--ctty", "env", "-u", "NO_COLOR", "TERM=xterm", *command]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        output = b""
        while more := _read_some(ours):
            output += more
            if quit_after and quit_after.encode() in output:
                os.write(ours, b"q")
                quit_after = None
    assert termios.tcgetattr(ours) == modes, "the terminal was not put back"
    os.close(ours)
    return child.returncode, output.decode()
