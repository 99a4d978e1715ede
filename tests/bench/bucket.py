"""An export on `rclone mount`, beside reading that mount itself."""

from rig.buckets import Bucket, missing_rclone
from rig.cluster import Cluster
from rig.remote.content import File

from . import clusters, patterns
from .results import Result, Table, UnavailableError, at_least, medians
from .settings import Settings

DELAYS_MS = (0, 20)


def run(settings: Settings) -> Result:
    if reason := missing_rclone():
        raise UnavailableError(reason)
    columns = ["delay, ms", "rclone, MiB/s", "requests", "through rdmafs, MiB/s", "requests"]
    table = Table("A cold `seq` read", columns, [])
    result = Result([table])
    with clusters.on_loopback() as cluster:
        file = cluster.publish(File("model.safetensors", settings.size), Bucket.OBJECTS)
        bucket = Bucket(cluster)
        for delay_ms in DELAYS_MS:
            bucket.delay_answers(delay_ms / 1000)
            turns = [
                [*_read(cluster, bucket, file, False), *_read(cluster, bucket, file, True)]
                for _ in range(settings.runs)
            ]
            figures = medians(turns)
            table.rows.append([delay_ms, *figures])
            ratio = figures[2] / figures[0]
            result.targets.append(at_least(f"{delay_ms} ms: rdmafs / rclone", ratio, 0.7))
    return result


def _read(cluster: Cluster, bucket: Bucket, file: File, exported: bool) -> tuple[float, int]:
    """The rate, and the HTTP requests. Every process but the S3 server is new."""
    bucket.mount()
    server = cluster.serve(addresses=[clusters.LOOPBACK], memory=None) if exported else None
    mount = cluster.mount(server, memory=None) if server else None
    before = bucket.requests()
    path = f"{mount.point if mount else bucket.point}/{file.name}"
    rate = patterns.load(cluster.site.client, "seq", path).rate
    requests = bucket.requests() - before
    if server and mount:
        mount.unmount()
        assert not server.process.terminate()
    bucket.unmount()
    return rate, requests
