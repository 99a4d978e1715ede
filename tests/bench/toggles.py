"""What the fault toggles cost while none is armed.

They cannot be compiled out, and faults=off only refuses the command, so there is nothing to
compare with. Instead perf tells which share of the mount's time is spent in their code.
"""

from rig.cluster import build_directory
from rig.remote.content import File

from . import clusters, patterns, systems
from .results import Result, Table, UnavailableError, at_most
from .settings import Settings


def run(settings: Settings) -> Result:
    if not systems.find("perf"):
        raise UnavailableError("perf is not installed")
    with clusters.on_loopback() as cluster:
        machine = cluster.site.client
        file = cluster.publish(File("model", settings.size // 2))
        mount = cluster.mount(clusters.serve_on_loopback(cluster, file), memory=None)
        data = cluster.path(machine, "perf.data")
        record = ["perf", "record", "--event=cpu-clock", "--freq=10000", "--no-buildid"]
        record += [f"--output={data}", f"--pid={mount.stats()['pid']}", "--", patterns.PROGRAM]
        listing = ["perf", "script", f"--input={data}", "--fields=ip,sym"]
        objects = str(build_directory() / "obj/transport/provider/fault.o")
        own = set(cluster.run(machine, "nm", "--defined-only", "-j", objects)[1].split())
        table = Table("Samples of the mount's time", ["", "in all", "in the toggles"], [])
        result = Result([table])
        for pattern in "direct", "rand4k":
            status, output = cluster.run(machine, *record, pattern, mount.path(file.name), "5", "0")
            if status:
                raise UnavailableError(f"perf cannot record here: {output.strip()}")
            symbols = [line.split()[-1] for line in cluster.run(machine, *listing)[1].splitlines()]
            hits = sum(symbol in own for symbol in symbols)
            table.rows.append([pattern, len(symbols), hits])
            result.targets.append(at_most(f"{pattern}: share, %", 100 * hits / len(symbols), 1))
    return result
