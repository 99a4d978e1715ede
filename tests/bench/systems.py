"""rdmafs and its peers, each serving one directory on loopback with its default settings.

    with clusters.on_loopback() as cluster:
        file = cluster.publish()
        with systems.serve("sshfs", cluster, cluster.root(), file.name) as system:
            with system.mounted() as mounted:
                patterns.load(cluster.site.client, "mmap", f"{mounted.point}/{file.name}")

The ports are fixed, so use a cluster's private network. nbdfuse serves only the named file, and
weed serves a copy of the directory without its symbolic links.
"""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab.image import SYSTEM_PATH
from rig.cluster import Cluster, program
from rig.programs import Process
from rig.remote import content, sockets
from rig.waiting import wait_until

from .clusters import LOOPBACK

# Where packaging/install-packages puts what it does not install for the whole machine.
_TOOLS = Path(__file__).resolve().parents[2] / "build/bench"
_FOLDERS = [_TOOLS / "conda/bin", _TOOLS / "debian/usr/sbin", _TOOLS.parent / "rclone/bin"]
_SEARCH_PATH = ":".join([SYSTEM_PATH, "/usr/lib/openssh", *map(str, _FOLDERS)])

OURS = ["rdmafs", "resident"]
PEERS = {
    "sshfs": ["sshfs", "socat", "sftp-server"],
    "nbdfuse": ["nbdfuse", "nbdkit"],
    "rclone": ["rclone", "nginx"],
    "weed": ["weed"],
}


def find(name: str) -> str:
    """A program's path, or "" if it is not installed."""
    return shutil.which(name, path=_SEARCH_PATH) or ""


def installed_peers() -> list[str]:
    return [name for name, programs in PEERS.items() if all(map(find, programs))]


@dataclass(frozen=True)
class Mounted:
    point: str
    daemon: Process


@dataclass(frozen=True)
class System:
    """`command` mounts it on `point` and stays in the foreground; `file` then appears there."""

    cluster: Cluster
    server: Process
    command: list[str]
    point: str
    file: str

    @contextmanager
    def mounted(self) -> Iterator[Mounted]:
        """A fresh mount, of which the client has cached nothing."""
        machine = self.cluster.site.client
        daemon = self.cluster.spawn(machine, *self.command)

        def readable() -> bool:
            assert daemon.status() is None, f"{self.command[0]} ended: {daemon.log()}"
            return machine.call(os.path.exists, os.path.join(self.point, self.file))

        wait_until(f"{self.command[0]} is mounted", readable)
        try:
            yield Mounted(self.point, daemon)
        finally:
            machine.run("umount", "--lazy", "--no-canonicalize", self.point)
            daemon.kill()


@dataclass(frozen=True)
class _Place:
    cluster: Cluster
    root: str
    file: str
    scratch: str

    @property
    def point(self) -> str:
        return f"{self.scratch}/mount"

    def listen(self, port: int, *command: str) -> Process:
        machine = self.cluster.site.client
        server = self.cluster.spawn(machine, *command)
        wait_until(f"{command[0]} listens", lambda: machine.call(sockets.is_listening, port))
        return server


_Started = tuple[Process, list[str]]


def _rdmafs(place: _Place, port: int = 7471, more_options: str = "") -> _Started:
    endpoint = f"{LOOPBACK}:{port}"
    flags = [f"--state-dir={place.scratch}/state", f"--control={place.scratch}/server.socket"]
    flags += [f"--listen={endpoint}", f"models={place.root}"]
    server = place.listen(port, program("rdmafs-server"), *flags)
    options = f"transport=tcp,control={place.scratch}/mount.socket{more_options}"
    return server, [program("rdmafs"), "-f", f"{endpoint}:/models", place.point, "-o", options]


def _resident(place: _Place) -> _Started:
    """rdmafs with resident files."""
    return _rdmafs(place, 7472, ",resident=25%")


def _sshfs(place: _Place) -> _Started:
    """Plain SFTP over TCP, so that no cipher slows it."""
    listener = f"TCP-LISTEN:7401,bind={LOOPBACK},reuseaddr,nodelay,fork"
    server = place.listen(7401, "socat", listener, f"EXEC:{find('sftp-server')},nofork")
    source = f"{LOOPBACK}:{place.root}"
    return server, ["sshfs", source, place.point, "-f", "-o", "ro,directport=7401"]


def _nbdfuse(place: _Place) -> _Started:
    flags = ["--foreground", "--readonly", f"--ipaddr={LOOPBACK}", "--port=7402"]
    server = place.listen(7402, "nbdkit", *flags, "file", f"{place.root}/{place.file}")
    return server, ["nbdfuse", "-r", f"{place.point}/{place.file}", f"nbd://{LOOPBACK}:7402"]


def _rclone(place: _Place) -> _Started:
    """Its HTTP backend, before nginx with sendfile."""
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary = " ".join(f"{kind}_temp_path {place.scratch};" for kind in kinds)
    site = f"listen {LOOPBACK}:7403; root {place.root}; autoindex on;"
    text = f"""user root; daemon off; pid {place.scratch}/pid; events {{ }}
        http {{ sendfile on; access_log off; {temporary} server {{ {site} }} }}"""
    configuration = f"{place.scratch}/nginx.conf"
    place.cluster.site.client.call(content.write_text, configuration, text)
    server = place.listen(7403, find("nginx"), "-e", "stderr", "-c", configuration)
    flags = ["--read-only", f"--http-url=http://{LOOPBACK}:7403", "--config=/dev/null"]
    return server, [find("rclone"), "mount", *flags, ":http:", place.point]


def _weed(place: _Place) -> _Started:
    weed, filer, machine = find("weed"), f"{LOOPBACK}:8888", place.cluster.site.client
    flags = [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false", "-filer"]
    flags += [f"-filer.localSocket={place.scratch}/filer.socket", f"-dir={place.scratch}"]
    server = place.listen(8888, weed, "server", *flags)
    copy = [weed, "filer.copy", place.root, f"http://{filer}/"]
    wait_until("weed has the files", lambda: "copied" in place.cluster.run(machine, *copy)[1], 120)
    flags = [f"-filer={filer}", f"-filer.path=/{os.path.basename(place.root)}", "-readOnly"]
    flags += [f"-cacheDir={place.scratch}", "-cacheCapacityMB=0"]
    flags += [f"-localSocket={place.scratch}/mount.socket"]
    return server, [weed, "mount", *flags, f"-dir={place.point}"]


_STARTERS: dict[str, Callable[[_Place], _Started]] = {
    "rdmafs": _rdmafs,
    "resident": _resident,
    "sshfs": _sshfs,
    "nbdfuse": _nbdfuse,
    "rclone": _rclone,
    "weed": _weed,
}


@contextmanager
def serve(name: str, cluster: Cluster, root: str, file: str) -> Iterator[System]:
    """Serves the directory `root`, in which `file` exists, on the cluster's client machine."""
    machine = cluster.site.client
    scratch = machine.call(tempfile.mkdtemp, "", name, cluster.directory(machine, "systems"))
    place = _Place(cluster, root, file, scratch)
    machine.call(os.mkdir, place.point)
    server, command = _STARTERS[name](place)
    try:
        yield System(cluster, server, command, place.point, file)
    finally:
        # weed would linger for many seconds; the others must end their children.
        server.signal(signal.SIGKILL if name == "weed" else signal.SIGTERM)
        server.wait()
