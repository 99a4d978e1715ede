"""A node: containerd, runc, a CNI bridge and the kubelet."""

import json
import subprocess
from signal import SIGKILL, SIGSTOP

from deployment.hosts import Host
from lab import guest
from rig.remote import content
from rig.remote.content import File
from rig.waiting import wait_until

from . import images, machines
from .control_plane import PATIENCE_SECONDS, Json, kubeconfig
from .machines import CONTROL_ADDRESS, STATE, TOOLS

RUNC = "/source/tests/kubelab/runc"
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
disable_apparmor = true
cni = {{ bin_dir = "{TOOLS}/debian/usr/lib/cni", conf_dir = "{STATE}/cni" }}
"""
KUBELET: Json = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [CONTROL_ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    # No image could be pulled again, and the real machine's free memory must evict nobody.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "10%"},
    # A changed Secret or ConfigMap would take a minute to reach a pod.
    "syncFrequency": "10s",
}
# The kubelet ends if one of these has another value and is read-only, so a file covers each.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def name_of(number: int) -> str:
    return f"node{number}"


class Node:
    def __init__(self, host: Host, number: int) -> None:
        self.host = host
        self.name = name_of(number)
        self.address = guest.address(0, number)
        self.pod_network = f"10.244.{number}.0/24"

    def plug_into(self, control: Host) -> None:
        """Each end of the cable is made in its own machine, and none in the real one."""
        ends = f"{self.name} netns {control.pid} type veth peer eth0 netns {self.host.pid}"
        subprocess.run(["unshare", "--net", "ip", "link", "add", *ends.split()], check=True)
        control.sh(f"ip link set {self.name} master switch up")
        self.host.sh(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")

    def confine(self) -> tuple[str, Json]:
        """Returns the settings with which containerd and the kubelet do without cgroups."""
        values = {f"{STATE}/{name}": f"{value}\n" for name, value in KERNEL_SETTINGS.items()}
        machines.write(self.host, values)
        self.host.sh(f"""
            for name in {" ".join(KERNEL_SETTINGS)}; do
                mount --bind {STATE}/$name /proc/sys/$name
            done
            ln -sf {RUNC} /usr/local/bin
            # The kubelet insists on a kernel log, and the real machine's is not its business.
            ln -s null /dev/kmsg
        """)
        kubelet: Json = {"cgroupsPerQOS": False, "enforceNodeAllocatable": []}
        kubelet |= {"failCgroupV1": False, "oomScoreAdj": 0}
        return "disable_cgroup = true\nrestrict_oom_score_adj = true\n", kubelet

    def start_runtime(self, control: Host) -> None:
        control.sh(f"ip route add {self.pod_network} via {self.address}")
        self.host.sh(f"ip route add default via {CONTROL_ADDRESS}")
        machines.prepare(self.host, self.name)
        containerd, kubelet = self.confine()
        bridge = {"type": "bridge", "isDefaultGateway": True}
        bridge["ipam"] = {"type": "host-local", "subnet": self.pod_network}
        files = {
            "containerd.toml": CONTAINERD + containerd,
            "cni/pods.conf": json.dumps({"cniVersion": "1.0.0", "name": "pods", **bridge}),
            "kubelet.json": json.dumps(KUBELET | kubelet),
            "kubeconfig": kubeconfig(self.name),
        }
        machines.write(self.host, {f"{STATE}/{name}": text for name, text in files.items()})
        machines.start(self.host, "containerd", "containerd --config containerd.toml")

    def wait_for_runtime(self) -> None:
        wait_until("containerd is up", lambda: self.host.succeeds("ctr version"), PATIENCE_SECONDS)

    def load(self, archive: bytes) -> None:
        """Imports images, from an archive as `docker save` writes it."""
        self.wait_for_runtime()
        command = [*self.host.enter, "ctr", "--namespace=k8s.io", "images", "import", "-"]
        subprocess.run(command, input=archive, stdout=subprocess.DEVNULL, check=True)

    def start_kubelet(self) -> None:
        flags = f"--config=kubelet.json --kubeconfig=kubeconfig --node-ip={self.address} --v=2"
        machines.start(self.host, "kubelet", f"sh -c 'echo $$ >kubelet.pid; exec kubelet {flags}'")

    def restart_kubelet(self) -> None:
        self.host.sh(f"""
            pid=$(cat {STATE}/kubelet.pid)
            kill $pid
            tail --pid=$pid --sleep-interval=0.1 --follow /dev/null
        """)
        self.start_kubelet()

    def place_file(self, directory: str, file: File) -> None:
        content.write(str(self.host.path(directory)), file)

    def kill_containers(self, ids: list[str]) -> None:
        """All their processes at once, as when a cgroup runs out of memory."""
        for signal in (SIGSTOP, SIGKILL):
            for each in ids:
                self.host.sh(f"{RUNC} kill --all {each.removeprefix('containerd://')} {signal:d}")

    def mounts(self) -> list[str]:
        """Where rdmafs is mounted, binds included."""
        return self.host.attempt("findmnt -ln -t fuse.rdmafs -o TARGET").stdout.splitlines()
