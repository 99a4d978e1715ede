"""The node pod's life, with the chart and with the plain manifests."""

import json
import re

import pytest

from kubelab import pods
from kubelab.installation import MOUNT, NAMESPACE


def free_millicores(installation):
    described = installation.cluster.sh(f"kubectl describe node {installation.node.name}")
    cores = re.search(r"Allocatable:\s+cpu: +(\d+)\n", described)[1]
    amount, unit = re.search(r"Allocated resources:.*?cpu +(\d+)(m?) ", described, re.S).groups()
    return 1000 * int(cores) - int(amount) * (1 if unit else 1000)


def test_rollout_and_deletion_on_a_full_node_evict_nobody(either):
    def requesting(millicores):
        return either.idler(None, resources={"requests": {"cpu": f"{millicores}m"}})

    with either.reading():
        filler = requesting(free_millicores(either))
        filler.wait_until_ready()
        late = requesting(1)
        either.cluster.wait_until("it is full", lambda: "Insufficient cpu" in str(late.events()))
        late.remove()
        either.restart("node")
        either.pod("node").remove()
        either.settle()
        assert filler.is_ready()
        assert not either.cluster.sh(
            "kubectl get events -A -o name --field-selector reason=Preempted"
        )
        filler.remove()


def test_old_pod_ends_without_an_error(either):
    old = either.pod("node")
    finalizers = {"metadata": {"finalizers": ["example.com/keep"]}}
    either.cluster.request("PATCH", old.url, finalizers)
    with either.reading():
        either.cluster.sh(f"kubectl -n {NAMESPACE} rollout restart daemonset/rdmafs-node")
        either.cluster.wait_until("it ends", lambda: old.get()["status"]["phase"] != "Running")
        states = [each["state"]["terminated"] for each in old.containers().values()]
        assert [state["exitCode"] for state in states] == [0, 0, 0], json.dumps(states)
        either.cluster.request("PATCH", old.url, {"metadata": {"finalizers": None}})
        either.settle()
    assert either.node.mounts() == [MOUNT]


@pytest.mark.parametrize("kubelet", ["running", "restarted"])
def test_rollout_while_the_stores_are_down(either, kubelet):
    with either.reading() as reader:
        path = reader.get()["spec"]["volumes"][0]["csi"]["volumeAttributes"]["path"]
        either.pod("node").sh(f"rdmafsctl warm {MOUNT}/{path}/weights.bin")
        either.stop_stores()
        if kubelet == "restarted":
            either.node.restart_kubelet()
            # A pod that starts shows that the new kubelet has reported on the others.
            witness = either.idler(None)
            witness.wait_until_ready()
            witness.remove()
        old = either.pod("node")
        either.restart("node")
        assert not old.get()
        reader.check()
        either.start_stores()


def test_node_pod_mounts_without_a_server(either):
    either.label([either.node], "mount", None)
    either.stop_stores()
    either.settle()
    assert either.node.mounts() == []
    either.label([either.node], "mount")
    pod = either.pod("node")
    assert either.node.mounts() == [MOUNT]
    either.start_stores()
    with either.reading():
        assert pod.restarts() == 0


def test_names_never_vanish_when_the_workers_container_is_killed(either):
    """The volume is the directory above the mount, where a new mount would leave a gap."""
    path, files = either.new_model()
    volume = {"hostPath": {"path": "/mnt/rdmafs"}}
    arguments = ["--reopen", *pods.reader_arguments(files, f"{pods.MODEL}/models/{path}")]
    pod = pods.manifest(
        either.node, volume, {"mountPropagation": "HostToContainer"}, args=arguments
    )
    reader = pods.start_reader(either.cluster, "default", pod)
    either.pod("node").kill(either.node, "mount")
    reader.check(1)
    reader.remove()
