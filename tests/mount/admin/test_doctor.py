"""The doctor's verdicts on a host, a key, a rail and a running mount, each caused for real."""

import os
import shutil
import signal
import sys

import pytest

from rig import admin, rails
from rig.caches import Cache
from rig.cluster import program
from rig.remote import bad_cable, content, without_io_uring
from rig.remote.content import KIB, MIB, File
from rig.restarts import kill_worker
from rig.sites import server_address
from rig.waiting import wait_until

FILE = File("org/model/weights.bin", 3 * MIB)
BOTH_RAILS = [server_address(0), server_address(1)]
WITHOUT_IO_URING = [sys.executable, without_io_uring.__file__]

tcp_only = pytest.mark.tcp_only


@pytest.fixture
def server(cluster):
    cluster.directory(cluster.site.server, "models/org/model")
    cluster.publish(FILE)
    return cluster.serve(addresses=BOTH_RAILS)


def make_key(cluster, name):
    path = cluster.path(cluster.site.client, name)
    assert cluster.run(cluster.site.client, program("rdmafsctl"), "keygen", path)[0] == 0
    return path


@tcp_only
def test_reads_over_each_rail_with_only_an_address(cluster, server):
    report = admin.doctor(cluster, server.endpoint)
    assert report.at("problem") == []
    assert {"memlock", "fuse", "read-ahead", "passthrough", "devices", "io_uring"} <= {
        finding["check"] for finding in report.findings
    }
    report.expect("ok", "export", FILE.name)
    report.expect("warning", "key", "the server has none", fix="keygen")
    for address in BOTH_RAILS:
        report.expect("ok", "read", f"tcp > {address}", "2 MiB", "verified")
    assert server.stats()["bytes"]["leased"] == 2 * 2 * MIB


@pytest.mark.ucx_only
def test_reads_over_ucx_for_a_mount_that_uses_it(cluster, server):
    report = admin.examine(cluster, cluster.mount(server))
    for address in BOTH_RAILS:
        report.expect("ok", "read", f"ucx > {address}", "verified")
    plain = cluster.serve(ucx=None)
    mount = cluster.start_mount(server, plain)
    mount.wait_until_mounted()
    finding = admin.examine(cluster, mount).one("ucx", "takes no UCX links")
    assert plain.endpoint in finding["subject"]


@tcp_only
def test_a_silent_rail_is_named(cluster, server):
    with rails.silenced(cluster.site, 1):
        report = admin.doctor(cluster, server.endpoint, "--timeout=4s")
    report.expect("ok", "read", server_address(0))
    report.expect("problem", "read", server_address(1), "cannot connect", fix="firewall")


@tcp_only
def test_a_rail_that_loses_large_packets_is_named(cluster, server):
    # Unless its segments are cut to size first, a veth pair passes them whatever its MTU.
    cluster.site.server.run("ip", "link", "set", "eth1", "gso_max_segs", "1")
    cluster.site.client.run("ip", "link", "set", "eth1", "mtu", "1500")
    route = ["ip", "route", "add", server_address(1), "dev", "eth1", "advmss", "8960"]
    cluster.site.client.run(*route)
    report = admin.doctor(cluster, server.endpoint, "--timeout=4s")
    report.expect("problem", "read", server_address(1), "a large one fails", fix="MTU")


@tcp_only
def test_a_rail_that_damages_data_is_named(cluster, server):
    relay = cluster.site.client.call(bad_cable.start, server.endpoint)
    report = admin.doctor(cluster, relay)
    report.expect("problem", "read", relay, "wrong bytes", fix="cable")
    report.expect("ok", "read", server_address(1))


@tcp_only
def test_a_disk_that_fails_is_not_blamed_on_the_rail(cluster, server):
    disk = cluster.mount(server, machine=cluster.site.server, point=cluster.root("disk"))
    disk.fault("corrupt", link="all")
    failing = cluster.serve("disk")
    report = admin.doctor(cluster, failing.endpoint)
    report.expect("problem", "read", "cannot get a lease", "Input/output", fix="server's log")
    assert failing.process.terminate() == ""


@tcp_only
def test_servers_and_exports_that_are_not_there(cluster, server):
    cluster.directory(cluster.site.server, "models/bare")
    targets = [f"{server_address(0)}:7", "nobody.invalid", f"{server.endpoint}:/other"]
    targets += [f"{server.endpoint}:/models/bare", f"{server.endpoint}:/models/absent"]
    report = admin.doctor(cluster, *targets)
    report.expect("problem", "session", "refused", fix="--listen")
    report.expect("problem", "session", "nobody.invalid", fix="getent")
    report.expect("problem", "export", "no export 'other'", "models")
    report.expect("warning", "export", "no READ is made", fix="publish")
    report.expect("problem", "export", "No such file")
    assert "read" not in report.at("ok")


@tcp_only
def test_no_key_is_fine_only_if_every_address_is_loopback(cluster):
    cluster.publish(File("small", KIB))
    private = cluster.serve(addresses=["127.0.0.1"])
    admin.examine(cluster, private).expect("ok", "key", "loopback")
    public = cluster.serve(addresses=["127.0.0.1", server_address(0)])
    admin.examine(cluster, public).expect("warning", "key", "the server has none")


