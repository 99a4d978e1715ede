"""What a CSI volume costs: the time to publish it, and a pod's speed beside its node's."""

import re
from datetime import datetime
from pathlib import Path
from statistics import median

from kubelab import cluster as clusters
from kubelab import images, machines, pods
from kubelab.installation import MOUNT, Installation
from kubelab.nodes import Node
from rig.remote.content import File

from . import patterns
from .remote import loader
from .results import Result, Table, UnavailableError, at_least, at_most
from .settings import Settings

PUBLISHES = 20
WANTED_MILLISECONDS = 100
WANTED_RATIO = 0.95
PATTERNS = ["seq", "direct", "mmap"]
TURNS_PER_RUN = 3
LOADER = "registry.example/load:1"


def _logged_at(node: Node, pod: str, words: str) -> datetime:
    log = node.host.path("/var/log/kubelet.log").read_text()
    line = re.search(rf'^I\d+ (\S+) .*{words} for volume \\"model.*/{pod}"$', log, re.MULTILINE)
    assert line, f"the kubelet has not logged {words} for {pod}"
    return datetime.strptime(line[1], "%H:%M:%S.%f")


def _milliseconds_to_publish(installation: Installation) -> float:
    """By the kubelet's own log, for a model that the node has never looked up."""
    pod = installation.idler(pods.inline(installation.new_model()[0]))
    pod.wait_until_ready()
    pod.remove()
    start = _logged_at(installation.node, pod.name, "MountVolume started")
    end = _logged_at(installation.node, pod.name, "MountVolume.SetUp succeeded")
    return (end - start).total_seconds() % (24 * 3600) * 1000


def _speeds(installation: Installation, settings: Settings) -> Table:
    """Each load is of a file that has just left the node's page cache."""
    file, host = File("weights", settings.size), installation.node.host
    installation.write("large", [file])
    layers = [*images.base_layers(), images.layer({"/usr/bin/load": Path(patterns.PROGRAM)})]
    installation.cluster.load(images.archive(images.Image(LOADER, layers, [])))
    pod = installation.idler(pods.inline("large"), image=LOADER)
    pod.wait_until_ready()
    on_node = f"{MOUNT}/large/{file.name}"
    sides = {
        "node": (host.sh, "/build/bench/load", on_node),
        "pod": (pod.sh, "load", f"{pods.MODEL}/{file.name}"),
    }

    def rate(side: str, pattern: str) -> float:
        run, program, path = sides[side]
        host.sh(f"dd if={on_node} iflag=nocache count=0")
        return loader.parse(
            pattern, run(f"{program} {pattern} {path} {patterns.AMPLE_SECONDS} 0")
        ).rate

    table = Table("MiB/s, over TCP", ["", *sides, "pod / node"], [])
    rate("node", PATTERNS[0])  # This fills the store's arena.
    for pattern in PATTERNS:
        turns = [
            {side: rate(side, pattern) for side in sorted(sides, reverse=bool(turn % 2))}
            for turn in range(TURNS_PER_RUN * settings.runs)
        ]
        ratio = median(turn["pod"] / turn["node"] for turn in turns)
        table.rows.append(
            [pattern, *(median(turn[side] for turn in turns) for side in sides), ratio]
        )
    return table


def run(settings: Settings) -> Result:
    if reason := machines.missing_prerequisite():
        raise UnavailableError(reason)
    with clusters.running(2) as cluster:
        installation = Installation(cluster)
        installation.place(stores=cluster.nodes[:1], mounts=cluster.nodes[1:])
        stores = {"memory": f"{2 * settings.mib}Mi"}
        installation.helm(stores=stores, nodes={"memory": "1Gi", "cacheDir": ""})
        times = [_milliseconds_to_publish(installation) for _ in range(PUBLISHES)]
        speeds = _speeds(installation, settings)
    publishing = Table("Milliseconds", ["", "times", "median", "worst"], [])
    publishing.rows.append(["publishing a volume", len(times), median(times), max(times)])
    targets = [at_most("publishing a volume, worst, ms", max(times), WANTED_MILLISECONDS)]
    targets += [
        at_least(f"{row[0]}: pod / node", float(row[-1]), WANTED_RATIO) for row in speeds.rows
    ]
    return Result([publishing, speeds], targets)
