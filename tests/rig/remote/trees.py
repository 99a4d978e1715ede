"""Seeded directory trees, and descriptions by which to compare two trees."""

import os
import random
import stat
import zlib

_STEMS = ["shard", "with space", "größe", "tab\there", ".hidden", "x" * 240, os.fsdecode(b"\xc3(")]


def grow(root: str, seed: int, entries: int) -> None:
    """Fills root with directories, symbolic links and small files."""
    generator = random.Random(seed)
    directories = [root]
    for number in range(entries):
        name = f"{generator.choice(_STEMS)}-{number}"
        path = os.path.join(generator.choice(directories), name)
        kind = generator.random()
        if kind < 0.15 and len(path) < 1000:
            os.mkdir(path)
            directories.append(path)
        elif kind < 0.3:
            os.symlink(generator.choice(["..", "/absent", name[::-1], "a/" * 400]), path)
        else:
            with open(path, "wb") as stream:
                stream.write(generator.randbytes(generator.choice([0, 1, 4096, 9001])))
            os.chmod(path, generator.choice([0o644, 0o444, 0o755, 0o600]))


def touch_all(directory: str, names: list[str]) -> None:
    for name in names:
        os.mknod(os.path.join(directory, name), stat.S_IFREG | 0o644)


def link_all(path: str, names: list[str]) -> None:
    for name in names:
        os.link(path, os.path.join(os.path.dirname(path), name))


def describe(root: str) -> dict[str, tuple[object, ...]]:
    """Everything that a reader can learn about each entry and that a mount must preserve."""
    described = {}
    for entry in os.scandir(root):
        status = entry.stat(follow_symlinks=False)
        facts: tuple[object, ...] = (stat.filemode(status.st_mode), status.st_mtime_ns)
        if entry.is_symlink():
            facts += (status.st_size, os.readlink(entry))
        elif entry.is_dir():
            below = describe(entry.path)
            described.update({f"{entry.name}/{name}": below[name] for name in below})
        else:
            with open(entry, "rb") as stream:
                facts += (status.st_size, zlib.crc32(stream.read()))
        described[entry.name] = facts
    return described
