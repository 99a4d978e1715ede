"""What a pod's open files and mappings go through, with the chart."""

from dataclasses import replace

import pytest

from kubelab import pods
from kubelab.installation import MOUNT, NAMESPACE, TEAM


def test_a_reader_reaches_the_mount_and_then_a_store(chart):
    """Without this, the other cases could pass on a mount that had stopped."""
    path, (first, later) = chart.new_model()
    reader = chart.reader(pods.inline(path), [first, later])
    before = chart.stats()
    reader.check(0)
    between = chart.stats()
    assert between["bytes"]["delivered"] - before["bytes"]["delivered"] >= 2 * first.size
    reader.check(1)
    assert chart.stats()["bytes"]["remote"] - between["bytes"]["remote"] >= later.size
    reader.remove()


def test_a_reader_notices_wrong_bytes(chart):
    path, (file, _) = chart.new_model()
    with pytest.raises(AssertionError, match="has wrong bytes"):
        chart.reader(pods.inline(path), [replace(file, seed=0)])


def test_deleted_node_pod(chart):
    old = chart.pod("node")
    with chart.reading():
        old.delete()
        old.wait_until_gone()
        assert chart.pod("node").restarts() == 0


def test_kubelet_restart(chart):
    with chart.reading():
        mounts = chart.node.mounts()
        chart.node.restart_kubelet()
        with chart.reading():
            pass
        assert chart.node.mounts() == mounts


@pytest.mark.parametrize("container", ["csi", "mount", "supervisor"])
def test_killed_container(chart, container):
    with chart.reading():
        chart.pod("node").kill(chart.node, container)
        with chart.reading():
            pass


def test_restarted_container_gets_the_mount_that_follows_a_dead_one(chart):
    path, files = chart.new_model()
    pod = pods.manifest(chart.node, pods.inline(path), args=pods.reader_arguments(files))
    pod["spec"]["restartPolicy"] = "Always"
    reader = pods.start_reader(chart.cluster, TEAM, pod)
    chart.pod("node").kill(chart.node, "mount", "supervisor")
    chart.cluster.wait_until("it restarts", lambda: reader.restarts() and reader.is_ready())
    reader.wait_until_ready()
    reader.check(1)
    reader.remove()
    assert chart.node.mounts() == [MOUNT]


def test_stores_drain_and_restart(chart):
    with chart.reading():
        old = [chart.pod("server", store) for store in chart.stores]
        logs = [pod.follow_log() for pod in old]
        chart.restart("server")
        assert all("drain" in log.result() for log in logs)
        assert not [event for pod in old for event in pod.events() if "Hook" in event]


def test_the_last_store_cannot_be_evicted(chart):
    first, second = chart.stores
    chart.label([first], "store", None)
    last = chart.pod("server", second)
    budget = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/rdmafs-server"
    chart.cluster.wait_until(
        "one is left", lambda: chart.cluster.request("GET", budget)["status"]["currentHealthy"] == 1
    )
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": last.name}}
    with pytest.raises(OSError, match="disruption budget"):
        chart.cluster.request("POST", f"{last.url}/eviction", eviction)
    chart.start_stores()


def test_key_rotation(chart):
    with pytest.raises(AssertionError, match=r"first set key\.also=new"):
        chart.helm(key={"use": "new"})
    with chart.reading() as reader:
        for key in ({"also": "new"}, {"use": "new", "also": "key"}, {"also": ""}):
            if "use" in key:
                with pytest.raises(AssertionError, match=r"set key\.also=key"):
                    chart.helm(key=key | {"also": ""})
            chart.helm(key=key)
            reader.check()
            with chart.reading():
                pass
    assert chart.pod("server", chart.stores[0]).sh("ls /etc/rdmafs/secret") == "new"
    key = f"kubectl -n {NAMESPACE} get secret rdmafs-key -o jsonpath={{.data}}"
    before = chart.cluster.sh(key)
    chart.helm(key={"secret": "rdmafs-key"})
    assert chart.cluster.sh(key) == before
    chart.helm(key={"secret": ""})
    assert chart.cluster.sh(key) == before
