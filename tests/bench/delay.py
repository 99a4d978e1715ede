"""Cold mapped loads with a millisecond added to every READ."""

from rig.cluster import Cluster
from rig.programs import Server
from rig.remote.content import File

from . import clusters, patterns
from .results import Result, Table, at_least, medians
from .settings import Settings


def run(settings: Settings) -> Result:
    table = Table("MiB/s", ["", "no delay", "1 ms"], [])
    result = Result([table])
    with clusters.on_loopback() as cluster:
        file = cluster.publish(File("model", settings.size))
        server = clusters.serve_on_loopback(cluster, file)
        _rate(cluster, server, file, "direct", 0)  # Fills the server's memory.
        for pattern in patterns.MAPPED:
            turns = [
                [_rate(cluster, server, file, pattern, delay_us) for delay_us in (0, 1000)]
                for _ in range(settings.runs)
            ]
            plain, delayed = medians(turns)
            table.rows.append([pattern, plain, delayed])
            result.targets.append(at_least(f"{pattern}, delayed / not", delayed / plain, 0.8))
    return result


def _rate(cluster: Cluster, server: Server, file: File, pattern: str, delay_us: int) -> float:
    mount = cluster.mount(server, memory=None)
    if delay_us:
        mount.fault("delay", link="all", delay_us=delay_us)
    rate = patterns.load(mount.machine, pattern, mount.path(file.name)).rate
    mount.unmount()
    return rate
