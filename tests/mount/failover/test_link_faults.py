"""Faults injected into links are invisible to readers while one link is left."""

import pytest

from rig.machine import finish
from rig.remote.content import MIB
from rig.waiting import wait_until


@pytest.fixture
def file(cluster):
    return cluster.publish()


@pytest.fixture
def mount(cluster):
    return cluster.mount(cluster.serve(), qps=4, prefetch="off")


def wait_for_counter(mount, name, value):
    wait_until(f"{name} reaches {value}", lambda: mount.stats()[name] >= value)


@pytest.mark.above_provider
def test_slow_link_loses_its_weight_and_regains_it(cluster, mount, file):
    slow = mount.wait_until_healthy()[1]

    def weight():
        weights = {link["id"]: link["weight"] for link in mount.links(state="ok")}
        assert sum(weights.values()) == pytest.approx(1, abs=0.01)
        return weights[slow]

    # An emulated link takes longer than 10 ms at its best.
    delay_us = 300_000 if cluster.site.has_verbs else 10_000
    with mount.load(file, readers=1):
        mount.fault("delay", link=slow, delay_us=delay_us)
        wait_until("its weight falls", lambda: weight() < 0.1)
        mount.wait_until_carrying(id=slow)
        mount.fault("clear")
        wait_until("its weight returns", lambda: weight() > 0.18)
    assert mount.stats()["failovers"] == 0


def break_with_stripes_held(mount, link_id):
    """The link must be set to stall one stripe, so that the error finds that one unfinished."""
    # `in_flight` would also count stripes from before the stall, which may yet finish.
    wait_until("the stall has struck", lambda: not mount.link(link_id)["faults"])
    mount.fault("qp_error", link=link_id)
    wait_until("it fails", lambda: mount.link(link_id)["failures"])
    mount.fault("clear")
    mount.wait_until_healthy()
    assert mount.link(link_id)["reposted"] > 0


def assert_only_unfinished_stripes_were_reposted(mount):
    stats = mount.stats()
    first, *untouched, last = stats["links"]
    assert [(link["failures"], link["reposted"]) for link in untouched] == [(0, 0), (0, 0)]
    assert stats["reposted_stripes"] == first["reposted"] + last["reposted"]
    assert sum(link["bytes"] for link in stats["links"]) <= stats["bytes"]["delivered"]
    assert stats["fatal_errors"] == 0
    assert stats["recoveries"] >= 2


def test_first_then_last_link_breaks_under_one_large_read(mount, file):
    opened = mount.open(file, direct=True)
    first, *_, last = mount.wait_until_healthy()
    for link_id, offset in (first, 0), (last, 4 * MIB):
        mount.fault("stall", link=link_id, count=1)
        read = opened.start_reading([(offset, 4 * MIB)])
        break_with_stripes_held(mount, link_id)
        assert finish(read) == 4 * MIB
    assert_only_unfinished_stripes_were_reposted(mount)


