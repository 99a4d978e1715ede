"""The cluster itself must do nothing to the machine that it runs on."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from deployment.hosts import ROOT
from kubelab import cluster as clusters
from kubelab import images, machines
from rig.prerequisites import require
from rig.waiting import wait_until

# It looks, and writes nothing.
WRITABLE_IN_PRIVILEGED_POD = f"""
kubectl wait --for=create serviceaccount/default --timeout=4m >&2
kubectl run probe --image={images.RDMAFS} --privileged --restart=Never \
    --overrides='{{"spec": {{"hostNetwork": true, "hostPID": true}}}}' -- sleep infinity >&2
kubectl wait --for=condition=Ready pod/probe --timeout=4m >&2
kubectl exec probe -- find /proc/sys /sys/fs/cgroup -type f -writable
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def kernel_settings():
    settings = {}
    for path in Path("/proc/sys").rglob("*"):
        with contextlib.suppress(OSError):
            if path.stat().st_mode & 0o600 == 0o600 and path.name != "ns_last_pid":
                settings[path] = path.read_bytes()
    return settings


def state_of_machine():
    hierarchies = output("findmnt", "-ln", "-t", "cgroup,cgroup2", "-o", "TARGET").split()
    return {
        "settings": kernel_settings(),
        "cgroups": {path for top in hierarchies for path in Path(top).iterdir()},
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "network": output("ip", "-brief", "address") + output("ip", "route"),
        "files": {*Path("/run").iterdir(), *Path("/var/lib").iterdir(), *Path("/etc").iterdir()},
        "name": os.uname().nodename,
    }


def test_two_clusters_change_nothing_and_leave_nothing_when_killed():
    require(machines.missing_prerequisite())
    before = state_of_machine()
    command = [ROOT / "tests/kubelab/run", "--nodes=1", "cat"]
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options["env"] = {**os.environ, "TMPDIR": scratch}
        runs = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(2)]
        both = [clusters.join(int(run.stderr.readline().split("--join=")[1])) for run in runs]
        hosts = [host for each in both for host in (each.control, each.nodes[0].host)]
        for each in both:
            assert each.sh(WRITABLE_IN_PRIVILEGED_POD) == ""
        assert state_of_machine() == before

        for run in runs:
            run.kill()
        # Process 1 of a pid namespace is the last to end in it.
        wait_until("all is gone", lambda: not any(host.path("/proc").exists() for host in hosts))
        assert state_of_machine() == before
        assert not os.listdir(scratch)
