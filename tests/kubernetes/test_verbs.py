"""A pod that reads over verbs, on a node that is a guest with Soft-RoCE and real cgroups."""

from kubelab import device_plugin, guests
from lab import image
from rig.prerequisites import require

NODES = 0


def test_a_pod_reads_over_verbs_through_a_rollout(empty):
    require(image.missing_prerequisite())
    with guests.joined(empty.cluster) as node:
        empty.place(stores=[node], mounts=[node])
        empty.helm(rdmaResource=device_plugin.RESOURCE, nodes={"options": "transport=verbs"})
        with empty.reading():
            empty.restart("node")
        stats = empty.stats()
        assert stats["transport"]["active"] == "verbs"
        assert stats["bytes"]["remote"]
