"""Devices that the connection manager cannot use, and answers that are lost."""

import os
from pathlib import Path

import pytest

from rig.cluster import build_directory
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = [pytest.mark.verbs_only, pytest.mark.above_provider]


def with_fault(setting):
    """A prefix for a command; see tests/preload/cm_faults.c."""
    return ["env", f"LD_PRELOAD={build_directory() / 'preload/cm_faults.so'}", setting]


def test_a_device_without_a_guid_is_left_out(cluster):
    both = [server_address(0), server_address(1)]
    server = cluster.serve(addresses=both, prefix=with_fault("NO_GUID=rxe1"))
    assert [each["verbs"] for each in server.stats()["addresses"]] == [True, False]


def test_a_server_outlives_a_request_without_a_device(cluster):
    server = cluster.serve(prefix=with_fault("NO_DEVICE=1"))
    cluster.mount(server, qps=1)
    assert "cm: a request without a device" in server.process.log()


def test_a_link_does_not_wait_for_an_answer_that_was_lost_in_an_outage(cluster):
    machine = cluster.site.server
    outage = cluster.path(machine, "outage")
    server = cluster.serve(prefix=with_fault(f"NO_ANSWERS={outage}"))
    machine.call(Path(outage).touch)
    mount = cluster.start_mount(server, transport="auto", qps=1, link_attempts=2)
    mount.wait_until_mounted()
    wait_until("the pool has given up thrice", lambda: mount.links(state="failed"))
    machine.call(os.unlink, outage)
    wait_until("verbs work", lambda: mount.stats()["transport"]["active"] == "verbs")
