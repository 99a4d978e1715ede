"""The machine's private view of host names, and what passes over its interfaces."""

import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import processes

_EVERY_PROTOCOL = 3
_IPV4 = 0x0800
_ROCE_PORT = 4791
_CONNECTION_MANAGER_QUEUE_PAIR = 1


def configure(commands: list[str], prefix: Sequence[str] = ()) -> None:
    """Runs commands of ip(8), all in one process."""
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def gid_index(device: str, address: str) -> int | None:
    """Where an IPv4 address is among the first entries of a device's GID table."""
    wanted = socket.inet_pton(socket.AF_INET6, f"::ffff:{address}")
    for index in range(16):
        text = Path(f"/sys/class/infiniband/{device}/ports/1/gids/{index}").read_text()
        if socket.inet_pton(socket.AF_INET6, text.strip()) == wanted:
            return index
    return None


def gid_holders(device: str) -> list[str]:
    """The queue pairs and the bound connection ids on a device, each of which holds a GID."""
    shown = "".join(
        subprocess.check_output(
            ["rdma", "resource", "show", kind, "link", f"{device}/1"], text=True
        )
        for kind in ("qp", "cm_id")
    )
    return [
        line
        for line in shown.splitlines()
        if " pid " in line and "0.0.0.0:" not in line.partition("dst-addr")[0]
    ]


def open_devices(pid: int) -> set[str]:
    """The RDMA devices that a process has open."""
    names = {os.path.basename(os.path.realpath(fd)) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    files = Path("/sys/class/infiniband_verbs").glob("uverbs*")
    return {(each / "ibdev").read_text().strip() for each in files if each.name in names}


def use_private_hosts(directory: str) -> None:
    """From now on names resolve through /etc/hosts alone, which is a copy of ours."""
    for name, text in [("hosts", "127.0.0.1 localhost\n"), ("nsswitch.conf", "hosts: files\n")]:
        Path(directory, name).write_text(text)
        if os.path.exists(f"/etc/{name}"):
            processes.run("mount", "--bind", f"{directory}/{name}", f"/etc/{name}")
    if os.path.isdir("/run/nscd"):
        processes.run("mount", "-t", "tmpfs", "none", "/run/nscd")


def _kind_of(packet: bytes) -> str | None:
    payload = packet[(packet[0] & 0xF) * 4 :]
    if packet[9] == socket.IPPROTO_TCP:
        return "tcp"
    is_roce = packet[9] == socket.IPPROTO_UDP and int.from_bytes(payload[2:4]) == _ROCE_PORT
    is_data = int.from_bytes(payload[13:16]) != _CONNECTION_MANAGER_QUEUE_PAIR
    return "verbs" if is_roce and is_data else None


def capture_traffic_classes(interface: str, kind: str, packets: int) -> dict[str, set[int]]:
    """By sender, the TOS bytes without ECN in this many "tcp" or "verbs" packets each way."""
    seen: dict[str, list[int]] = {}
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind((interface, _EVERY_PROTOCOL))
        tap.settimeout(20)
        while len(seen) < 2 or min(map(len, seen.values())) < packets:
            packet, (_, protocol, *_) = tap.recvfrom(128)
            if protocol == _IPV4 and _kind_of(packet) == kind:
                seen.setdefault(socket.inet_ntoa(packet[12:16]), []).append(packet[1] & 0xFC)
    return {sender: set(classes) for sender, classes in seen.items()}
