"""What a pod gets for its volume, and what it is refused."""

import hashlib
import re
from dataclasses import replace

import pytest

from kubelab import pods
from kubelab.installation import MOUNT, STORE, TEAM, digest_of, new_files
from kubelab.pods import MODEL, inline
from rig.remote.content import MIB


def test_pod_sees_its_model_alone_and_never_the_key(chart):
    path, _ = chart.new_model()
    key = chart.pod("node").sh("cat /etc/rdmafs/secret/key")
    pod = chart.idler(inline(path))
    pod.wait_until_ready()
    assert pod.sh(f"id -u; ls {MODEL}").split() == ["1000", "later.bin", "weights.bin"]
    assert "Read-only" in pod.attempt(f"touch {MODEL}/new").stderr
    assert pod.sh(f"ls {MODEL}/..") == pod.sh("ls /")
    search = "grep -rlsF --exclude-dir=proc --exclude-dir=sys --exclude-dir=dev -e"
    assert pod.attempt(f"{search} '{key}' / /proc/1/environ /proc/1/mountinfo").stdout == ""
    assert chart.pod("node").attempt(f"{search} '{key}' /etc").stdout
    assert pod.attempt("find / -type s -o -name proc -prune -false").stdout == ""
    pod.remove()


def test_publish_reaches_new_pods_and_leaves_running_ones_alone(chart):
    def publish():
        files = new_files()
        chart.write(f"source-{files[0].seed}", files, top="/tmp")
        source, socket = f"/tmp/source-{files[0].seed}", "/run/rdmafs-store/server-pod.sock"
        chart.on_stores(f"rdmafsctl -s {socket} publish {source} {STORE}/published")
        target = chart.stores[0].host.sh(f"readlink {STORE}/published")
        seen = f"[ $(readlink {MOUNT}/published) = {target} ]"
        chart.cluster.wait_until("the node sees it", lambda: chart.node.host.succeeds(seen))
        return files

    pod = pods.manifest(chart.node, inline("published"), args=pods.reader_arguments(publish()))
    pod["spec"]["restartPolicy"] = "Always"
    old = pods.start_reader(chart.cluster, TEAM, pod)
    new = chart.reader(inline("published"), publish())
    old.check()
    assert old.restarts() == 0
    # The kubelet publishes every volume again, and the driver remembers nothing.
    chart.pod("node").kill(chart.node, "csi")
    chart.node.restart_kubelet()
    old.kill(chart.node, "main")
    old.wait_until_ready()
    for reader in (old, new):
        reader.check(1)
        reader.remove()


@pytest.mark.parametrize("is_sub_path", [False, True], ids=["path", "subPath"])
def test_hub_snapshot(chart, is_sub_path):
    files = new_files()
    repository = f"hub/models--org--name{files[0].seed}"
    chart.write(f"{repository}/blobs", files)
    commit = hashlib.sha1(repository.encode()).hexdigest()
    chart.on_stores(f"""
        mkdir -p {repository}/snapshots/{commit} && cd {repository}/snapshots/{commit}
        for name in $(ls ../../blobs); do
            blob=../../blobs/$(sha256sum <../../blobs/$name | cut -c -64)
            mv ../../blobs/$name $blob && ln -s $blob $name
        done
    """)
    if is_sub_path:
        reader = chart.reader(inline(repository), files, mount={"subPath": f"snapshots/{commit}"})
    else:
        reader = chart.reader(inline(f"{repository}/snapshots/{commit}"), files)
    reader.check(1)
    reader.remove()


def test_sub_path_survives_a_rollout(chart):
    path, files = chart.new_model()
    reader = chart.reader(inline("/"), files, "--reopen", mount={"subPath": path})
    chart.restart("node")
    reader.check(1)
    reader.remove()


@pytest.mark.parametrize("warm", ["disk", "resident"])
def test_warm_model_is_fetched_before_the_pod_starts(chart, warm):
    file = replace(new_files()[0], size=17 * MIB)
    chart.write(f"warm-{warm}", [file])
    before = chart.stats()
    pod = chart.idler(inline(f"warm-{warm}", warm=warm))
    pod.wait_until_ready()
    started = chart.stats()
    assert started["resident"]["landed"] - before["resident"]["landed"] == (warm == "resident")
    assert pod.sh(f"sha256sum {MODEL}/{file.name}").split()[0] == digest_of(file)
    assert chart.stats()["bytes"]["remote"] == started["bytes"]["remote"]
    pod.remove()


def test_wrong_path_is_an_event_and_the_pod_starts_once_it_exists(chart):
    pod = chart.idler(inline("not-yet"))
    assert re.search("NotFound.*not-yet", pod.failure_to_mount())
    chart.write("not-yet", new_files())
    pod.wait_until_ready()
    pod.remove()


def test_store_that_is_down_is_an_event_and_the_pod_starts_once_it_is_back(chart):
    path, _ = chart.new_model()
    chart.stop_stores()
    pod = chart.idler(inline(path))
    assert re.search("Unavailable.*(server|answer)", pod.failure_to_mount())
    chart.start_stores()
    pod.wait_until_ready()
    pod.remove()


def test_namespace_is_refused_anothers_model(chart):
    chart.write("allowed", new_files())
    other, _ = chart.new_model()
    chart.on_stores(f"ln -s ../{other} allowed/link")
    pods.add_namespace(chart.cluster, "tenant")
    allowed = chart.idler(inline("allowed"), "tenant")
    paths = [other, "/", "absent", "allowed/link", f"allowed/../{other}"]
    refused = [chart.idler(inline(path), "tenant") for path in paths]
    lying = inline(other, **{"csi.storage.k8s.io/pod.namespace": TEAM})
    refused.append(chart.idler(lying, "tenant"))
    for pod in refused:
        assert re.search(r"PermissionDenied.*tenant|InvalidArgument.*\.\.", pod.failure_to_mount())
    allowed.wait_until_ready()
    assert allowed.sh(f"test -r {MODEL}/weights.bin; test ! -e {MODEL}/link/weights.bin") == ""
    assert len(chart.node.mounts()) == 2
    for pod in [allowed, *refused]:
        pod.remove()


def test_a_hundred_pods_leave_no_mount_behind(chart):
    path, (file, _) = chart.new_model()
    command = ["sh", "-c", f"echo '{digest_of(file)}  {MODEL}/{file.name}' | sha256sum --check"]
    for index in range(100):
        pod = pods.manifest(chart.mounts[index % 2], inline(path), command=command)
        pod["metadata"]["labels"] = {"crowd": "yes"}
        pods.create(chart.cluster, TEAM, pod)

    def statuses(*phases):
        crowd = pods.listed(chart.cluster, TEAM, "labelSelector=crowd")
        return [pod["status"] for pod in crowd if pod["status"]["phase"] in phases]

    chart.cluster.wait_until("they end", lambda: len(statuses("Succeeded", "Failed")) == 100)
    failures = [status["containerStatuses"][0]["state"] for status in statuses("Failed")]
    assert not failures, "\n".join(map(str, failures))
    chart.cluster.request("DELETE", f"/api/v1/namespaces/{TEAM}/pods?labelSelector=crowd")
    left = "find /var/lib/kubelet/pods -path '*kubernetes.io~csi/*' -prune"
    for node in chart.mounts:
        chart.cluster.wait_until("all is unmounted", lambda node=node: node.mounts() == [MOUNT])
        chart.cluster.wait_until(
            "all is removed", lambda node=node: not node.host.attempt(left).stdout
        )
