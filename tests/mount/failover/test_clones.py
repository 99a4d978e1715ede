"""The site's two machines have one machine id and one host name, as if made from one image."""

import pytest

from rig.cluster import program, unused_port
from rig.programs import Server
from rig.remote.content import KIB, MIB, File
from rig.sites import client_address, server_address
from rig.speaker import Message, Speaker, text

pytestmark = pytest.mark.tcp_only


def serve_on_every_address(cluster, machine, address, port, root):
    name = cluster.path(machine, root)
    command = [program("rdmafs-server"), f"--listen=0.0.0.0:{port}", "--insecure", "--memory=16M"]
    command += [f"--state-dir={name}.state", f"--control={name}.socket"]
    process = cluster.spawn(machine, *command, f"models={cluster.root(root)}", kind="server")
    server = Server(process, f"{name}.socket", f"{address}:{port}", cluster.root(root))
    server.wait_until_it_answers()
    return server


def identities(cluster, endpoint):
    """The shared one and the server's own."""
    reply = Speaker(cluster.site.client, endpoint).ask(Message.JOIN, text("models") + bytes(40))
    return reply[8:24], reply[-33:-17]


def test_clones_are_told_apart(cluster):
    site, port = cluster.site, unused_port()
    files = [File(f"small{index}", 4 * KIB, seed=index) for index in range(50)]
    large = File("weights.bin", 8 * MIB)
    for file in [*files, large]:
        cluster.publish(file, "first")
        cluster.publish(file, "second")
    first = serve_on_every_address(cluster, site.server, server_address(0), port, "first")
    second = serve_on_every_address(cluster, site.client, client_address(0), port, "second")
    (shared, own), (also_shared, other) = (identities(cluster, s.endpoint) for s in (first, second))
    assert shared == also_shared
    assert own != other

    mount = cluster.mount(first, second, prefetch="off")
    assert all(mount.read_all(file) == file.size for file in files)
    opened = mount.open(large, direct=True)
    opened.read(0, MIB)
    first.process.kill()
    assert opened.read_all() == large.size


def test_identity_is_the_same_at_every_address_and_after_a_restart(cluster):
    machine, port = cluster.site.server, unused_port()
    server = serve_on_every_address(cluster, machine, server_address(0), port, "models")
    before = identities(cluster, server.endpoint)
    server.process.kill()
    machine.run("ip", "link", "add", "spare", "type", "veth")
    cluster.restart(server)
    assert identities(cluster, f"{server_address(1)}:{port}") == before
