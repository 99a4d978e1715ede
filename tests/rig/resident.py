"""Mounts with resident files."""

from typing import Any

from .cluster import Cluster
from .mounts import Mount
from .prerequisites import require
from .programs import Json, Server
from .remote.content import MIB, File, shard_name
from .waiting import wait_until

# The budget holds two of these, and no third.
SHARD_SIZE = 6 * MIB + 123
ROOM_FOR_TWO = "14M"


def mount_resident(cluster: Cluster, *servers: Server, **arguments: Any) -> Mount:
    mount = cluster.mount(*servers, **({"resident": "128M", "resident_min": "4M"} | arguments))
    require(resident(mount)["reason"])
    return mount


def resident(mount: Mount) -> Json:
    stats: Json = mount.stats()["resident"]
    return stats


def fetched(mount: Mount) -> int:
    count: int = mount.stats()["bytes"]["remote"]
    return count


def wait_for(mount: Mount, **wanted: int) -> None:
    """Waits until these fields of the stats of resident files have these values."""
    wait_until(f"resident has {wanted}", lambda: wanted.items() <= resident(mount).items())


def publish_shards(cluster: Cluster, count: int) -> list[File]:
    files = [File(shard_name(index, count), SHARD_SIZE, index) for index in range(count)]
    return [cluster.publish(file) for file in files]
