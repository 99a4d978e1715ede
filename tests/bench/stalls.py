"""How long a reader waits when a path fails, and how soon a healed path is used again."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from statistics import median

from rig import rails
from rig.cluster import Cluster
from rig.mounts import Mount
from rig.programs import Json, Server
from rig.remote.content import File
from rig.waiting import PATIENCE_SECONDS, wait_until

from . import clusters, faults
from .remote import readers
from .results import Result, Table, at_most, none
from .settings import Settings

HEALED_MILLISECONDS = 2000


@dataclass(frozen=True)
class Outage:
    """`hits` picks the links that the fault takes away."""

    fault: faults.Fault
    hits: Callable[[Json], bool]
    seconds: float
    wanted_milliseconds: int


def _outages(cluster: Cluster, mount: Mount, server: Server, rail: int) -> dict[str, Outage]:
    link_id = max(mount.links(server=server.endpoint), key=itemgetter("weight"))["id"]

    def of_server(link: Json) -> bool:
        return bool(link["server"] == server.endpoint)

    def is_busiest(link: Json) -> bool:
        return bool(link["id"] == link_id)

    def on_rail(link: Json) -> bool:
        return faults.rail_of(link) == rail

    broken = faults.injected(mount, "unreachable", link_id)
    return {
        "broken link": Outage(broken, is_busiest, 0.5, 100),
        "killed server": Outage(faults.killed(cluster, server), of_server, 0.5, 100),
        "frozen server": Outage(faults.frozen(server), of_server, 2.5, 2000),
        "silent rail": Outage(rails.silenced(cluster.site, rail), on_rail, 2.5, 2000),
    }


def run(settings: Settings) -> Result:
    file = File("model", settings.size // 2)
    trials: dict[str, list[tuple[float, float]]] = {}
    with clusters.on_two_rails() as cluster:
        servers = clusters.serve_replicas(cluster, [file], 2, memory=None)
        mount = cluster.mount(*servers, memory=None)
        mount.machine.call(readers.start, mount.point, [readers.Habit(file, "direct")], 0)
        _read_on(mount, 2 * file.size, 0)
        _take_stall(mount)
        _read_on(mount, file.size, 1)
        calm = _take_stall(mount)
        for turn in range(settings.runs):
            outages = _outages(cluster, mount, servers[turn % 2], turn % 2)
            for name, outage in outages.items():
                trials.setdefault(name, []).append(_suffer(mount, outage, file.size))
        (tally,) = mount.machine.call(readers.stop)
    columns = ["", "longest stall, median", "worst", "healed path in use after, median", "worst"]
    table = Table("Milliseconds, over TCP", columns, [["no fault", calm, calm, "", ""]])
    result = Result([table], [none("bad reads", len(tally.wrong + tally.failed))])
    for name, outage in outages.items():
        stalls, returns = zip(*trials[name], strict=True)
        table.rows.append([name, median(stalls), max(stalls), median(returns), max(returns)])
        result.targets += [
            at_most(f"{name}: stall, ms", max(stalls), outage.wanted_milliseconds),
            at_most(f"{name}: in use again, ms", max(returns), HEALED_MILLISECONDS),
        ]
    return result


def _suffer(mount: Mount, outage: Outage, size: int) -> tuple[float, float]:
    """The longest stall, and the time from healing to use, in milliseconds."""
    _take_stall(mount)
    with outage.fault:
        _read_on(mount, size, outage.seconds)
        before = _carried(mount, outage)
        healing = time.monotonic()
    while _carried(mount, outage) <= before and time.monotonic() < healing + PATIENCE_SECONDS:
        time.sleep(0.01)
    returned = time.monotonic() - healing
    mount.wait_until_healthy()
    _read_on(mount, size, 0)
    return _take_stall(mount), returned * 1000


def _carried(mount: Mount, outage: Outage) -> int:
    return sum(link["bytes"] for link in mount.links() if outage.hits(link))


def _take_stall(mount: Mount) -> float:
    return mount.machine.call(readers.take_longest_stall) * 1000


def _read_on(mount: Mount, amount: int, seconds: float) -> None:
    """Waits for this many bytes and for this long."""

    def progress() -> int:
        return mount.machine.call(readers.tallies)[0].bytes_read

    goal = progress() + amount
    time.sleep(seconds)
    wait_until("the reader advances", lambda: progress() >= goal)
