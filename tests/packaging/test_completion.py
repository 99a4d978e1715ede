"""Presses keys in a real bash, since readline decides where a word begins."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest

from rig.cluster import build_directory, program
from rig.waiting import PATIENCE_SECONDS

SCRIPT = Path(__file__).resolve().parents[2] / "packaging/completion/rdmafs.bash"
TAB, INSERT_ALL, START_OF_LINE = "\t", "\x1b*", "\x01"


class Shell:
    def __init__(self, directory):
        startup = directory / ".bashrc"
        startup.write_text(f". /usr/share/bash-completion/bash_completion; . '{SCRIPT}'; PS1='> '")
        path = f"{build_directory()}/bin:/usr/bin:/bin"
        self.terminal, theirs = pty.openpty()
        self.bash = subprocess.Popen(
            ["bash", "--noprofile", "--rcfile", startup, "-i"],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=directory,
            env={"PATH": path, "HOME": str(directory), "TERM": "dumb", "INPUTRC": "/dev/null"},
            start_new_session=True,
        )
        os.close(theirs)
        self.read_until("> ")

    def read_until(self, pattern):
        output = ""
        while not (match := re.search(pattern, output, re.S)):
            assert select.select([self.terminal], [], [], PATIENCE_SECONDS)[0], output
            output += os.read(self.terminal, 65536).decode()
        return match

    def line_after(self, keys):
        os.write(self.terminal, f"{keys}'{START_OF_LINE}printf '<%s>\\n' '\n".encode())
        return self.read_until(r"\n<([^\n]*)>\r\n.*> ")[1]

    def offers(self, typed):
        return set(self.line_after(typed + INSERT_ALL).split()[len(typed.split(" ")) - 1 :])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("completion")
    (directory / "models").mkdir()
    (directory / "model.key").touch()
    return directory


@pytest.fixture(scope="module")
def shell(directory):
    shell = Shell(directory)
    yield shell
    shell.bash.kill()
    shell.bash.wait()
    os.close(shell.terminal)


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("rdmafs a,b:/m mod", "els/"),
        ("rdmafs a:/m models -o transp", "ort="),
        ("rdmafs a:/m models -o qps=2,transport=ve", "rbs "),
        ("rdmafs a:/m models -o qps=2,ro,allow_o", "ther "),
        ("rdmafs a:/m models -o devices=a:b,cache_d", "ir="),
        ("rdmafs a:/m models -o cache_dir=mod", "els/"),
        ("rdmafs a:/m models -o key_file=model.", "key "),
        ("rdmafs a:/m models -o qps=mod", ""),
        ("rdmafs-server --key-f", "ile "),
        ("rdmafs-server --key-file model.", "key "),
        ("rdmafs-server --state-dir=mod", "els/"),
        ("rdmafs-server --memory mod", ""),
        ("rdmafs-server --insecure name=mod", "els/"),
        ("rdmafsctl -m mod", "els/"),
        ("rdmafsctl -s model.key --json ca", "che "),
        ("rdmafsctl cache ev", "ict "),
        ("rdmafsctl cache evict --a", "ll "),
        ("rdmafsctl warm --p", "in "),
        ("rdmafsctl warm --pin model.", "key "),
        ("rdmafsctl fault qp", "_error "),
        ("rdmafsctl fault cle", "ar "),
    ],
)
def test_tab(shell, typed, added):
    assert shell.line_after(typed + TAB) == typed + added


@pytest.mark.parametrize("typed", ["rdmafs a:/m models -o ", "rdmafs-server --", "rdmafsctl "])
def test_everything_in_help_is_offered(shell, typed):
    text = subprocess.check_output([program(typed.split()[0]), "--help"], text=True)
    listed = {
        line.split()[0].split("=")[0] for line in text.splitlines() if re.match(r"  \S", line)
    }
    offered = {word.rstrip("=") for word in shell.offers(typed)}
    assert len(listed) > 5
    assert offered - {"--help", "--version"} == listed
