"""Small models whose revisions share their names, sizes and times, and loads of them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from .cluster import Cluster
from .mounts import Mount
from .remote.content import KIB, MIB, File, shard_name

SHARDS = 3


@dataclass(frozen=True)
class Revision:
    """The shards of two revisions differ only after their first `common` bytes."""

    seed: int
    directory: str = "llama"
    common: int = 0

    @property
    def config(self) -> File:
        return File(f"{self.directory}/config.json", 2, header=b"{}")

    @property
    def shards(self) -> list[File]:
        return [
            File(
                f"{self.directory}/{shard_name(index, SHARDS)}",
                2 * MIB + 64 * KIB,
                seed=10 * self.seed + index,
                header=bytes([index + 1]) * self.common,
            )
            for index in range(SHARDS)
        ]

    @property
    def files(self) -> list[File]:
        return [self.config, *self.shards]

    @property
    def names(self) -> list[str]:
        return sorted(os.path.basename(file.name) for file in self.files)

    def at(self, directory: str) -> "Revision":
        return replace(self, directory=directory)

    def write(self, cluster: Cluster, root: str, count: int | None = None) -> "Revision":
        """Writes the first `count` files, or all."""
        for file in self.files[:count]:
            cluster.publish(file, root)
            cluster.site.server.call(os.utime, Path(cluster.root(root), file.name), (9, 9))
        return self

    def load(self, mount: Mount) -> None:
        """Raises unless the mount has exactly this revision."""
        assert sorted(mount.machine.call(os.listdir, mount.path(self.directory))) == self.names
        for file in self.files:
            assert mount.read_all(file) == file.size
