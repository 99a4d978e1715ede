"""Connecting and closing, on a card whose firmware takes its time."""

import os
import re
from pathlib import Path

import pytest

from rig.cluster import build_directory
from rig.remote.content import MIB, File
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only


def on_slow_card(path=""):
    """A prefix for a command; see tests/preload/slow_card.c."""
    library = build_directory() / "preload/slow_card.so"
    return ["env", f"LD_PRELOAD={library}", f"SLOW_CARD={path}"]


def calls(daemon):
    return re.findall(r"card: (\w+) on (\S+)", daemon.process.log())


def test_no_loop_waits_for_the_card(cluster):
    server = cluster.serve(prefix=on_slow_card())
    mount = cluster.mount(server, prefix=on_slow_card(), qps=1, ack_timeout=17)
    assert "card: ACK timeout 17" in mount.process.log()
    mount.fault("qp_error", link="all")
    wait_until("the link recovers", lambda: mount.stats()["recoveries"])
    for daemon in (server, mount):
        wait_until("the old link is gone", lambda d=daemon: "ibv_destroy_cq" in dict(calls(d)))
        # The first call is one that librdmacm makes itself, when the program starts.
        assert {thread for _, thread in calls(daemon)[1:]} == {"verbs-connect", "verbs-register"}


@pytest.mark.above_provider
@pytest.mark.parametrize("side", ["server", "client"])
def test_a_slow_connection_is_finished_while_tcp_carries_the_data(cluster, side):
    machine = getattr(cluster.site, side)
    slow = cluster.path(machine, "slow")
    machine.call(Path(slow).touch)
    file = cluster.publish(File("small", MIB))
    server = cluster.serve(prefix=on_slow_card(slow) if side == "server" else ())
    prefix = on_slow_card(slow) if side == "client" else ()
    mount = cluster.start_mount(server, prefix=prefix, transport="auto", qps=1, link_attempts=2)
    mount.wait_until_mounted()
    assert mount.read_all(file) == file.size
    assert mount.bytes_carried(transport="tcp") >= file.size
    wait_until("the pool has given up thrice", lambda: mount.links(state="failed"))

    machine.call(os.unlink, slow)
    wait_until("verbs work", lambda: mount.stats()["transport"]["active"] == "verbs")
    made = [call for call, _ in calls(server if side == "server" else mount)]
    assert made.count("ibv_create_qp") == 1
