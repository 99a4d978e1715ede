"""What the Helm chart renders, what it refuses, and the plain manifests that come from it."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rig.cluster import program
from rig.prerequisites import require

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
CHART = PACKAGING / "helm/rdmafs"
HELM = PACKAGING.parent / "build/helm/bin/helm"
EVERYTHING = {
    "access": {"team-a": ["llama"], "*": ["public"]},
    "imagePullSecrets": ["registry"],
    "key": {"use": "new", "also": "key"},
    "rdmaResource": "rdma/hca",
    "stores": {"settings": {"max_sessions": 2000000}},
    "sync": {"from": "store1:/models", "delete": True},
    "nodes": {"resident": "1Ti", "options": "cache_size=800G", "cacheReserve": "50Gi"},
    "relays": {"enabled": True, "cacheDir": "/nvme/relay"},
    "monitoring": {"enabled": True},
}


@pytest.fixture(autouse=True)
def _helm():
    require(None if HELM.exists() else "there is no helm: run packaging/install-packages test")


def helm(*words, values):
    command = [HELM, *words, CHART, "--namespace=ns", "--values=-"]
    given = json.dumps({"image": "example/rdmafs:1"} | values)
    return subprocess.run(command, input=given, capture_output=True, text=True)


def render(values):
    result = helm("template", "rdmafs", values=values)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pods_of(objects):
    sets = {name: each for name, each in objects.items() if each["kind"] == "DaemonSet"}
    return {name.split("-")[1]: each["spec"]["template"] for name, each in sets.items()}


def containers_of(objects):
    return {c["name"]: c for pod in pods_of(objects).values() for c in pod["spec"]["containers"]}


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING) if HELM.exists() else None


def test_plain_manifests_are_current(tmp_path):
    subprocess.run([PACKAGING / "helm/write-manifests", tmp_path], check=True)
    base = PACKAGING / "kubernetes/base"
    kept = {path.name: path.read_text() for path in base.iterdir() if path.stem != "namespace"}
    assert kept == {path.name: path.read_text() for path in tmp_path.iterdir()}, "make manifests"


def test_chart_passes_lint_and_has_the_projects_version():
    result = helm("lint", values=EVERYTHING)
    assert result.returncode == 0, result.stdout
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    release = re.search(r"^release=(.*)", (PACKAGING / "version").read_text(), re.M)[1]
    assert chart["version"] == chart["appVersion"] == release


def test_by_default_nobody_may_mount_anything():
    config = json.loads(render({})["ConfigMap/rdmafs-csi"]["data"]["csi.json"])
    assert config["stores"]["models"]["namespaces"] == {}


def test_a_value_that_is_left_blank_is_empty():
    def blanked(values):
        if isinstance(values, dict) and values:
            return {name: blanked(value) for name, value in values.items()}
        return None if values in ("", [], {}) else values

    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    values = blanked(defaults) | {"image": "example/rdmafs:1"}
    assert pods_of(render(values)) == pods_of(render({}))


def test_a_second_node_pod_needs_no_room_and_the_reserve_has_it(everything):
    for container in pods_of(everything)["node"]["spec"]["containers"]:
        assert container["resources"] == {"requests": {"cpu": "0", "memory": "0"}}
        assert "ports" not in container
    requests = containers_of(everything)["reserve"]["resources"]["requests"]
    assert requests == {"cpu": "1", "memory": f"{2**20 + 1024 + 256}Mi"}


def test_the_worker_alone_can_be_given_a_request():
    containers = pods_of(render({"nodes": {"workerCpu": "500m"}}))["node"]["spec"]["containers"]
    assert [each["resources"]["requests"]["cpu"] for each in containers] == ["500m", "0", "0"]


def test_no_helper_preempts(everything):
    for name in ("reserve", "relay", "sync"):
        priority = pods_of(everything)[name]["spec"]["priorityClassName"]
        assert everything[f"PriorityClass/{priority}"].get("preemptionPolicy") == "Never", name


def test_pull_secrets_are_names_or_as_in_a_pod():
    for pod in pods_of(render({"imagePullSecrets": ["a", {"name": "b"}]})).values():
        assert pod["spec"]["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_pods_have_no_token_and_only_the_volumes_and_ports_that_are_theirs(everything):
    for pod in pods_of(everything).values():
        spec = pod["spec"]
        used = {mount["name"] for c in spec["containers"] for mount in c.get("volumeMounts", [])}
        assert used == {volume["name"] for volume in spec.get("volumes", [])}
        assert spec["automountServiceAccountToken"] is False
    containers = containers_of(everything)
    ports = [port["containerPort"] for c in containers.values() for port in c.get("ports", [])]
    assert len(set(ports)) == len(ports) == 4
    keyed = {name for name, c in containers.items() if "/etc/rdmafs/secret" in str(c)}
    assert keyed == {"server", "relay", "sync", "mount"}


@pytest.mark.parametrize("name", ["mount", "supervisor"])
def test_rdmafs_takes_the_options(everything, name):
    settings = everything["ConfigMap/rdmafs-node"]["data"] | {"POD": "uid"}
    words = containers_of(everything)[name]["command"][1:]
    words = [re.sub(r"\$\((\w+)\)", lambda match: settings[match[1]], word) for word in words]
    # A mistake at the end is reported only if there is none before it.
    command = [program("rdmafs"), *words, "-o", "metrics=last"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "last" in result.stderr) == (2, True), result.stderr


def test_servers_outside_are_relayed_under_their_own_export():
    values = {"source": "a,[::1]:7000:/weights/hub", "key": {"secret": "mine"}}
    objects = render(values | {"relays": {"enabled": True}})
    assert set(pods_of(objects)) == {"node", "reserve", "relay"}
    assert "--relay=weights=a,[::1]:7000:/weights" in containers_of(objects)["relay"]["command"]
    source = objects["ConfigMap/rdmafs-node"]["data"]["SOURCE"]
    assert source == "rdmafs-relays.ns.svc:7472:/weights/hub"


def test_each_step_of_a_rotation_rolls_one_side():
    keys = [("key", ""), ("key", "new"), ("new", "key"), ("new", "")]
    steps = [render({"key": {"use": use, "also": also}}) for use, also in keys]
    pods = list(map(pods_of, steps))
    rolled = [{name for name in pods[i] if pods[i][name] != pods[i + 1][name]} for i in range(3)]
    assert rolled == [{"server"}, {"node"}, {"server"}]


def test_rendering_makes_no_key_that_the_next_would_change():
    first, second = (helm("template", "rdmafs", values={}) for _ in range(2))
    assert (first.stdout, first.stderr) == (second.stdout, "")
    assert "create secret generic rdmafs-key" in first.stdout


def test_rules_and_settings_pass_unchanged(everything):
    alerts = yaml.safe_load((PACKAGING / "monitoring/alerts.yml").read_text())
    assert everything["PrometheusRule/rdmafs"]["spec"] == alerts
    assert '"max-sessions": 2000000' in everything["ConfigMap/rdmafs-server"]["data"]["server.json"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "Set image to"),
        ({"nodes": {"residnet": "1Gi"}}, "'residnet' not allowed"),
        ({"nodes": {"resident": "200G"}}, "/nodes/resident"),
        ({"access": {"team-a": "llama"}}, "/access/team-a"),
        ({"access": {"team-a": ["llama/../x"]}}, "team-a has the path"),
        ({"source": "store1"}, "expected SERVER[,SERVER...]:/EXPORT"),
        ({"source": "store1:/models"}, "source needs key.secret"),
        ({"nodes": {"options": "tos=1,resident=1G"}}, "set nodes.resident instead"),
        ({"nodes": {"options": "follow_symlinks"}}, "the driver cannot"),
        ({"stores": {"settings": {"key_file": "/x"}}}, "stores.settings has key-file"),
        ({"sync": {"from": "a:/models", "nodeSelector": None}}, "sync needs sync.nodeSelector"),
        ({"relays": {"cacheDir": "/var/cache/rdmafs"}}, "must differ"),
    ],
)
def test_mistakes_are_named(values, complaint):
    result = helm("template", "rdmafs", values=values)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr
