"""Files whose bytes follow from a seed, so that any machine can check any part of one."""

import functools
import os
import random
from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20

# A prime, so that no two pages of a file are equal unless they are about 1 GiB apart.
_PERIOD = 262_147


@functools.lru_cache(maxsize=16)
def _noise(seed: int) -> bytes:
    """Enough periods that a MiB from any place in the first is one piece."""
    return random.Random(seed).randbytes(_PERIOD) * (MIB // _PERIOD + 2)


@dataclass(frozen=True)
class File:
    """`size` bytes in all: the header, then seeded noise."""

    name: str
    size: int
    seed: int = 0
    header: bytes = b""

    def bytes_at(self, offset: int, length: int) -> bytes:
        length = max(0, min(length, self.size - offset))
        head = self.header[offset : offset + length]
        start, rest = (offset + len(head)) % _PERIOD, length - len(head)
        noise = _noise(self.seed)
        return head + (noise * ((start + rest) // len(noise) + 1))[start : start + rest]

    def check(self, offset: int, length: int, got: bytes) -> None:
        """Raises unless `got` is what a read of `length` bytes at `offset` must return."""
        is_noise = offset >= len(self.header) and len(got) == min(length, self.size - offset)
        if is_noise and _noise(self.seed).startswith(got, offset % _PERIOD):
            return
        wanted = self.bytes_at(offset, length)
        where = f"{self.name}: read of {length} bytes at {offset}"
        if len(got) != len(wanted):
            raise AssertionError(f"{where} returned {len(got)} bytes, not {len(wanted)}")
        if got != wanted:
            first = next(index for index in range(len(got)) if got[index] != wanted[index])
            raise AssertionError(f"{where} has wrong bytes from {offset + first}")


def shard_name(index: int, count: int) -> str:
    """`index` counts from 0."""
    return f"model-{index + 1:05}-of-{count:05}.safetensors"


def write(root: str, file: File) -> None:
    """Creates the file, or overwrites it in place without truncating it."""
    path = os.path.join(root, file.name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as stream:
        for offset in range(0, file.size, MIB):
            stream.write(file.bytes_at(offset, MIB))


def write_text(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
        stream.write(text)
