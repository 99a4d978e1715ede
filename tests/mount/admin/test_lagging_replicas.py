"""The stats, status, the metrics and the doctor name a replica that lags, until it catches up."""

import os
import shutil
from pathlib import Path

import pytest

from rig import admin
from rig.machine import finish
from rig.publishing import write
from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

METRICS = "127.0.0.1:9472"
MODEL = {"config.json": b"{}", "model.safetensors": b"weights"}


class Stores:
    """Two servers, of which the first is ahead."""

    def __init__(self, cluster):
        self.servers = [cluster.serve("ahead"), cluster.serve("behind")]
        self.ahead, self.behind = (Path(server.root) for server in self.servers)
        self.reference, self.lagging = (server.endpoint for server in self.servers)
        self.source = f"{self.reference},{self.lagging}:/models"

    def write_to_both(self, name, content):
        for root in self.ahead, self.behind:
            write(root / name, content)

    def catch_up(self):
        shutil.rmtree(self.behind / "org", ignore_errors=True)
        shutil.copytree(self.ahead / "org", self.behind / "org", symlinks=True)


@pytest.fixture
def stores(cluster):
    return Stores(cluster)


def findings(mount):
    return {
        (server["address"], each["path"], each["kind"])
        for server in mount.stats()["servers"]
        for each in server["lag_findings"]
    }


def wait_for(mount, *expected):
    wait_until(f"the findings are {expected}", lambda: findings(mount) == set(expected))


def use(mount, *models):
    for model in models:
        mount.machine.call(os.stat, mount.path(f"{model}/config.json"))


def status(cluster, mount):
    return " ".join(cluster.control(mount, "status")[1].split())


def publish(folder, name, revision):
    write(folder / ".revisions" / name / revision, MODEL)
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(f".revisions/{name}/{revision}")


def write_each_kind(stores):
    """Returns the findings to expect."""
    for name in "equal", "half", "resized", "renamed", "relinked", "absent", "deep/absent":
        write(stores.ahead / "org" / name, MODEL | {"latest": "config.json"})
    copies = {
        "equal": MODEL | {".partial": b"of a tool"},
        "half": {"config.json": b"{}"},
        "resized": MODEL | {"model.safetensors": b"more weights"},
        "renamed": {"config.json": b"{}", "pytorch_model.bin": b"weights"},
        "relinked": MODEL | {"latest": "model.safetensors"},
    }
    for name, content in copies.items():
        write(stores.behind / "org" / name, {"latest": "config.json"} | content)
    write(stores.ahead / "org/notes", {"no-model.txt": b"text"})
    kinds = {"half": "incomplete", "absent": "missing", "deep/absent": "missing"}
    kinds |= dict.fromkeys(["resized", "renamed", "relinked"], "different")
    return {(stores.lagging, f"org/{name}", kind) for name, kind in kinds.items()}


def test_model_that_a_tool_is_building_is_no_finding(cluster, stores):
    stores.write_to_both("org/equal", MODEL)
    building = [".rdmafs-sync/work/1", ".revisions/llama/.rdmafs-publish-new"]
    for name in building:
        write(stores.ahead / name, MODEL)
    mount = cluster.mount(*stores.servers)
    use(mount, *building)
    assert findings(mount) == set()


def test_each_kind_is_named_and_clears_on_an_idle_mount(cluster, stores):
    expected = write_each_kind(stores)
    mount = cluster.mount(*stores.servers, metrics=METRICS)
    use(mount, "org/equal", *(path for _, path, _ in expected))
    mount.machine.call(os.listdir, mount.path("org/notes"))
    assert findings(mount) == expected

    text = status(cluster, mount)
    assert "degraded: 1 of 2 servers out of step" in text
    assert f"{stores.lagging} has another revision of the model /org/resized" in text
    assert f"rdmafsctl diff {stores.source}/org/resized" in text
    assert "and 3 more" in text
    name = "rdmafs_mount_server_lagging_models"
    labels = f'server="{stores.lagging}",address="{stores.lagging}"'
    samples = admin.scrape(mount.machine, METRICS)
    for kind, count in {"empty": 0, "different": 3, "incomplete": 1, "missing": 2}.items():
        assert samples[f'{name}{{{labels},kind="{kind}"}}'] == count

    stores.catch_up()
    wait_for(mount)
    assert "Replica" not in status(cluster, mount)


def test_only_directories_with_findings_are_listed_again(cluster, stores):
    stores.write_to_both("equal", MODEL)
    write(stores.ahead / "org/new", MODEL)
    mount = cluster.mount(*stores.servers)
    use(mount, "equal", "org/new")
    text = status(cluster, mount)
    assert f"{stores.lagging} lacks the model /org/new" in text
    assert f"rdmafsctl sync {stores.reference}:/models DIR" in text
    assert "degraded" not in text
    (stores.behind / "equal/model.safetensors").unlink()
    stores.catch_up()
    wait_for(mount)


def test_an_empty_first_replica_is_a_problem_even_if_nothing_was_read(cluster, stores):
    write(stores.ahead / "org/llama", MODEL)
    (stores.behind / "lost+found").mkdir()
    mount = cluster.mount(*reversed(stores.servers))
    for report in (
        admin.examine(cluster, mount),
        admin.doctor(cluster, stores.source),
        admin.doctor(cluster, stores.reference, stores.lagging),
    ):
        report.expect("problem", "models", f"{stores.lagging} is empty", fix="rdmafsctl sync")
        report.expect("warning", "models", "lacks the model /org/llama", fix="on purpose")
    use(mount, "org/llama")
    wait_for(mount, (stores.lagging, "", "empty"), (stores.lagging, "org/llama", "missing"))
    stores.catch_up()
    admin.examine(cluster, mount).expect("ok", "models", "alike", "3 directories")
    wait_for(mount)