@pytest.mark.also_ucx
@pytest.mark.above_provider
@pytest.mark.threaded
def test_first_then_last_link_breaks_under_many_reads(mount, file):
    first, *_, last = mount.wait_until_healthy()
    with mount.load(file, readers=8, length=MIB // 2):
        for link_id in first, last:
            mount.fault("stall", link=link_id, count=1)
            break_with_stripes_held(mount, link_id)
    assert_only_unfinished_stripes_were_reposted(mount)


@pytest.mark.also_ucx
def test_stalled_link_misses_its_deadline(mount, file):
    stalled = mount.wait_until_healthy()[0]
    with mount.load(file) as load:
        mount.fault("stall", link=stalled)
        wait_until("it fails", lambda: mount.link(stalled)["failures"])
        load.advance()
    assert mount.stats()["fatal_errors"] == 0


@pytest.mark.above_provider
def test_each_completion_status_is_classed(mount, file):
    # LOC_QP_OP_ERR is a path fault only on a port that is down.
    fatal = ["REM_ACCESS_ERR", "GENERAL_ERR", "LOC_QP_OP_ERR", "LOC_PROT_ERR", "REM_OP_ERR"]
    links = mount.wait_until_healthy()
    with mount.load(file, readers=2):
        for index, status in enumerate(["WR_FLUSH_ERR", "RETRY_EXC_ERR", *fatal]):
            before, link_id = mount.stats(), links[index % len(links)]
            mount.fault("completion", link=link_id, status=status, count=1)
            wait_for_counter(mount, "recoveries", before["recoveries"] + 1)
            after = mount.stats()
            assert after["fatal_errors"] - before["fatal_errors"] == (status in fatal), status
            assert status in fatal or after["failovers"] == before["failovers"] + 1
            assert status in mount.process.log()


@pytest.mark.above_provider
def test_fatal_completion_on_an_idle_link(mount, file):
    idle = mount.wait_until_healthy()[2]
    mount.fault("completion", link=idle, status="REM_ACCESS_ERR", synthesize=True, count=1)
    wait_for_counter(mount, "recoveries", 1)
    stats = mount.stats()
    assert (stats["fatal_errors"], stats["reposted_stripes"]) == (1, 0)
    assert any("REM_ACCESS_ERR" in error["message"] for error in stats["recent_errors"])
    with mount.load(file):
        mount.wait_until_carrying(id=idle)


@pytest.mark.parametrize(
    "fault",
    [{"kind": "completion", "status": "REM_ACCESS_ERR"}, {"kind": "corrupt"}],
    ids=lambda fault: fault["kind"],
)
@pytest.mark.tcp_only
def test_read_that_can_never_succeed_gives_up(mount, file, fault):
    opened = mount.open(file, direct=True)
    mount.fault(link="all", **fault)
    with pytest.raises(OSError, match="Input/output error"):
        opened.read(0, MIB)
    mount.fault("clear")
    mount.wait_until_healthy()
    assert opened.read_all() == file.size


@pytest.mark.above_provider
def test_posting_fails_for_a_while(mount, file):
    refusing = mount.wait_until_healthy()[0]
    with mount.load(file) as load:
        mount.fault("post_error", link="all", errno="EAGAIN", count=3)
        wait_until("the faults are spent", lambda: len(mount.links(faults=[])) == 4)
        mount.fault("post_error", link=refusing, errno="EAGAIN")
        load.advance()
        mount.fault("clear")
        mount.wait_until_carrying(id=refusing)
    assert mount.stats()["fatal_errors"] == 0


@pytest.mark.above_provider
def test_control_receive_fails(mount, file):
    with mount.load(file) as load:
        mount.fault("control_error", link=mount.wait_until_healthy()[0], count=1)
        wait_until("the session fails", lambda: mount.stats()["servers"][0]["failures"])
        mount.wait_until_healthy()
        load.advance()
    assert mount.stats()["servers"][0]["failures"] == 1


@pytest.mark.above_provider
def test_counted_fault_stops_when_spent(mount, file):
    link_id = mount.wait_until_healthy()[0]
    with mount.load(file) as load:
        mount.fault("corrupt", link=link_id, count=2)
        wait_for_counter(mount, "checksum_errors", 2)
        mount.wait_until_carrying(id=link_id)
        load.advance()
    assert mount.stats()["checksum_errors"] == 2
    assert mount.link(link_id)["faults"] == []


@pytest.mark.above_provider
def test_nothing_lingers_after_clear(mount, file):
    faults = {
        "delay": {"delay_us": 5_000_000},
        "stall": {},
        "post_error": {"errno": "EAGAIN"},
        "completion": {"status": "GENERAL_ERR"},
        "corrupt": {},
    }
    for kind, arguments in faults.items():
        mount.fault(kind, link="all", **arguments)
    first, *others = mount.wait_until_healthy()
    mount.fault("clear", link=first)
    assert mount.link(first)["faults"] == []
    assert all(set(mount.link(other)["faults"]) == set(faults) for other in others)

    mount.fault("clear")
    assert mount.read_all(file) == file.size
    stats = mount.stats()
    assert (stats["failovers"], stats["fatal_errors"], stats["checksum_errors"]) == (0, 0, 0)
    assert all(link["bytes"] and not link["faults"] for link in stats["links"])


@pytest.mark.above_provider
def test_bad_fault_arguments_are_refused(mount):
    for arguments in [
        {"link": "all"},
        {"kind": "earthquake", "link": "all"},
        {"kind": "stall", "link": 4000},
        {"kind": "stall", "link": -1},
        {"kind": "stall", "link": "some"},
        {"kind": "stall", "link": "all", "count": -2},
        {"kind": "stall", "link": "all", "count": "twice"},
        {"kind": "delay", "link": "all"},
        {"kind": "delay", "link": "all", "delay_us": -5},
        {"kind": "post_error", "link": "all", "errno": "EWHAT"},
        {"kind": "completion", "link": "all", "status": "SIDEWAYS_ERR"},
    ]:
        reply = mount.request({"cmd": "fault", **arguments})
        assert not reply["ok"], arguments
        assert reply["error"]["category"] == "request"
    assert len(mount.links(faults=[], state="ok")) == 4


@pytest.mark.tcp_only
def test_faults_can_be_switched_off(cluster):
    mount = cluster.mount(cluster.serve(), faults="off")
    reply = mount.request({"cmd": "fault", "kind": "stall", "link": "all"})
    assert "faults=off" in reply["error"]["message"]
    assert mount.links(faults=[]) == mount.links()
