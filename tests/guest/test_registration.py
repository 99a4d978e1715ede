"""Memory is registered and deregistered away from the loops, in few regions, and is waited for."""

import os
import re
import time
from pathlib import Path

import pytest

from rig import library
from rig.cluster import build_directory
from rig.machine import finish
from rig.remote.content import MIB, File
from rig.sites import server_address
from rig.waiting import wait_until

pytestmark = pytest.mark.verbs_only

SMALL = File("small", MIB)
BOTH_RAILS = [server_address(0), server_address(1)]

REGISTER_AND_READ = """
import mmap, sys, rdmafs
memory = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
with rdmafs.open(sys.argv[1], "transport=verbs,memory=4M,qps=1") as file:
    with file.registered(memory):
        assert file.read_into([(0, memory)]) == [1 << 20]
    print("deregistered", file=sys.stderr)
"""


def watched(slow=""):
    """A prefix for a command; see tests/preload/slow_card.c."""
    # Python loads librdmafs privately, so the preload would not find the functions that it wraps.
    preload = f"{build_directory()}/preload/slow_card.so:librdmacm.so.1:libibverbs.so.1"
    return ["env", f"LD_PRELOAD={preload}", f"SLOW_REGISTRATION={slow}"]


def threads(log, call):
    return re.findall(rf"card: {call}\w* on (\S+)", log)


def assert_all_was_done_off_the_loop(log):
    assert set(threads(log, "ibv_reg_mr")) == {"verbs-register"}
    assert threads(log, "ibv_dereg_mr") == threads(log, "ibv_reg_mr")


def region_sizes(cluster, device):
    """In MiB, of what the server has registered with the device."""
    output = cluster.run(cluster.site.server, "rdma", "resource", "show", "mr")[1]
    return sorted(int(size) // MIB for size in re.findall(rf"dev {device} .*mrlen (\d+)", output))


def test_an_arena_takes_few_regions_and_only_on_cards_in_use(cluster):
    file = cluster.publish(File("weights.bin", 24 * MIB))
    server = cluster.serve(addresses=BOTH_RAILS, prefix=watched(), memory="100G")
    mount = cluster.mount(server, prefix=watched(), devices="rxe0", qps=1)
    wait_until("an idle server pins 4 MiB", lambda: region_sizes(cluster, "rxe0") == [2, 2])
    assert mount.read_all(file) == file.size
    ahead = [2] * 8 + [4] * 4 + [8]
    wait_until("it is ahead of need", lambda: region_sizes(cluster, "rxe0") == ahead)
    assert region_sizes(cluster, "rxe1") == []
    assert mount.stats()["failovers"] == 0
    mount.unmount()
    assert_all_was_done_off_the_loop(mount.process.log())
    assert set(threads(server.process.log(), "ibv_reg_mr")) == {"verbs-register"}


@pytest.mark.above_provider
def test_a_card_that_gets_its_first_link_late_serves_what_is_in_the_arena(cluster):
    file = cluster.publish(File("weights.bin", 12 * MIB))
    server = cluster.serve(addresses=BOTH_RAILS, prefix=watched(), memory="64M")
    assert cluster.mount(server, transport="tcp").read_all(file) == file.size
    assert not threads(server.process.log(), "ibv_reg_mr")
    mount = cluster.mount(server, qps=1)
    assert mount.open(file, direct=True).read(11 * MIB, MIB) == MIB
    assert mount.bytes_carried(transport="verbs") >= MIB
    assert mount.stats()["failovers"] == 0
    server.machine.run("rdma", "link", "delete", "rxe1")
    try:
        wait_until("it lets go", lambda: threads(server.process.log(), "ibv_dereg_mr"))
    finally:
        server.machine.run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "eth1")
    assert set(threads(server.process.log(), "ibv_(?:de)?reg_mr")) == {"verbs-register"}


@pytest.mark.above_provider
def test_the_library_has_deregistered_when_the_call_returns(cluster):
    cluster.publish(SMALL)
    name = library.remote_name([cluster.serve()], SMALL.name)
    command = [*watched(), *library.python_command(), "-c", REGISTER_AND_READ, name]
    status, output = cluster.run(cluster.site.client, *command)
    assert status == 0, output
    assert threads(output.split("deregistered")[0], "ibv_dereg_mr")
    assert_all_was_done_off_the_loop(output)


def start_with_slow_side(cluster, side, contents=""):
    machine = getattr(cluster.site, side)
    slow = cluster.path(machine, "slow")
    machine.call(Path(slow).write_text, contents)
    cluster.publish(SMALL)
    prefixes = {"client": (), "server": (), side: watched(slow)}
    server = cluster.serve(prefix=prefixes["server"])
    mount = cluster.mount(server, prefix=prefixes["client"], transport="auto", qps=1)
    return mount, {"client": mount, "server": server}[side], lambda: machine.call(os.unlink, slow)


@pytest.mark.above_provider
@pytest.mark.parametrize("side", ["server", "client"])
def test_a_slow_registration_is_waited_for_and_breaks_no_link(cluster, side):
    mount, daemon, mend = start_with_slow_side(cluster, side)
    opened = mount.open(SMALL, direct=True)
    reading = opened.start_reading(opened.whole())
    # A link's deadline is 1 s, and nothing happens that could be waited for.
    time.sleep(1.2)
    assert daemon.answers()
    assert not reading.done()
    mend()
    assert finish(reading) == SMALL.size
    assert mount.bytes_carried(transport="verbs") >= SMALL.size
    assert mount.stats()["failovers"] == 0


@pytest.mark.above_provider
@pytest.mark.parametrize("side", ["server", "client"])
@pytest.mark.parametrize(
    ("contents", "message"), [("", "has not registered memory"), ("refuse", "ulimit -l")]
)
def test_a_card_that_hangs_or_refuses_is_left_out_until_it_works(cluster, side, contents, message):
    mount, daemon, mend = start_with_slow_side(cluster, side, contents)
    assert mount.read_all(SMALL, direct=True) == SMALL.size
    assert mount.bytes_carried(transport="verbs") == 0
    assert message in daemon.process.log()
    mend()
    with mount.load(cluster.publish(File("larger", 12 * MIB)), readers=1):
        wait_until("verbs carry data", lambda: mount.bytes_carried(transport="verbs"))


REGISTER_WHILE_THE_CARD_HANGS = """
import mmap, pathlib, sys, rdmafs
memory = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
slow = pathlib.Path(sys.argv[2])
with rdmafs.open(sys.argv[1], "transport=verbs,memory=4M,qps=1") as file:
    assert file.read_into([(0, memory)]) == [1 << 20]
    slow.touch()
    with file.registered(memory):
        reported = file.stats()["errors"]["hardware"]
    slow.unlink()
assert reported
"""


@pytest.mark.above_provider
def test_deregistering_does_not_wait_for_a_card_that_hangs(cluster):
    cluster.publish(SMALL)
    slow = cluster.path(cluster.site.client, "slow")
    name = library.remote_name([cluster.serve()], SMALL.name)
    command = [*library.python_command(), "-c", REGISTER_WHILE_THE_CARD_HANGS, name, slow]
    status, output = cluster.run(cluster.site.client, *watched(slow), *command)
    assert status == 0, output
    assert_all_was_done_off_the_loop(output)
