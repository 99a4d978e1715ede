"""A real Kubernetes control plane, on the loopback of a throwaway host."""

import ctypes
import json
import os
import secrets
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rig.waiting import wait_until

from .hosts import Host

Json = dict[str, Any]

PROGRAMS = "/source/build/kubernetes/bin"
STATE = "/run/kubernetes"
SERVER = "https://127.0.0.1:6443"
CONTROLLERS = "daemonset,endpointslice,garbagecollector,persistentvolume-binder,serviceaccount"
CLONE_NEWNET = 0x40000000


def _enter_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def in_network_of(host: Host) -> Iterator[None]:
    """Moves this thread, and those that it starts."""
    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{host.pid}/ns/net") as theirs:
        _enter_network(theirs.fileno())
        try:
            yield
        finally:
            _enter_network(ours.fileno())


class ControlPlane:
    """Use it inside `in_network_of(host)`. It ends with the host, where kubectl then works."""

    def __init__(self, host: Host) -> None:
        assert os.path.samefile("/proc/thread-self/ns/net", f"/proc/{host.pid}/ns/net")
        self._host = host
        self._token = secrets.token_hex()
        host.enter.append(f"KUBECONFIG={STATE}/kubeconfig")
        self._start_api_server()
        self._tls = ssl.create_default_context(cafile=host.path(f"{STATE}/apiserver.crt"))
        wait_until("the API server is ready", self._is_ready, seconds=300)
        common = f"--kubeconfig={STATE}/kubeconfig --leader-elect=false --secure-port=0"
        host.sh(f"""
            {PROGRAMS}/kube-scheduler {common} >{STATE}/scheduler.log 2>&1 &
            {PROGRAMS}/kube-controller-manager {common} --controllers={CONTROLLERS} \
                >{STATE}/controllers.log 2>&1 &
        """)

    def _start_api_server(self) -> None:
        self._host.sh(f"""
            mkdir {STATE} && cd {STATE}
            ln -sf {PROGRAMS}/kubectl /usr/local/bin
            openssl genrsa -out accounts.key 2048
            echo {self._token},admin,admin,system:masters >tokens
            kubectl config set-cluster test --server={SERVER} --certificate-authority=apiserver.crt
            kubectl config set-credentials admin --token={self._token}
            kubectl config set-context test --cluster=test --user=admin
            kubectl config use-context test
            {PROGRAMS}/etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 \
                --advertise-client-urls=http://127.0.0.1:2379 \
                --listen-peer-urls=http://127.0.0.1:2380 >etcd.log 2>&1 &
            {PROGRAMS}/kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir={STATE} \
                --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
                --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
                --token-auth-file=tokens --authorization-mode=RBAC --allow-privileged \
                --service-account-issuer={SERVER} --service-account-key-file=accounts.key \
                --service-account-signing-key-file=accounts.key \
                --disable-admission-plugins=TaintNodesByCondition >apiserver.log 2>&1 &
        """)
        wait_until("it has a certificate", self._host.path(f"{STATE}/apiserver.key").exists, 300)

    def _is_ready(self) -> bool:
        try:
            return bool(self.request("GET", "/api/v1/namespaces/default"))
        except OSError:
            return False

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """An empty object if there is no such thing."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(SERVER + path, data, headers, method=method)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        try:
            with direct.open(request, timeout=60) as reply:
                answer: Json = json.load(reply)
                return answer
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return {}
            raise OSError(f"{method} {path}: {error.read().decode()}") from error

    def get(self, namespace: str, kind: str, name: str) -> Json:
        return self.request("GET", f"/api/v1/namespaces/{namespace}/{kind}/{name}")
