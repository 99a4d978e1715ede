"""The figures of `loops` on real cards between two hosts, beside ib_read_bw."""

import os
import shlex
from statistics import median

from rig import sites
from rig.cluster import Cluster, program
from rig.machine import Machine
from rig.programs import Json
from rig.remote import content

from . import library, loops, perftest
from .loops import Setup
from .results import Cell, Result, Table, UnavailableError, at_least, medians
from .settings import Settings

READS_AT_ONCE = 16


def run(settings: Settings) -> Result:
    if not settings.cards:
        raise UnavailableError("it needs --cards ADDRESS")
    shell = shlex.split(settings.shell) if settings.shell else ["ssh", settings.cards]
    with sites.on_hosts(shell) as site:
        _check_host(site.server, f"the host that `{shlex.join(shell)}` reaches")
        _check_host(site.client, "this host")
        cluster = Cluster(site)
        try:
            return _measure(_set_up(cluster, settings.cards, settings), settings)
        finally:
            cluster.stop()


def _check_host(machine: Machine, name: str) -> None:
    try:
        for needed in program("rdmafs-server"), "ib_read_bw", "rdma":
            machine.run("sh", "-c", f"command -v {needed} || ! echo '{needed} is missing' >&2")
    except AssertionError as error:
        raise RuntimeError(
            f"{name} needs this checkout at the same path, `make bench-programs`, and the "
            f"packages perftest and iproute2: {error}"
        ) from None


def _set_up(cluster: Cluster, address: str, settings: Settings) -> Setup:
    """The server listens on every port, so it has a key."""
    key, site = os.urandom(32).hex(), cluster.site
    for machine in site.server, site.client:
        machine.call(content.write_text, cluster.path(machine, "key"), key)
    options: Json = {"transport": "verbs", "key_file": cluster.path(site.client, "key")}
    for word in filter(None, settings.mount_options.split(",")):
        name, _, value = word.partition("=")
        options[name] = value or True
    listen, address = ("[::]", f"[{address}]") if ":" in address else ("0.0.0.0", address)
    server_options = {"key_file": cluster.path(site.server, "key")}
    return Setup(
        cluster, loops.publish(cluster, settings), listen, address, server_options, options
    )


def _measure(setup: Setup, settings: Settings) -> Result:
    result, figures = loops.measure(setup, settings)
    cluster, file = setup.cluster, setup.file
    options = ",".join(
        name if value is True else f"{name}={value}" for name, value in setup.mount_options.items()
    )
    with setup.served() as server:
        with setup.mounted(server) as mount:
            setup.read(mount)  # Fills the server's memory.
            links = mount.links(state="ok")
        rails = {
            link["remote"].rpartition(":")[0].strip("[]"): link["device"]
            for link in links
            if link["device"]
        }
        if not rails:
            raise RuntimeError("no link is on verbs, so there is nothing to compare")
        ours, wire = medians(
            [
                [
                    library.through_library(cluster, server, file, 3, options)[0],
                    perftest.read_bandwidth(cluster, rails, file.size, READS_AT_ONCE),
                ]
                for _ in range(settings.runs)
            ]
        )
    rows: list[list[Cell]] = [[load, median(rates)] for load, rates in figures.rates.items()]
    rows += [["the library", ours], [f"`ib_read_bw`, on {len(rails)} rails at once", wire]]
    result.tables.insert(0, Table("Speed on verbs", ["", "MiB/s"], rows))
    result.targets.append(at_least("library / `ib_read_bw`", ours / wire, 0.9))
    result.notes += [
        f"Rails: {', '.join(f'{device} to {address}' for address, device in rails.items())}.",
        _describe(cluster, cluster.site.client, "Client"),
        _describe(cluster, cluster.site.server, "Server"),
    ]
    return result


def _describe(cluster: Cluster, machine: Machine, role: str) -> str:
    script = f"""{shlex.quote(program("rdmafsctl"))} --version; uname -sr
        lscpu | grep -E '^(Model name|CPU.s.|NUMA node.s.):'
        cd /sys/class/infiniband && grep -s . */board_id */fw_ver */device/numa_node */ports/*/rate
    """
    return f"{role}:\n\n```\n{cluster.run(machine, 'sh', '-c', script)[1]}```"
