"""The commands of docs/kubernetes.md, from the page."""

import subprocess
from dataclasses import replace

import pytest

from deployment.hosts import ROOT, commands_in, make
from kubelab import images, pods
from kubelab.installation import COPY, MOUNT, NAMESPACE, TEAM, digest_of, new_files
from kubelab.pods import MODEL, Pod
from rig.prerequisites import require

NODES = 2
RELEASE = "8b20568"
RELEASED = "build/released"
VLLM = b'#!/bin/sh\nsha256sum "$2/model.safetensors"\nexec sleep infinity\n'


def follow(installation, heading):
    """Returns what the commands print."""
    script = "\n".join(commands_in("kubernetes.md", heading))
    return installation.cluster.sh(f"cd {COPY}; PATH=/build/bin:$PATH\n{script}")


@pytest.fixture
def site(empty):
    """The page's two nodes, with its model and the devices that its manifests ask for."""
    empty.stores, empty.mounts = ([node] for node in empty.cluster.nodes)
    weights, later = new_files()
    empty.files = [replace(weights, name="model.safetensors"), later]
    empty.digest = digest_of(weights)
    empty.write("llama", empty.files)
    empty.copy_packaging({"default": ["llama"], "inference": ["llama"]})
    devices = {"status": {"capacity": {"rdma/hca_shared_devices_a": "1", "nvidia.com/gpu": "1"}}}
    for node in empty.cluster.nodes:
        empty.cluster.request("PATCH", f"/api/v1/nodes/{node.name}/status", devices)
    return empty


def read_claim(site, namespace, claim, directory=MODEL, **mount):
    volume = {"persistentVolumeClaim": {"claimName": claim}}
    arguments = ["--reopen", *pods.reader_arguments(site.files, directory)]
    pod = pods.manifest(site.node, volume, mount, args=arguments)
    return pods.start_reader(site.cluster, namespace, pod)


def test_with_helm(site):
    assert f"{site.digest}  /model/model.safetensors" in follow(site, "Installing")
    follow(site, "Static volumes")
    reader = read_claim(site, "default", "llama")
    for heading in ("Updating", "Rotating the key", "Relays and copies"):
        follow(site, heading)
        site.settle()
        reader.check()
    reader.check(1)
    reader.remove()
    follow(site, "Removing")
    site.cluster.wait_until("the pods are gone", lambda: not pods.listed(site.cluster, NAMESPACE))
    assert site.node.mounts() == []


def test_without_helm(site):
    site.place(site.stores, site.mounts)
    layers = [*images.base_layers(), images.layer({"/usr/bin/vllm": VLLM})]
    site.cluster.load(images.archive(images.Image("vllm/vllm-openai:v0.11.0", layers, [])))
    follow(site, "Without Helm")
    options = "--server-side --force-conflicts --dry-run=server --validate=strict"
    site.cluster.sh(f"""
        cd {COPY}
        kubectl apply -k kubernetes/vllm
        for each in . base vllm volume; do
            kubectl --warnings-as-errors apply {options} -k kubernetes/$each
        done
    """)
    vllm = Pod(site.cluster, "inference", "vllm")
    site.cluster.wait_until("it runs", lambda: vllm.get()["status"]["phase"] == "Running")
    assert site.digest in site.cluster.wait_until("it has read the model", vllm.log)


@pytest.fixture(scope="module")
def released():
    """The first release, built from the checkout's history."""
    if not (ROOT / RELEASED / "build/bin/rdmafsctl").exists():
        source = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        require(f"this checkout lacks commit {RELEASE}" if source.returncode else None)
        (ROOT / RELEASED).mkdir(exist_ok=True)
        subprocess.run(["tar", "-x"], cwd=ROOT / RELEASED, input=source.stdout, check=True)
        make(ROOT / RELEASED)
    return f"/source/{RELEASED}"


def test_the_first_release_is_upgraded_in_place_and_moved_to_the_chart(released, site):
    name = images.RDMAFS.replace("0.1.0", "released")
    site.cluster.load(images.archive(images.rdmafs(site.cluster.control, name, released, "build")))
    site.place(site.stores, site.mounts)
    site.cluster.sh(f"""
        cp -r {released}/packaging/kubernetes /tmp/released && cd /tmp/released
        sed -i 's/newTag: .*/newTag: released/' base/kustomization.yaml
        kubectl apply -k .
        {released}/build/bin/rdmafsctl keygen |
            kubectl -n rdmafs create secret generic rdmafs-key --from-file=key=/dev/stdin
        kubectl -n {TEAM} apply -k volume
    """)
    site.settle()
    assert site.pod("node").get()["spec"]["containers"][0]["image"] == name
    directory = f"{MODEL}/models/llama"
    reader = read_claim(site, TEAM, "rdmafs", directory, mountPropagation="HostToContainer")

    site.cluster.sh(f"kubectl apply -k {COPY}/kubernetes")
    site.settle()
    reader.check()
    assert site.pod("node").get()["spec"]["containers"][0]["image"] == images.RDMAFS
    assert site.node.mounts() == [MOUNT]
    pod = site.idler(pods.inline("llama"), "default")
    pod.wait_until_ready()

    follow(site, "Moving to the chart")
    site.settle()
    reader.check(1)
    assert site.digest in pod.sh(f"sha256sum {MODEL}/model.safetensors")
