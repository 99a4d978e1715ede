"""The order of revisions: rollback, revisions and --keep."""

import json
import shutil

import pytest

from rig.publishing import Store, model, read, write


def test_each_rollback_goes_one_further_back(store):
    ids = [store.publish(seed) for seed in (1, 2, 3)]
    assert store.roll_back() == ids[1]
    rows = [line.split() for line in store.run("revisions", store.link).stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [
        (ids[2], "-"),
        (ids[1], "current"),
        (ids[0], "previous"),
    ]
    assert store.roll_back() == ids[0]
    assert "no earlier revision" in store.refusal("rollback", store.link)
    assert read(store.link) == model(1)
    assert store.roll_back(ids[2][:4]) == ids[2]
    assert read(store.link) == model(3)
    assert store.roll_back() == ids[0]


def test_a_revision_that_was_rolled_back_is_passed_over_and_removed_first(store):
    good, bad = store.publish(1), store.publish(2)
    store.roll_back()
    newest = store.publish(3)
    assert store.roll_back() == good
    assert store.ask("publish", "v3", store.link, "--keep", "2")["removed"] == [bad]
    assert store.revisions() == [newest, good]
    assert not store.leftovers()


def test_keep_spares_the_current_revision_however_old(store):
    ids = [store.publish(seed) for seed in (1, 2, 3)]
    store.publish(1, "--keep=1")
    assert store.revisions() == ids[:1]
    assert read(store.link) == model(1)
    assert "no earlier revision" in store.refusal("rollback", store.link)


def test_an_id_must_name_one_revision(store):
    assert "has no revisions" in store.refusal("rollback", store.link)
    assert "has no revisions" in store.refusal("revisions", store.link)
    assert not store.folder.parent.exists()
    first = store.publish(1)
    (store.folder / (first[:8] + "0" * 24)).mkdir()
    assert "more than one revision" in store.refusal("rollback", store.link, first[:8])
    assert "no revision that begins" in store.refusal("rollback", store.link, "../x")
    store.refusal("rollback", store.link, "", status=2)
    assert store.roll_back(first[:12]) == first


def test_a_revision_that_is_not_whole_is_refused(store):
    first = store.publish(1)
    store.publish(2)
    weights = store.folder / first / "model.safetensors"
    weights.write_bytes(b"short")
    assert "half copied" in store.refusal("rollback", store.link)
    weights.unlink()
    assert "half copied" in store.refusal("rollback", store.link)
    (store.folder / f"{first}.json").unlink()
    weights.write_bytes(bytes(3000))
    assert "half copied" in store.refusal("rollback", store.link)
    assert read(store.link) == model(2)
    weights.write_bytes(model(1)["model.safetensors"])
    assert store.roll_back() == first


def test_a_lost_link_or_revision_can_be_rolled_back_from(store):
    ids = [store.publish(seed) for seed in (1, 2, 3)]
    store.link.unlink()
    assert store.roll_back() == ids[2]
    shutil.rmtree(store.folder / ids[2])
    assert "which is not there" in store.run("revisions", store.link).stderr
    assert store.roll_back() == ids[1]


def test_a_history_that_cannot_be_read_is_left_alone(store):
    first = store.publish(1)
    for text, cause in [(b'{"form', "is damaged"), (b'{"format": 2}', "not of format 1")]:
        write(store.folder, {"history.json": text})
        assert cause in store.refusal("publish", store.source(2), store.link)
        assert (store.folder / "history.json").read_bytes() == text
    (store.folder / "history.json").unlink()
    store.publish(2)
    assert store.roll_back() == first


def test_format_1_of_the_history(store):
    ids = [store.publish(seed) for seed in (1, 2, 3)]
    events = [{"action": "publish", "id": ids[n], "time": 1000 + n} for n in (1, 0, 2)]
    write(store.folder, {"history.json": json.dumps({"format": 1, "events": events}).encode()})
    listed = store.ask("revisions", store.link)["revisions"]
    assert [each["published"] for each in listed] == [1002, 1000, 1001]
    assert store.roll_back() == ids[0]


def test_rsync_carries_the_order_to_a_replica(store):
    ids = [store.publish(seed) for seed in (3, 1, 2)]
    replica = Store(store.machine, store.work / "replica")
    assert store.execute("rsync", "-aH", "models/", replica.link.parent).returncode == 0
    assert replica.revisions() == ids[::-1]
    assert [replica.roll_back(), replica.roll_back()] == [ids[1], ids[0]]
    assert read(replica.link) == model(3)


@pytest.mark.tcp_only
def test_sync_carries_the_order_to_a_replica(cluster, served):
    ids = [served.publish(seed) for seed in (3, 1, 2)]
    replica = Store(cluster.site.client, served.work / "replica")
    source = f"{cluster.serve().endpoint}:/models"
    replica.ask("sync", source, replica.link.parent)
    assert replica.revisions() == ids[::-1]
    assert replica.roll_back() == ids[1]
    assert read(replica.link) == model(1)
    newest = served.publish(4, "--keep", "2")
    replica.ask("sync", "--delete", source, replica.link.parent)
    assert replica.revisions() == [newest, ids[2]]
    assert read(replica.link) == model(4)
    assert replica.roll_back() == ids[2]
