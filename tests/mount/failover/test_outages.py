"""With no path up, readers wait, can be killed, and get EIO only after `timeout`."""

import os
import signal
import time

import pytest

from rig.machine import finish
from rig.remote import reading
from rig.remote.content import MIB
from rig.waiting import wait_until


def cut_every_link(mount):
    mount.fault("unreachable", link="all")
    wait_until("no link is ok", lambda: not mount.links(state="ok"))


@pytest.mark.parametrize("qps", [1, 4])
@pytest.mark.above_provider
def test_reads_resume_when_a_path_returns(cluster, qps):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(), qps=qps, link_attempts=2)
    last = mount.wait_until_healthy()[-1]
    with mount.load(file, readers=8) as load:
        cut_every_link(mount)
        wait_until("it shows failed", lambda: mount.link(last)["state"] == "failed")
        mount.fault("clear", link=last)
        load.advance()
        assert [link["id"] for link in mount.links(state="ok")] == [last]


@pytest.mark.parametrize("qps", [pytest.param(1, marks=pytest.mark.above_provider), 4])
def test_every_queued_read_fails_after_the_timeout(cluster, qps):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve(), qps=qps, timeout="2s")
    files = [mount.open(file, direct) for direct in (False, True)]
    started = time.monotonic()
    cut_every_link(mount)
    reads = [files[index % 2].start_reading([(index * MIB, MIB)]) for index in range(12)]
    for read in reads:
        with pytest.raises(OSError, match="Input/output error"):
            finish(read)
        assert time.monotonic() - started >= 2

    mount.fault("clear")
    mount.wait_until_healthy()
    assert files[0].read_all() == file.size


@pytest.mark.tcp_only
def test_outage_does_not_look_like_a_missing_file(cluster):
    file = cluster.publish()
    server = cluster.serve()
    mount = cluster.mount(server, timeout="1s")
    server.process.kill()
    with pytest.raises(OSError, match="Input/output error"):
        mount.machine.call(os.stat, mount.path(file.name))


@pytest.mark.also_ucx
@pytest.mark.threaded
def test_descriptors_and_mappings_survive_a_server_restart(cluster):
    file = cluster.publish()
    server = cluster.serve()
    cluster.prepare(server, file)
    mount = cluster.mount(server)
    mapped = mount.open(file)
    mapped.read_mapped([(0, MIB)])
    with mount.load(file) as load:
        server.process.kill()
        wait_until("no link is ok", lambda: not mount.links(state="ok"))
        cluster.restart(server)
        load.advance()
    assert mapped.read_mapped(mapped.whole()) == file.size


@pytest.mark.tcp_only
def test_file_without_a_digest_survives_a_server_restart(cluster):
    file = cluster.publish()
    server = cluster.serve(digest_rate="1M")
    opened = cluster.mount(server).open(file)
    opened.read(0, MIB)
    server.process.kill()
    read = opened.start_reading(opened.whole())
    cluster.restart(server)
    assert finish(read) == file.size


@pytest.mark.parametrize("mode", ["fullblock", "direct"])
def test_blocked_reader_can_be_killed(cluster, mode):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve())
    cut_every_link(mount)
    arguments = [f"if={mount.path(file.name)}", "of=/dev/null", "bs=1M", f"iflag={mode}"]
    reader = cluster.spawn(mount.machine, "dd", *arguments)
    wait_until("the reader blocks", lambda: reader.is_blocked_reading(MIB))
    # dd handles this one, which uses up the only interrupt that the kernel sends for a request.
    reader.signal(signal.SIGUSR1)
    reader.signal(signal.SIGKILL)
    assert reader.wait() == -signal.SIGKILL
    assert not mount.links(state="ok")


@pytest.mark.parametrize("direct", [False, True], ids=["buffered", "direct"])
def test_handled_signals_fail_no_read(cluster, direct):
    file = cluster.publish()
    mount = cluster.mount(cluster.serve())
    opened = mount.open(file, direct)
    cut_every_link(mount)
    read = mount.machine.start(reading.read_under_signals, opened.descriptor, file, 4 * MIB)
    wait_until(
        "many signals are sent",
        lambda: read.done() or mount.machine.call(reading.signals_sent) >= 20,
    )
    assert not read.done()
    mount.fault("clear")
    assert finish(read) == MIB
