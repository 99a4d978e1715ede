"""The kernel's NFS over RDMA, between two guests."""

from collections.abc import Iterator
from contextlib import contextmanager

from rig.cluster import Cluster
from rig.sites import client_address, server_address

from .systems import find

PORT = 20049


def is_installed() -> bool:
    return all(map(find, ["exportfs", "rpc.mountd", "rpc.nfsd"]))


def serve(cluster: Cluster, root: str) -> None:
    """Serves until the guest powers off."""
    server = cluster.site.server
    for machine in server, cluster.site.client:
        machine.run("modprobe", "--all", "nfsd", "nfsv4", "rpcrdma")
    server.run("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    server.run("mkdir", "-p", "/var/lib/nfs/v4recovery")
    server.run("touch", "/var/lib/nfs/etab", "/var/lib/nfs/rmtab")
    options = "ro,fsid=0,insecure,no_root_squash,no_subtree_check"
    server.run(find("exportfs"), "-i", "-o", options, f"{client_address(0)}:{root}")
    server.run(find("rpc.mountd"), "--no-nfs-version", "3")
    times = ["--grace-time", "10", "--lease-time", "10"]
    server.run(find("rpc.nfsd"), "--no-nfs-version", "3", *times, f"--rdma={PORT}")


@contextmanager
def mounted(cluster: Cluster) -> Iterator[str]:
    client = cluster.site.client
    point = cluster.directory(client, "nfs")
    addresses = f"addr={server_address(0)},clientaddr={client_address(0)}"
    options = f"ro,vers=4.2,proto=rdma,port={PORT},{addresses}"
    client.run("mount", "-i", "-t", "nfs4", "-o", options, f"{server_address(0)}:/", point)
    try:
        yield point
    finally:
        client.run("umount", "-i", point)
