"""A mount's traffic class reaches the data, which on TCP the server sends."""

import pytest

from rig.remote import network
from rig.remote.content import MIB
from rig.sites import server_address

pytestmark = pytest.mark.tcp_only

TRAFFIC_CLASS = 104


def test_mount_marks_what_the_server_sends(cluster):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(), tos=TRAFFIC_CLASS)
    with mount.load(file, readers=1, length=MIB // 8):
        seen = mount.machine.call(network.capture_traffic_classes, "eth0", "tcp", 20)
    # The server's side of the control connection stays unmarked.
    assert seen[server_address(0)] - {0} == {TRAFFIC_CLASS}
