"""Several servers for one tree: equal files are shared out, and different ones never mix."""

import dataclasses
import os

import pytest

from rig.cluster import unused_port
from rig.machine import finish
from rig.remote import content
from rig.remote.content import MIB, File
from rig.restarts import kill_worker
from rig.sites import server_address
from rig.waiting import wait_until


def record_of(mount, server):
    (record,) = [each for each in mount.stats()["servers"] if each["server"] == server.endpoint]
    return record


def busiest_first(mount, servers):
    """The hash may give a server no extent of a small file."""
    return sorted(servers, key=lambda server: -mount.bytes_carried(server=server.endpoint))


def serve_lookalikes(cluster, **options):
    """Two servers whose files share name, size and time, and differ in content."""
    file = cluster.large_file
    servers = []
    for seed in 0, 1:
        cluster.publish(dataclasses.replace(file, seed=seed), f"replica{seed}")
        servers.append(cluster.serve(f"replica{seed}", **options))
        servers[-1].machine.call(os.utime, servers[-1].path(file.name), (9, 9))
    return file, servers


@pytest.mark.tcp_only
def test_equal_replicas_each_fill_their_own_extents(cluster):
    file = File("weights.bin", 96 * MIB)
    servers = cluster.serve_replicas(file, 2)
    mount = cluster.mount(*servers)
    assert mount.read_all(file) == file.size
    assert all(mount.bytes_carried(server=each.endpoint) > file.size / 8 for each in servers)
    assert sum(each.stats()["fills"] for each in servers) < 1.5 * file.size / (2 * MIB)


@pytest.mark.also_ucx
@pytest.mark.above_provider
@pytest.mark.threaded
def test_one_of_three_is_killed_with_full_queues(cluster):
    file = cluster.large_file
    servers = cluster.serve_replicas(file, 3)
    mount = cluster.mount(*servers, qps=2)

    def victim_links(**wanted):
        return mount.links(server=victim.endpoint, **wanted)

    with mount.load(file, readers=8) as load:
        victim, *others = busiest_first(mount, servers)
        for link in victim_links():
            mount.fault("delay", link=link["id"], delay_us=400_000)
        wait_until("its queues are full", lambda: not victim_links(in_flight=0))
        victim.process.kill()
        wait_until("its links are down", lambda: not victim_links(state="ok"))
        load.advance(file.size)

    record = record_of(mount, victim)
    assert (record["state"], record["failures"]) == ("recovering", 1)
    assert [link["failures"] for link in victim_links()] == [1, 1]
    for other in others:
        assert record_of(mount, other)["failures"] == 0
        for link in mount.links(server=other.endpoint):
            assert (link["state"], link["failures"], link["reposted"]) == ("ok", 0, 0)


@pytest.mark.also_ucx
def test_frozen_replica_is_left_and_used_again(cluster):
    file = cluster.large_file
    servers = cluster.serve_replicas(file, 2)
    mount = cluster.mount(*servers, qps=2)
    with mount.load(file) as load:
        frozen, _ = busiest_first(mount, servers)
        frozen.process.freeze()
        wait_until("it is missed", lambda: record_of(mount, frozen)["state"] == "recovering")
        load.advance()
        frozen.process.thaw()
        mount.wait_until_healthy()
        mount.wait_until_carrying(server=frozen.endpoint)


@pytest.mark.above_provider
def test_replica_takes_over_a_file_that_has_no_digest_yet(cluster):
    file = cluster.publish(root="replica0")
    cluster.publish(root="replica1")
    first, second = (cluster.serve(f"replica{index}", digest_rate="1M") for index in (0, 1))
    mount = cluster.mount(first, second)
    opened = mount.open(file, direct=True)
    opened.read(0, 3 * MIB)
    assert mount.bytes_carried(server=second.endpoint) == 0
    first.process.kill()
    assert opened.read_all() == file.size


@pytest.mark.tcp_only
def test_replica_without_a_digest_keeps_a_replaced_file_for_the_next_worker(cluster):
    file, roots = File("file", 4 * MIB), ["replica0", "replica1"]
    for root in roots:
        cluster.publish(file, root)
    origin, spare = (cluster.serve(root, digest_rate="1K") for root in roots)
    mount = cluster.mount(origin, spare, prefetch="off", timeout="3s")
    opened = mount.open(file, direct=True)
    wait_until("both have it open", lambda: spare.stats()["open_files"])
    opened.read(0, MIB)
    cluster.publish(File("next", file.size, seed=1), roots[1])
    spare.machine.call(os.rename, spare.path("next"), spare.path(file.name))
    origin.process.kill()
    kill_worker(mount)
    assert opened.read_all() == file.size


@pytest.mark.tcp_only
@pytest.mark.parametrize("victim", ["worker", "server"])
def test_open_gets_the_replacement_that_its_look_up_found_on_another_replica(cluster, victim):
    """The origin has the old version open, and would give it to the new descriptor too."""
    old, new = File("file", MIB), File("file", MIB, seed=1)
    first, origin = cluster.serve("replica0"), cluster.serve("replica1")
    cluster.publish(old, "replica1")
    mount = cluster.mount(first, origin, attr_timeout="1s")
    mount.open(old, direct=True).read_all()
    for server in first, origin:
        server.machine.call(content.write, server.root, dataclasses.replace(new, name="next"))
        server.machine.call(os.chmod, server.path("next"), 0o755)
        server.machine.call(os.rename, server.path("next"), server.path(new.name))
    path = mount.path(new.name)
    wait_until("it is looked up", lambda: mount.machine.call(os.stat, path).st_mode & 0o100)
    if victim == "worker":
        kill_worker(mount)
    else:
        first.process.kill()
    assert mount.open(new, direct=True).read_all() == new.size


