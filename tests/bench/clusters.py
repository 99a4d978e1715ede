"""Clusters in private namespaces, which end with everything that was started in them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rig import sites
from rig.cluster import Cluster
from rig.programs import Server
from rig.remote.content import File

LOOPBACK = "127.0.0.1"


@contextmanager
def on_site(site: sites.Site) -> Iterator[Cluster]:
    cluster = Cluster(site)
    try:
        yield cluster
    except Exception:
        print(cluster.describe()[-20_000:], file=sys.stderr)
        raise
    cluster.stop()


@contextmanager
def on_loopback() -> Iterator[Cluster]:
    """One machine is both server and client."""
    with (
        sites.in_namespaces() as site,
        on_site(sites.Site(site.client, site.client, has_verbs=False)) as cluster,
    ):
        yield cluster


@contextmanager
def on_two_rails() -> Iterator[Cluster]:
    with sites.in_namespaces() as site, on_site(site) as cluster:
        yield cluster


def serve_on_loopback(
    cluster: Cluster, file: File, memory: int | None = None, root: str = "models"
) -> Server:
    """A server with the product's defaults instead of the rig's, and the file's digest known."""
    server = cluster.serve(root, addresses=[LOOPBACK], memory=memory)
    cluster.prepare(server, file)
    return server


def serve_replicas(cluster: Cluster, files: list[File], count: int, **options: Any) -> list[Server]:
    """Servers on both rails, each with its own copy of the files and their digests known."""
    addresses = [sites.server_address(rail) for rail in range(2)]
    servers = []
    for index in range(count):
        servers.append(cluster.serve(f"replica{index}", addresses=addresses, **options))
        for file in files:
            cluster.publish(file, f"replica{index}")
    for server in servers:
        for file in files:
            cluster.prepare(server, file)
    return servers
