"""Real faults on a rail. Each lasts for a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager

from .sites import Site, client_address, server_address

_NOBODY = "02:00:00:00:00:00"


@contextmanager
def silenced(site: Site, rail: int) -> Iterator[None]:
    """Every packet is lost, both ways, and no interface shows it."""
    # Frames for a hardware address that nobody has are dropped; unlike netem, on any kernel.
    ends = [(site.client, server_address(rail)), (site.server, client_address(rail))]
    for machine, peer in ends:
        machine.run("ip", "neighbour", "replace", peer, "dev", f"eth{rail}", "lladdr", _NOBODY)
    try:
        yield
    finally:
        for machine, peer in ends:
            machine.run("ip", "neighbour", "delete", peer, "dev", f"eth{rail}")


@contextmanager
def link_down(site: Site, rail: int) -> Iterator[None]:
    """The client's port is down."""
    site.client.run("ip", "link", "set", f"eth{rail}", "down")
    try:
        yield
    finally:
        site.client.run("ip", "link", "set", f"eth{rail}", "up")
        if site.has_verbs:
            # Soft-RoCE makes no new connection on a device whose port has been down.
            with device_removed(site, rail):
                pass


@contextmanager
def device_removed(site: Site, rail: int) -> Iterator[None]:
    """The client loses what its links are bound to: the RDMA device, or for TCP the address."""
    if site.has_verbs:
        remove = ["rdma", "link", "delete", f"rxe{rail}"]
        restore = ["rdma", "link", "add", f"rxe{rail}", "type", "rxe", "netdev", f"eth{rail}"]
    else:
        address = [f"{client_address(rail)}/24", "dev", f"eth{rail}"]
        remove, restore = ["ip", "address", "delete", *address], ["ip", "address", "add", *address]
    site.client.run(*remove)
    try:
        yield
    finally:
        site.client.run(*restore)
