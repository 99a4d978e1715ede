"""Seeded loads from a mount of two stores, each of which meets an event between two shards."""

import os
import random
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import clusters
from rig.cluster import Cluster, program
from rig.programs import Server

from . import paused_load

WHOLE, ERROR, MIXED = "one revision", "an error", "a mixture"
REPLICAS = ("equal", "lagging", "half copied")
EVENTS = ("publish", "sync", "kill")


@dataclass(frozen=True)
class Outcome:
    case: str
    kind: str
    may_fail: bool = True


class Run:
    """One load, on stores of its own. The origin has the newest revision."""

    def __init__(self, cluster: Cluster, models: Path, shards: int, seed: int) -> None:
        self.cluster = cluster
        self.machine = cluster.site.client
        self.models = models
        self.seed = seed
        self.random = random.Random(seed)
        self.pause_after = self.random.randrange(1, shards)
        self.origin, self.replica = (
            cluster.serve(root, addresses=[clusters.LOOPBACK]) for root in ("origin", "replica")
        )

    def publish(self, server: Server, revision: str, *flags: str) -> str:
        """Returns the link's new target."""
        words = ["publish", str(self.models / revision), server.path("llama"), *flags]
        status, output = self.cluster.control(server, *words)
        assert status == 0, output
        return os.readlink(server.path("llama"))

    def sync(self) -> None:
        source = f"{self.origin.endpoint}:/models"
        self.machine.run(program("rdmafsctl"), "sync", source, self.replica.root)

    def copy_half(self) -> None:
        """As rsync leaves it: some of the newest revision's files, and perhaps the link."""
        target = os.readlink(self.origin.path("llama"))
        files = sorted(Path(self.origin.path(target)).iterdir())
        os.mkdir(self.replica.path(target))
        for file in self.random.sample(files, self.random.randrange(len(files))):
            shutil.copy2(file, self.replica.path(target))
        if self.random.getrandbits(1):
            os.unlink(self.replica.path("llama"))
            os.symlink(target, self.replica.path("llama"))

    def mount(self, *servers: Server, attr_timeout: str | None = None) -> str:
        return self.cluster.mount(*servers, timeout="1s", attr_timeout=attr_timeout).path("llama")

    def load(self, path: str, case: str, event: Callable[[], object]) -> tuple[str, list[str]]:
        """The kind of outcome, and the revisions that the model has parts of."""
        report = self.cluster.path(self.machine, "report")
        pid = self.machine.call(paused_load.start, path, self.pause_after, report)
        event()
        result = self.machine.call(paused_load.finish, pid, report)
        parts = list(result.get("parts", []))
        whole = len(parts) == 1 and parts[0] in paused_load.REVISIONS
        kind = ERROR if "error" in result else WHOLE if whole else MIXED
        detail = str(result.get("error") or result["parts"])[:100]
        print(f"seed {self.seed}: {case} after shard {self.pause_after}: {kind}: {detail}")
        return kind, parts

    def resolved_once(self) -> Outcome:
        replicas, event = REPLICAS[self.seed % 3], EVENTS[self.seed // 3 % 3]
        revision_at = {self.publish(self.origin, name): name for name in ("v1", "v2")}
        self.publish(self.replica, "v1")
        if replicas == "equal":
            self.publish(self.replica, "v2")
        elif replicas == "half copied":
            self.copy_half()
        stores = self.random.sample([self.origin, self.replica], 2)
        link = self.mount(*stores, attr_timeout=self.random.choice([None, "0"]))
        path = str(self.machine.call(Path(link).readlink))
        victim = self.random.choice([stores[0], self.origin])
        removes = event == "publish" and self.random.random() < 0.3

        def happen() -> None:
            if event == "kill":
                victim.process.kill()
            else:
                self.publish(self.origin, "v3", *(["--keep=1"] if removes else []))
            if event == "sync":
                self.sync()

        case = f"replicas {replicas}, {event}"
        kind, parts = self.load(os.path.join(os.path.dirname(link), path), case, happen)
        assert kind != WHOLE or parts == [revision_at[path]], f"{path} gave another revision"
        loses_only_copy = event == "kill" and victim is self.origin and replicas != "equal"
        return Outcome(case, kind, may_fail=removes or loses_only_copy)

    def plain_directories(self) -> Outcome:
        """Nothing is published, so only the mount can keep the two fine-tunes apart."""
        for server, revision in [(self.origin, "v2"), (self.replica, "v1")]:
            shutil.copytree(self.models / revision, server.path("llama"))
        case = "plain directories, replicas lagging, kill"
        path = self.mount(self.origin, self.replica)
        return Outcome(case, self.load(path, case, self.origin.process.kill)[0])

    def by_the_links_name(self) -> Outcome:
        """This mixes on any filesystem, and so shows that a mixture would be noticed."""
        self.publish(self.origin, "v1")
        case = "not resolved, publish"
        path = self.mount(self.origin, attr_timeout="0")
        return Outcome(case, self.load(path, case, lambda: self.publish(self.origin, "v2"))[0])


def print_table(outcomes: list[Outcome]) -> None:
    kinds = (WHOLE, ERROR, MIXED)
    counts = Counter((each.case, each.kind) for each in outcomes)
    print(f"\n| loads that gave | {' | '.join(kinds)} |\n" + "| --- " * (len(kinds) + 1) + "|")
    for case in sorted({each.case for each in outcomes}):
        print(f"| {case} | {' | '.join(str(counts[case, kind]) for kind in kinds)} |", flush=True)


def check(seeds: range) -> dict[str, bool]:
    """Each claim, and whether it holds. A tenth of the seeds also run on plain directories."""
    with clusters.on_loopback() as outer:
        models = Path(outer.root())
        shards = outer.site.client.start(paused_load.write_revisions, str(models)).result()

        def run_each(scenario: Callable[[Run], Outcome], chosen: range) -> list[Outcome]:
            outcomes = []
            for seed in chosen:
                with clusters.on_site(outer.site) as cluster:
                    outcomes.append(scenario(Run(cluster, models, shards, seed)))
            return outcomes

        resolved = run_each(Run.resolved_once, seeds)
        plain = run_each(Run.plain_directories, seeds[::10])
        unresolved = run_each(Run.by_the_links_name, seeds[:1])
    print_table(resolved + plain + unresolved)
    total = Counter(each.kind for each in resolved)
    return {
        f"of {len(resolved)} loads of a resolved path, {total[WHOLE]} gave {WHOLE}, "
        f"{total[ERROR]} {ERROR} and {total[MIXED]} {MIXED}": not total[MIXED],
        "only loads whose revision was lost or removed gave an error": all(
            each.may_fail for each in resolved if each.kind == ERROR
        ),
        "no load of a plain directory gave a mixture": all(each.kind != MIXED for each in plain),
        "a load by the link's name across a publish is seen to mix": unresolved[0].kind == MIXED,
    }
