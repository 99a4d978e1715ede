"""How relays are configured, reloaded and watched, and what they refuse."""

import json

import pytest

from rig import admin
from rig.cluster import program, unused_port
from rig.programs import Server
from rig.remote import content
from rig.remote.content import MIB, File
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("weights.bin", 2 * MIB)


def state_of(relay):
    return relay.stats()["relays"][0]["state"]


@pytest.mark.parametrize("length", [1, 3])
def test_circle_is_refused_until_it_is_broken(cluster, length):
    cluster.publish(FILE)
    ports = [unused_port() for _ in range(length)]
    addresses = [server_address(0), "127.0.0.1"]
    relays = [
        cluster.relay(f"127.0.0.1:{ports[index - 1]}", port=port, addresses=addresses)
        for index, port in enumerate(ports)
    ]
    wait_until("all know", lambda: {state_of(relay) for relay in relays} == {"circle"})
    refused = cluster.start_mount(relays[0]).process
    assert refused.wait() != 0
    assert "the relay models is in a circle" in refused.log()

    relays[0].process.kill()
    cluster.serve(port=ports[0], addresses=addresses)
    if length > 1:
        wait_until("it is mended", lambda: {state_of(relay) for relay in relays[1:]} == {"ok"})
        assert cluster.mount(relays[-1]).read_all(FILE) == FILE.size


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--relay=store:/models"], "expected NAME=SERVER"),
        (["--relay=a=store"], "relay a: bad source 'store'"),
        (["--relay=a=store:/a", "--relay=a=store:/b"], "two exports are named 'a'"),
        (["--relay=a=store:/a", "--relay-options=allow_other"], "unknown option 'allow_other'"),
        (["--relay-options=qps=1", "/"], "--relay-options needs a --relay"),
    ],
)
def test_mistake_in_the_flags_is_explained(cluster, words, complaint):
    status, output = cluster.run(cluster.site.server, program("rdmafs-server"), *words)
    assert status != 0
    assert complaint in output


def test_reload_changes_relays_and_the_key_that_they_use(cluster):
    machine = cluster.site.server
    key, config, control = (cluster.path(machine, name) for name in ("key", "config", "socket"))
    endpoint = f"{server_address(0)}:{unused_port()}"
    cluster.publish(FILE)
    machine.call(content.write_text, key, "o" * 64)
    store = cluster.serve(key_file=key)

    def configure(*names):
        settings = {"listen": endpoint, "control": control, "memory": "16M", "key-file": key}
        settings["relay"] = [f"{name}={store.endpoint}:/models" for name in names]
        settings["relay-options"] = "transport=tcp"
        machine.call(content.write_text, config, json.dumps(settings))

    configure("kept", "removed")
    relay = Server(
        cluster.spawn(machine, program("rdmafs-server"), "--config", config), control, endpoint, ""
    )
    relay.wait_until_it_answers()
    opened = cluster.mount(relay, export="removed", key_file=key, timeout=0).open(FILE)
    opened.read(0, MIB)
    mount = cluster.mount(relay, export="kept", key_file=key)
    configure("kept", "added")
    assert relay.request({"cmd": "reload"})["dismissed_sessions"] == 1
    wait_until("the removed one has closed its file", lambda: not store.stats()["open_files"])
    wait_until("it has left", lambda: store.stats()["sessions"] == 2)

    machine.call(content.write_text, key, "n" * 64)
    for server in store, relay:
        assert server.request({"cmd": "reload"})["ok"]
    assert mount.read_all(FILE) == FILE.size
    assert cluster.mount(relay, export="added", key_file=key).read_all(FILE) == FILE.size


def test_relay_says_what_it_has_saved_its_origin(cluster):
    cluster.publish(FILE)
    store = cluster.serve()
    metrics = f"127.0.0.1:{unused_port()}"
    relay = cluster.relay(store, metrics=metrics)
    for _ in range(3):
        cluster.mount(relay).read_all(FILE)
    wait_until("all have reported", lambda: relay.stats()["bytes"]["read"] == 3 * FILE.size)

    samples = admin.scrape(relay.machine, metrics)
    for name, copies in ("fetched_bytes_total", 1), ("served_bytes_total", 3), ("saved_bytes", 2):
        assert samples[f'rdmafs_server_relay_{name}{{export="models"}}'] == copies * FILE.size
    for words in ["status"], ["doctor"]:
        output = cluster.control(relay, *words)[1]
        assert "fetched 2 MiB, served 6 MiB, saved 4 MiB" in output
        assert "state directory" not in output
    assert "prepare the files there" in cluster.control(relay, "prepare", store.path(FILE.name))[1]

    store.process.kill()
    wait_until("it is missed", lambda: state_of(relay) == "waiting")
    assert "cannot reach its origin" in cluster.control(relay, "status")[1]
    assert "cannot reach its origin" in cluster.control(relay, "doctor")[1]
