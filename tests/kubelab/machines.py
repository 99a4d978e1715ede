"""What the control plane's machine and the nodes have in common."""

import os
import shlex
from pathlib import Path

from deployment.hosts import ROOT, Host
from lab import guest
from rig.cluster import build_directory

INSTALLED = ROOT / "build/kubernetes"
TOOLS = "/opt/kubernetes"
STATE = "/run/cluster"
CONTROL_ADDRESS = guest.address(0, 254)


def missing_prerequisite() -> str | None:
    """Why this machine cannot run a cluster, or None if it can."""
    if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        return "a cluster needs root, outside a user namespace"
    if not all((INSTALLED / name).exists() for name in ("conda/versions", "debian")):
        return "Kubernetes is not installed: run packaging/install-packages kubernetes"
    return None


def shown() -> dict[str, Path]:
    """The kubelet does not start without cgroups to look at."""
    return {TOOLS: INSTALLED, "/build": build_directory(), "/sys/fs/cgroup": Path("/sys/fs/cgroup")}


def prepare(host: Host, name: str) -> None:
    host.sh(f"""
        hostname {name}
        for folder in /var/lib /var/log /var/cache /usr/local/bin; do
            mount -t tmpfs -o mode=755 tmpfs $folder
        done
        ln -s {TOOLS}/conda/bin/* {TOOLS}/debian/usr/bin/* /usr/local/bin
        mkdir {STATE}
    """)


def write(host: Host, texts: dict[str, str]) -> None:
    """Writes each text to its path, in a guest too."""
    folders = " ".join({os.path.dirname(path) for path in texts})
    steps = (f"printf %s {shlex.quote(text)} >{path}" for path, text in texts.items())
    host.sh("\n".join([f"mkdir -p {folders}", *steps]))


def start(host: Host, name: str, command: str) -> None:
    """Runs a daemon in STATE, with its output in /var/log/NAME.log."""
    host.sh(f"cd {STATE} && setsid --fork {command} >>/var/log/{name}.log 2>&1")


def logs(host: Host) -> str:
    """The end of each daemon's log."""
    return host.attempt("tail -n 20 /var/log/*.log").stdout