@pytest.mark.tcp_only
def test_differing_replica_is_named_and_not_used(cluster):
    file, (first, second) = serve_lookalikes(cluster)
    for server in first, second:
        cluster.prepare(server, file)
    mount = cluster.mount(first, second)
    assert mount.read_all(file) == file.size
    assert mount.bytes_carried(server=second.endpoint) == 0
    assert record_of(mount, second)["differing_files"] == 1
    assert file.name in record_of(mount, second)["last_differing"]
    lines = mount.process.log().splitlines()
    assert any(second.endpoint in line and file.name in line for line in lines)


@pytest.mark.tcp_only
@pytest.mark.parametrize("prepared", [True, False], ids=["with-digests", "without-digests"])
def test_differing_replica_never_takes_over(cluster, prepared):
    file, servers = serve_lookalikes(cluster, digest_rate="1M")
    for server in servers if prepared else []:
        cluster.prepare(server, file)
    opened = cluster.mount(*servers, timeout="2s").open(file, direct=True)
    opened.read(0, MIB)
    servers[0].process.kill()
    with pytest.raises(OSError, match=r"Input/output error|Stale file handle"):
        finish(opened.start_reading([(32 * MIB, MIB)]))


@pytest.mark.tcp_only
def test_lagging_replica_hides_no_file(cluster):
    file = cluster.publish(File("new", MIB), root="current")
    mount = cluster.mount(cluster.serve("lagging"), cluster.serve("current"))
    assert mount.read_all(file) == file.size


@pytest.mark.tcp_only
def test_one_reachable_server_is_enough(cluster):
    file = cluster.publish(File("small", MIB))
    absent = f"{server_address(0)}:{unused_port()}"
    mount = cluster.start_mount(absent, cluster.serve(), foreground=False)
    assert mount.process.wait() == 0
    assert mount.read_all(file) == file.size


@pytest.mark.above_provider
@pytest.mark.threaded
def test_name_with_many_addresses_is_resolved_again(cluster):
    file, port = cluster.publish(), unused_port()
    first, second = (cluster.serve(addresses=[server_address(rail)], port=port) for rail in (0, 1))

    def resolve_to(*servers):
        hosts = "".join(f"{each.endpoint.partition(':')[0]} store.test\n" for each in servers)
        cluster.site.client.call(content.write_text, "/etc/hosts", hosts)

    def wait_until_using(*servers):
        def in_use():
            return {each["address"] for each in mount.stats()["servers"] if each["state"] == "ok"}

        wait_until("the servers change", lambda: in_use() == {each.endpoint for each in servers})

    resolve_to(first)
    mount = cluster.mount(f"store.test:{port}", resolve_interval="1s", qps=2)
    with mount.load(file) as load:
        resolve_to(first, second)
        wait_until_using(first, second)
        resolve_to(second)
        first.process.kill()
        wait_until("the dead one is forgotten", lambda: len(mount.stats()["servers"]) == 1)
        wait_until_using(second)
        load.advance(file.size)


@pytest.mark.tcp_only
def test_replica_whose_links_swallow_reads_is_left_and_used_again(cluster):
    """They connect again at once, but no reader may wait on them until a probe has come back."""
    file = cluster.large_file
    servers = cluster.serve_replicas(file, 2)
    mount = cluster.mount(*servers, qps=2, max_rate="200M")

    def counters(name):
        return [link[name] for link in mount.links(server=stalled.endpoint)]

    def wait_for_failures(count):
        wait_until(
            f"its links have failed {count} times", lambda: min(counters("failures")) >= count
        )

    with mount.load(file) as load:
        load.advance(file.size)
        stalled, _ = busiest_first(mount, servers)
        for link in mount.links(server=stalled.endpoint):
            mount.fault("stall", link=link["id"])
        wait_for_failures(2)
        lost_stripes = sum(counters("reposted"))
        load.advance(file.size)
        wait_for_failures(3)
        assert sum(counters("reposted")) == lost_stripes
        mount.fault("clear")
        mount.wait_until_carrying(server=stalled.endpoint)


@pytest.mark.tcp_only
def test_one_silent_link_has_the_idle_ones_probed(cluster):
    """Otherwise each would show its fault only when its turn came, a deadline later."""
    file, elsewhere = cluster.publish(), cluster.publish(File("elsewhere", MIB), "other")
    holder, bystander = cluster.serve(), cluster.serve("other")
    mount = cluster.mount(holder, bystander, qps=1, prefetch="off")
    assert mount.read_all(elsewhere) == elsewhere.size
    opened = mount.open(file, direct=True)
    mount.fault("stall", link="all")
    reading = opened.start_reading([(0, 4096)])
    (idle,) = mount.links(server=bystander.endpoint)
    wait_until("the idle link is found out", lambda: mount.link(idle["id"])["failures"])
    mount.fault("clear")
    assert finish(reading) == 4096
