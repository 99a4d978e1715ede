"""What people type is understood, or explained once where they see it."""

import pytest

from rig.cluster import program
from rig.remote import content, processes
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


@pytest.mark.parametrize("foreground", [True, False])
def test_mount_warns_once_and_keeps_the_meaning(cluster, foreground):
    mount = cluster.mount(cluster.serve(), foreground=foreground, max_rate="10Gb")
    assert mount.process.log().count("write 10Gbit") == 1
    assert mount.stats()["settings"]["max_rate"] == 10 << 30


def test_server_warns_once_and_makes_its_sockets_directory(cluster):
    machine = cluster.site.server
    config, control = cluster.path(machine, "server.json"), cluster.path(machine, "new/er/socket")
    machine.call(content.write_text, config, "{}")
    server = cluster.start_server(control=control, config=config, digest_rate="1Gb")
    wait_until("it answers", lambda: machine.call(processes.answers, control))
    assert server.process.log().count("write 1Gbit") == 1


def test_server_is_found_by_any_socket_name(cluster):
    machine = cluster.site.server
    machine.run("mount", "-t", "tmpfs", "none", "/run")
    sockets = ["/run/rdmafs/store.sock", "/run/rdmafs/models.sock"]
    cluster.start_mount(cluster.start_server(control=sockets[0]), control=sockets[1])
    wait_until("both answer", lambda: all(machine.call(processes.answers, s) for s in sockets))
    status, output = cluster.run(machine, program("rdmafsctl"), "reload")
    assert status == 0, output
