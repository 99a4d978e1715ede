"""The traffic class and the rate limit."""

import time

import pytest

from rig.remote import network
from rig.remote.content import MIB, File
from rig.sites import client_address, server_address

TRAFFIC_CLASS = 104


def test_traffic_class_is_on_the_wire(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(tos=TRAFFIC_CLASS), tos=TRAFFIC_CLASS)
    with mount.load(file, readers=1, length=MIB // 8):
        seen = mount.machine.call(network.capture_traffic_classes, "eth0", cluster.transport, 20)
    assert seen == {server_address(0): {TRAFFIC_CLASS}, client_address(0): {TRAFFIC_CLASS}}


@pytest.mark.above_provider
def test_rate_limit_is_kept(cluster):
    file = cluster.publish(File("limited", 6 * MIB))
    mount = cluster.mount(cluster.serve(), max_rate="2M")
    started = time.monotonic()
    assert mount.read_all(file) == file.size
    # Three seconds' worth. The last extent waits only for the other two, less a burst of 20 ms.
    assert time.monotonic() - started >= 1.98
    assert mount.stats()["failovers"] == 0
