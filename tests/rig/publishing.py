"""Runs publish, rollback and revisions on a store whose files this process can see too."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .cluster import program
from .machine import Machine

# A name's bytes, or a symlink's target.
Content = dict[str, bytes | str]


def model(seed: int) -> Content:
    """Revisions differ only in their weights."""
    return {
        "config.json": b"{}",
        "model.safetensors": bytes([seed]) * 3000,
        "tokenizer/vocab.txt": b"words",
        "latest": "model.safetensors",
    }


def write(directory: Path, content: Content) -> Path:
    for name, value in content.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, str):
            path.symlink_to(value)
        else:
            path.write_bytes(value)
    return directory


def read(directory: Path) -> Content:
    return {
        str(path.relative_to(directory)): (
            os.readlink(path) if path.is_symlink() else path.read_bytes()
        )
        for path in directory.rglob("*")
        if path.is_symlink() or not path.is_dir()
    }


class Store:
    """Commands run in `work`, on a machine where they find only the servers that a case started."""

    def __init__(self, machine: Machine, work: Path) -> None:
        self.machine = machine
        self.work = work
        self.socket: str | None = None
        self.link = work / "models/llama"
        self.folder = work / "models/.revisions/llama"
        self.link.parent.mkdir(parents=True, exist_ok=True)

    def source(self, seed: int) -> Path:
        path = self.work / f"v{seed}"
        return path if path.exists() else write(path, model(seed))

    def execute(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        run: Any = subprocess.run
        options = {"cwd": self.work, "capture_output": True, "text": True, "errors": "replace"}
        result: subprocess.CompletedProcess[str] = self.machine.call(run, command, **options)
        assert "Sanitizer" not in result.stderr, result.stderr
        return result

    def run(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        named = ["-s", self.socket] if self.socket else []
        return self.execute(program("rdmafsctl"), *named, *words)

    def ask(self, *words: str | Path) -> dict[str, Any]:
        result = self.run("--json", *words)
        assert result.returncode == 0, result.stderr
        answer: dict[str, Any] = json.loads(result.stdout)
        return answer

    def refusal(self, *words: str | Path, status: int = 1) -> str:
        result = self.run(*words)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def publish(self, seed: int, *flags: str) -> str:
        return str(self.ask("publish", self.source(seed), self.link, *flags)["id"])

    def roll_back(self, *revision: str) -> str:
        return str(self.ask("rollback", self.link, *revision)["id"])

    def revisions(self) -> list[str]:
        return [each["id"] for each in self.ask("revisions", self.link)["revisions"]]

    def leftovers(self) -> set[str]:
        expected = {name + suffix for name in self.revisions() for suffix in ("", ".json")}
        return set(os.listdir(self.folder)) - expected - {"history.json"}