@tcp_only
def test_keys(cluster):
    cluster.publish(File("small", KIB))
    key, other = make_key(cluster, "key"), make_key(cluster, "other")
    server = cluster.serve(key_file="key", prefix=["env", "-C", os.path.dirname(key)])

    def with_key(path):
        return admin.doctor(cluster, server.endpoint, f"--key-file={path}")

    assert with_key(key).at("ok").count("key") == 2
    with_key(other).expect("problem", "key", "not the server's", fix="--key-file")
    with_key(f"{key}.absent").expect("problem", "key", "cannot read")
    admin.doctor(cluster, server.endpoint).expect("problem", "key", "needs a key")
    for daemon in server, cluster.mount(server, key_file=key):
        admin.examine(cluster, daemon).expect("ok", "read", "verified")
    admin.examine(cluster, server, f"--key-file={other}").expect("problem", "key", "not the server")
    cluster.site.client.call(os.chmod, key, 0o644)
    with_key(key).expect("warning", "key", "every user", fix="chmod 600")
    cluster.site.client.call(content.write_text, other, "short")
    with_key(other).expect("problem", "key", "too short")
    # A daemon that has its key is not broken by the doctor's lack of it.
    cluster.site.client.call(os.unlink, key)
    admin.examine(cluster, server).expect("warning", "key", "no rail is tried")


@tcp_only
def test_a_container_that_withholds_everything(cluster, server):
    script = "mount -t tmpfs none /dev; mount -t tmpfs -o ro none /sys"
    report = admin.doctor(
        cluster, server.endpoint, prefix=[*admin.after(script), *WITHOUT_IO_URING]
    )
    report.expect("warning", "devices", "no RDMA device", fix="rdma link")
    report.expect("problem", "fuse", "/dev/fuse", fix="modprobe fuse")
    report.expect("warning", "io_uring", "threads", fix="seccomp")
    report.expect("warning", "read-ahead", "cannot raise", fix="/sys")
    report.expect("ok", "read", server_address(0))


@tcp_only
def test_passthrough_needs_the_right_to_it(cluster, server):
    prefix = ["setpriv", "--bounding-set=-sys_admin"]
    admin.doctor(cluster, server.endpoint, prefix=prefix).expect("note", "passthrough", fix="use")


@tcp_only
def test_a_daemon_is_judged_by_its_own_limits(cluster):
    cluster.publish(File("small", KIB))
    server = cluster.serve(prefix=WITHOUT_IO_URING)
    assert server.stats()["io"]["engine"] == "threads"
    assert "io_uring" not in admin.examine(cluster, server).at("warning")
    mount = Cache(cluster).mount(server, prefix=WITHOUT_IO_URING, passthrough="off")
    report = admin.examine(cluster, mount)
    report.expect("warning", "io_uring", "threads")
    report.expect("note", "passthrough", "passthrough=off")


@tcp_only
def test_read_ahead_that_was_lowered_and_its_fix(cluster, server):
    mount = cluster.mount(server)
    if mount.stats()["read_ahead"] < MIB:
        pytest.skip("only root may set the kernel's read-ahead")
    device = mount.machine.call(os.stat, mount.point).st_dev
    setting = f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb"
    mount.machine.run("sh", "-c", f"echo 128 > {setting}")
    finding = admin.examine(cluster, mount).one("read-ahead")
    assert finding["level"] == "warning"
    mount.machine.run("sh", "-c", finding["fix"].split("'")[1])
    admin.examine(cluster, mount).expect("ok", "read-ahead", "1 MiB")


@tcp_only
def test_troubles_of_a_running_mount(cluster, server):
    cache = Cache(cluster)
    mount = cache.mount(server, qps=2)
    assert admin.examine(cluster, mount).at("warning").count("links") == 0

    mount.fault("corrupt", link=0, count=1)
    mount.fault("unreachable", link=1)
    cache.machine.call(shutil.rmtree, cache.directory)
    mount.read_all(FILE)
    wait_until("the cache fails", lambda: mount.stats()["cache"]["state"] == "failing")
    report = admin.examine(cluster, mount)
    report.expect("warning", "links", "1 of 2 down")
    report.expect("warning", "faults", fix="fault clear")
    report.expect("warning", "checksums", "1 (0 in the cache)")
    report.expect("warning", "cache", "failing", fix=cache.directory)

    server.process.kill()
    wait_until("the mount notices", lambda: not mount.stats()["ready"])
    report = admin.examine(cluster, mount)
    report.expect("problem", "servers", "1 of 1 down")
    report.expect("problem", "session", "refused")
    mount.unmount()
    admin.examine(cluster, mount).expect("problem", "control", mount.control)


@tcp_only
def test_replicas_that_differ(cluster):
    files = [cluster.publish(File("f", MIB, seed=seed), f"replica{seed}") for seed in (0, 1)]
    servers = [cluster.serve(f"replica{seed}") for seed in (0, 1)]
    for server in servers:
        cluster.prepare(server, files[0])
    mount = cluster.mount(*servers)
    mount.open(files[0]).read_all()
    wait_until("it is noticed", lambda: mount.stats()["servers"][1]["differing_files"])
    admin.examine(cluster, mount).expect("warning", "replicas", servers[1].endpoint)


@tcp_only
def test_a_worker_that_died_and_a_supervisor_that_is_gone(cluster, server):
    mount = cluster.mount(server)
    kill_worker(mount)
    assert mount.read_all(FILE) == FILE.size
    admin.examine(cluster, mount).expect("warning", "worker", "died 1 time", fix="dmesg")
    assert "after 1 restart" in cluster.control(mount, "status")[1]
    mount.machine.call(os.kill, mount.process.pid, signal.SIGKILL)
    mount.process.wait()
    wait_until("the worker notices", lambda: not mount.stats()["supervised"])
    admin.examine(cluster, mount).expect("warning", "worker", "supervisor", fix="takeover")
