"""The case that CI runs."""

NODES = 1


def test_a_pod_reads_from_the_chart_through_a_takeover(empty):
    empty.place(stores=empty.cluster.nodes, mounts=empty.cluster.nodes)
    empty.helm()
    with empty.reading():
        empty.restart("node")
        assert empty.stats()["upgrades"] == 1