def test_the_doctor_names_each_kind_and_has_no_digest_computed(cluster, stores):
    expected = write_each_kind(stores)
    publish(stores.ahead, "published", "2")
    publish(stores.behind, "published", "1")
    report = admin.doctor(cluster, stores.source)
    for _, path, _ in expected:
        report.expect("warning", "models", stores.lagging, f"model /{path}", fix="rdmafsctl sync")
    report.expect("warning", "models", "another revision of the model /published")
    assert report.at("warning").count("models") == len(expected) + 1
    assert not report.at("problem")
    for server in stores.servers:
        digests = server.stats()["digests"]
        assert digests["pending"] + digests["computed"] <= 1, "only the file of the trial READ"
    report = admin.doctor(cluster, f"{stores.source}/org/absent")
    report.expect("warning", "models", "lacks the model /models/org/absent")


def test_findings_and_the_doctors_walk_are_bounded(cluster, stores):
    for index in range(110):
        write(stores.ahead / f"m{index}", MODEL)
    stores.write_to_both("z/half", MODEL)
    (stores.behind / "z/half/model.safetensors").unlink()
    for index in range(2000):
        (stores.ahead / f"z/half/{index}").mkdir()
    report = admin.doctor(cluster, stores.source)
    report.expect("warning", "models", "only part of the model /z/half")
    report.expect("warning", "models", "at least 81 more", fix="rdmafsctl diff")
    report.expect("note", "models", "stopped after 2000 directories", fix=stores.source)


def test_a_published_link_counts_once_and_a_rollback_is_noticed(cluster, stores):
    for root in stores.ahead, stores.behind:
        publish(root / "org", "llama", "1")
    publish(stores.ahead / "org", "llama", "2")
    publish(stores.ahead / "org", "new", "1")
    mount = cluster.mount(*stores.servers, attr_timeout="0")
    use(mount, "org/llama")
    wait_for(
        mount, (stores.lagging, "org/llama", "different"), (stores.lagging, "org/new", "missing")
    )
    for name, revision in ("llama", "2"), ("new", "1"):
        publish(stores.behind / "org", name, revision)
    wait_for(mount)
    publish(stores.ahead / "org", "llama", "1")
    wait_until("the rollback shows", lambda: use(mount, "org/llama") or findings(mount))
    assert findings(mount) == {(stores.lagging, "org/llama", "different")}


def write_fine_tunes(cluster, stores):
    stores.write_to_both("org/llama", {"config.json": b"{}"})
    cluster.publish(File("org/llama/model.safetensors", 8 * MIB, seed=1), "behind")
    return cluster.publish(File("org/llama/model.safetensors", 8 * MIB), "ahead")


def test_fine_tunes_with_equal_sizes_are_told_apart_by_digest(cluster, stores):
    file = write_fine_tunes(cluster, stores)
    for server in stores.servers:
        cluster.prepare(server, file)
    mount = cluster.mount(*stores.servers)
    mount.read_all(file)
    wait_for(mount, (stores.lagging, "org/llama", "different"))
    mount.machine.call(os.listdir, mount.path("org/llama"))
    report = admin.examine(cluster, mount)
    report.expect("warning", "models", "/org/llama", "other bytes in model.safetensors")
    stores.catch_up()
    wait_for(mount)


def test_a_stranded_model_is_shown_until_its_server_returns(cluster, stores):
    file = write_fine_tunes(cluster, stores)
    mount = cluster.mount(*stores.servers, metrics=METRICS, prefetch="off")
    opened = mount.open(file, direct=True)
    opened.read(0, MIB)
    stores.servers[0].process.kill()
    reading = opened.start_reading([(6 * MIB, MIB)])
    wait_until("it is stranded", lambda: mount.stats()["stranded"]["count"])
    assert findings(mount) == {(stores.lagging, "org/llama", "different")}
    assert admin.scrape(mount.machine, METRICS)["rdmafs_mount_stranded_models"] == 1
    assert "readers of the model /org/llama wait" in status(cluster, mount)
    report = admin.examine(cluster, mount)
    report.expect("problem", "stranded", "/org/llama", fix=f"bring {stores.reference} back")
    report.expect("warning", "models", "another revision")
    cluster.restart(stores.servers[0])
    assert finish(reading) == MIB
    wait_until("it is served", lambda: mount.stats()["stranded"] == {"count": 0, "models": []})


def test_a_replica_that_is_down_has_no_findings(cluster, stores):
    stores.write_to_both("equal", MODEL)
    for name in "old", "new":
        write(stores.ahead / name, MODEL)
    mount = cluster.mount(*stores.servers)
    use(mount, "old")
    assert findings(mount) == {(stores.lagging, "old", "missing")}
    stores.servers[1].process.kill()
    wait_for(mount)
    use(mount, "new")
    assert "models" not in [each["check"] for each in admin.examine(cluster, mount).findings]
    cluster.restart(stores.servers[1])
    wait_for(mount, (stores.lagging, "old", "missing"))


def test_a_replica_that_returns_empty_is_named_by_an_idle_mount(cluster, stores):
    stores.write_to_both("org/llama", MODEL)
    mount = cluster.mount(*stores.servers)
    stores.servers[1].process.kill()
    shutil.rmtree(stores.behind / "org")
    cluster.restart(stores.servers[1])
    wait_for(mount, (stores.lagging, "", "empty"))
