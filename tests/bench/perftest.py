"""What the cards give without rdmafs, by perftest's ib_read_bw."""

import re

from rig.cluster import Cluster
from rig.remote.content import MIB
from rig.waiting import wait_until

FIRST_PORT = 18515


def read_bandwidth(cluster: Cluster, rails: dict[str, str], size: int, depth: int) -> float:
    """MiB/s over all the rails at once, each of which reads `size` bytes, `depth` MiB at a time.

    `rails` gives the client's device for each of the server's addresses.
    """
    site, ports = cluster.site, range(FIRST_PORT, FIRST_PORT + len(rails))
    command = ["ib_read_bw", "--CPU-freq", "--rdma_cm", f"--size={MIB}"]
    command += [f"--iters={size // MIB}", f"--tx-depth={depth}"]
    listeners = [cluster.spawn(site.server, *command, f"--port={port}") for port in ports]

    def all_listen() -> bool:
        assert all(each.status() is None for each in listeners), [each.log() for each in listeners]
        _, listing = cluster.run(site.server, "rdma", "resource", "show", "cm_id")
        return all(f":{port}" in listing for port in ports)

    wait_until("ib_read_bw listens", all_listen)
    readers = [
        cluster.spawn(site.client, *command, f"--port={port}", f"--ib-dev={device}", address)
        for port, (address, device) in zip(ports, rails.items(), strict=True)
    ]
    total = 0.0
    for reader, listener in zip(readers, listeners, strict=True):
        assert reader.wait() == 0, reader.log()
        listener.wait()
        average = re.search(rf"^\s*{MIB}\s+\d+\s+\S+\s+(\S+)", reader.log(), re.MULTILINE)
        assert average, reader.log()
        total += float(average[1])
    return total
