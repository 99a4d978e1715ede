"""etcd, the API server, the scheduler, the controllers and CoreDNS, on the machine with the switch.

No route leads out of the cluster, and CoreDNS forwards nothing.
"""

import http.client
import json
import socket
from typing import Any

from deployment.hosts import Host
from rig.waiting import wait_until

from . import machines
from .machines import CONTROL_ADDRESS, STATE

Json = dict[str, Any]

# Enough on a machine that is busy with something else. Only a failing test waits this long.
PATIENCE_SECONDS = 240
SERVER = f"https://{CONTROL_ADDRESS}:6443"
KUBECONFIG = "/root/.kube/config"
PROXY = f"{STATE}/api.sock"
COREFILE = f"""
cluster.local {{
    errors
    kubernetes {{
        kubeconfig {KUBECONFIG} lab
    }}
}}
"""


def kubeconfig(user: str) -> str:
    """A user's token is its name, since only the cluster's own machines reach the server."""
    cluster = {"server": SERVER, "insecure-skip-tls-verify": True}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            "current-context": "lab",
        }
    )


def start_api_server(host: Host, nodes: list[str]) -> None:
    machines.prepare(host, "control")
    host.sh(f"""
        mount -t tmpfs -o mode=700 tmpfs /root
        ip link add switch up type bridge
        ip address add {CONTROL_ADDRESS}/24 dev switch
        echo 1 >/proc/sys/net/ipv4/ip_forward
        openssl ecparam -name prime256v1 -genkey -noout -out {STATE}/accounts.key
    """)
    tokens = [f"{name},system:node:{name},{name},system:nodes" for name in nodes]
    users = "\n".join(["admin,admin,0,system:masters", *tokens])
    machines.write(host, {f"{STATE}/tokens": users, KUBECONFIG: kubeconfig("admin")})
    machines.start(host, "etcd", "etcd --data-dir=etcd")
    flags = [
        *["--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.", "--allow-privileged"],
        *[f"--advertise-address={CONTROL_ADDRESS}", "--service-cluster-ip-range=10.96.0.0/24"],
        *["--token-auth-file=tokens", "--authorization-mode=Node,RBAC"],
        "--enable-admission-plugins=NodeRestriction",
        "--kubelet-preferred-address-types=InternalIP",
        f"--service-account-issuer={SERVER}",
        *[f"--service-account-{use}-file=accounts.key" for use in ("key", "signing-key")],
    ]
    machines.start(host, "kube-apiserver", f"kube-apiserver {' '.join(flags)}")
    machines.start(host, "kubectl-proxy", f"kubectl proxy --unix-socket={PROXY}")


def start_controllers(host: Host) -> None:
    """Waits for the API server first, since its clients would back off."""

    def is_ready() -> bool:
        try:
            return request(host, "GET", "/readyz") == "ok"
        except OSError:
            return False

    wait_until("the API server is ready", is_ready, PATIENCE_SECONDS)
    flags = f"--kubeconfig={KUBECONFIG} --leader-elect=false --secure-port=0"
    machines.start(host, "kube-scheduler", f"kube-scheduler {flags}")
    flags += " --root-ca-file=apiserver.crt --service-account-private-key-file=accounts.key"
    machines.start(host, "kube-controller-manager", f"kube-controller-manager {flags}")
    machines.write(host, {f"{STATE}/Corefile": COREFILE})
    machines.start(host, "coredns", "coredns")


def request(host: Host, method: str, path: str, body: Json | None = None) -> str:
    """Much cheaper than kubectl. The reply is empty if there is no such object."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(PATIENCE_SECONDS)
        connection.sock.connect(str(host.path(PROXY)))
        connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
        reply = connection.getresponse()
        text = reply.read().decode(errors="replace")
    if reply.status == http.client.NOT_FOUND and method != "POST":
        return ""
    if reply.status >= http.client.BAD_REQUEST:
        raise OSError(f"{method} {path}: {text}")
    return text
