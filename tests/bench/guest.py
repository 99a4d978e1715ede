"""Real verbs between two emulated guests: rdmafs beside ib_read_bw and the kernel's NFS."""

from lab import image
from rig import sites
from rig.cluster import Cluster
from rig.programs import Server
from rig.remote.content import MIB, File

from . import clusters, nfs, patterns, perftest
from .patterns import PATTERNS, UNITS
from .results import Cell, Result, Table, UnavailableError, at_least, medians
from .settings import Settings

LIMIT_SECONDS = 8


def run(settings: Settings) -> Result:
    if reason := image.missing_prerequisite():
        raise UnavailableError(reason)
    table = Table(f"Emulated Soft-RoCE, {UNITS}", ["", *PATTERNS], [])
    result = Result([table])
    with sites.in_guests() as site, clusters.on_site(site) as cluster:
        file = cluster.publish(File("model", max(settings.size // 16, 8 * MIB)))
        server = cluster.serve(memory=2 * file.size)
        cluster.prepare(server, file)
        _through_rdmafs(cluster, server, file, "direct")  # Fills the server's memory.
        direct, wire = medians(
            [
                [_through_rdmafs(cluster, server, file, "direct"), ib_read_bw(cluster, file.size)]
                for _ in range(settings.runs)
            ]
        )
        rates = {
            each: direct if each == "direct" else _through_rdmafs(cluster, server, file, each)
            for each in PATTERNS
        }
        table.rows.append(["rdmafs on verbs", *rates.values()])
        if nfs.is_installed():
            nfs.serve(cluster, server.root)
            _through_nfs(cluster, file, "rand4k", limit=0.1)  # Waits out the grace period.
            others = [_through_nfs(cluster, file, pattern, LIMIT_SECONDS) for pattern in PATTERNS]
            table.rows.append(["NFS over RDMA", *others])
        else:
            result.notes.append("nfs-kernel-server is not installed: left out.")
    cells: list[Cell] = [wire if pattern == "direct" else "" for pattern in PATTERNS]
    table.rows.append(["`ib_read_bw`", *cells])
    result.targets.append(at_least("direct / `ib_read_bw`", direct / wire, 0.7))
    return result


def _through_rdmafs(cluster: Cluster, server: Server, file: File, pattern: str) -> float:
    mount = cluster.mount(server, memory=None)
    rate = patterns.load(mount.machine, pattern, mount.path(file.name), LIMIT_SECONDS).rate
    mount.unmount()
    return rate


def _through_nfs(cluster: Cluster, file: File, pattern: str, limit: float) -> float:
    with nfs.mounted(cluster) as point:
        return patterns.load(cluster.site.client, pattern, f"{point}/{file.name}", limit).rate


def ib_read_bw(cluster: Cluster, size: int) -> float:
    """MiB/s on the first rail."""
    return perftest.read_bandwidth(cluster, {sites.server_address(0): "rxe0"}, size, depth=4)
