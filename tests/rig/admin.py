"""What rdmafsctl and the metrics port say, as data."""

import json
import re
from collections.abc import Sequence

from .cluster import Cluster, program
from .machine import Machine
from .programs import Daemon, Json
from .remote import web
from .waiting import wait_until

# Long enough for an emulated guest on a busy machine.
PATIENCE = "--timeout=30s"


class Report:
    """One run of the doctor. Every finding but "ok" must have a fix, and only a problem fails."""

    def __init__(self, status: int, output: str) -> None:
        (line,) = [line for line in output.splitlines() if line.startswith("{")]
        report = json.loads(line)
        self.findings: list[Json] = report["findings"]
        self.loads: list[Json] = report["loads"]
        assert all(bool(each["fix"]) == (each["level"] != "ok") for each in self.findings), output
        assert status == bool(self.at("problem")) == (not report["ok"]), output

    def at(self, level: str) -> list[str]:
        """The checks that have a finding at this level."""
        return [each["check"] for each in self.findings if each["level"] == level]

    def one(self, check: str, *words: str) -> Json:
        """The check's only finding with all these words in its message."""
        found = [
            each
            for each in self.findings
            if each["check"] == check and all(word in each["message"] for word in words)
        ]
        assert len(found) == 1, self.findings
        return found[0]

    def expect(self, level: str, check: str, *words: str, fix: str = "") -> None:
        finding = self.one(check, *words)
        assert finding["level"] == level, finding
        assert fix in (finding["fix"] or ""), finding


def doctor(cluster: Cluster, *words: str, prefix: Sequence[str] = ()) -> Report:
    """On the client machine. Name a server, or it would look for this machine's real mounts."""
    command = [*prefix, program("rdmafsctl"), "--json", "doctor", PATIENCE, *words]
    return Report(*cluster.run(cluster.site.client, *command))


def examine(cluster: Cluster, daemon: Daemon, *words: str) -> Report:
    return Report(*cluster.control(daemon, "--json", "doctor", PATIENCE, *words))


def wait_until_quiet(mount: Daemon) -> None:
    """A read is counted in full only after its reader has the bytes."""

    def is_quiet() -> bool:
        load = mount.request({"cmd": "activity"})["loads"][0]
        return not load["reads_waiting"] and not load["lookups_waiting"]

    wait_until("every read is counted", is_quiet)


def after(script: str) -> list[str]:
    """A prefix that runs the shell script, and then the command, with mounts of their own."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def scrape(machine: Machine, address: str) -> dict[str, float]:
    """Each sample, by its name with its labels as they are written."""
    status, page = machine.call(web.request, address, "/metrics")
    assert status == 200, page
    samples = re.findall(r"^([^#].*) (\S+)$", page, re.MULTILINE)
    assert len(dict(samples)) == len(samples), page
    return {name: float(value) for name, value in samples}
