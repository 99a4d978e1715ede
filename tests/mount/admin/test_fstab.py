"""mount(8), its helper's flags and fstab, and where a mount in the background logs."""

import os
from pathlib import Path

import pytest

from rig.cluster import program
from rig.mounts import Mount
from rig.remote import processes, system
from rig.remote.content import File
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("model.bin", 70_000)


class Admin:
    """Runs mount(8) on the client machine, which has the helper in its own /sbin."""

    def __init__(self, cluster):
        self.cluster, self.machine = cluster, cluster.site.client
        self.machine.call(system.add_mount_helper, program("rdmafs"), self.path("sbin"))
        cluster.publish(FILE)
        self.server = cluster.serve()
        self.source = f"{self.server.endpoint}:/models"
        self.point = cluster.directory(self.machine, "my models")
        self.options = f"transport=tcp,memory=8M,control={self.path('control')}"

    def path(self, name):
        return self.cluster.path(self.machine, name)

    def run(self, *command):
        process = self.cluster.spawn(self.machine, *command)
        self.mount = Mount(process, self.path("control"), self.point)
        return process.wait(), process.log()

    def mount_by_hand(self, *flags, options="defaults"):
        words = ["-t", "rdmafs", "-o", f"{self.options},{options}", self.source, self.point]
        return self.run("mount", *flags, *words)

    def mounts(self):
        return self.machine.call(processes.mounts_on, self.point.replace(" ", "\\040"))

    def read_and_unmount(self):
        assert self.mounts() == 1
        assert self.mount.read_all(FILE) == FILE.size
        self.mount.unmount()


@pytest.fixture
def admin(cluster):
    return Admin(cluster)


@pytest.mark.parametrize("kind", ["rdmafs", "fuse.rdmafs"])
def test_fstab_line_mounts_once(admin, kind):
    generic = "defaults,_netdev,nofail,noatime,lazytime,x-systemd.automount,x-systemd.after=a.b"
    point = admin.point.replace(" ", "\\040")
    line = f"{admin.source} {point} {kind} {generic},{admin.options} 0 0\n"
    admin.machine.call(Path.write_text, Path(admin.path("fstab")), line)
    for _ in range(2):
        assert admin.run("mount", "--all", "--fstab", admin.path("fstab")) == (0, "")
    admin.read_and_unmount()


def test_server_that_is_added_to_fstab_is_taken_up_by_a_takeover(admin):
    fstab, second = admin.path("fstab"), admin.cluster.serve()

    def mount(servers, *words):
        point = admin.point.replace(" ", "\\040")
        line = f"{servers}:/models {point} rdmafs {admin.options} 0 0\n"
        admin.machine.call(Path.write_text, Path(fstab), line)
        return admin.run("mount", "--fstab", fstab, *words)

    both = f"{admin.server.endpoint},{second.endpoint}"
    assert mount(admin.server.endpoint, "--all") == (0, "")
    status, output = mount(both, "--all")
    assert (status, "mount -o takeover" in output) == (0, True)
    assert mount(second.endpoint, "--all")[0] != 0
    assert mount(both, "-o", "takeover", admin.point)[0] == 0
    assert len(admin.mount.stats()["servers"]) == 2
    assert mount(both, "--all") == (0, "")
    admin.read_and_unmount()


def test_sloppy_leaves_out_only_unknown_options(admin):
    status, output = admin.mount_by_hand(options="colour=blue")
    assert (status, admin.mounts()) == (2, 0)
    assert "colour" in output
    status, output = admin.mount_by_hand("-s", "-n", options="colour=blue,qps=3")
    assert status == 0
    assert "leaving out the unknown option 'colour'" in output
    assert len(admin.mount.wait_until_healthy()) == 3
    admin.read_and_unmount()


def test_fake_checks_and_does_not_mount(admin):
    status, output = admin.mount_by_hand("-f", "-v")
    assert (status, admin.mounts()) == (0, 0)
    assert admin.options in output
    status, output = admin.mount_by_hand("-f", options="timeout=soon")
    assert status == 2
    assert "soon" in output


def test_remount_is_refused_and_harms_nothing(admin):
    assert admin.mount_by_hand() == (0, "")
    status, output = admin.run("mount", "-o", "remount,qps=2", admin.point)
    assert status == 2
    assert "takeover" in output
    admin.read_and_unmount()


def test_mount_in_another_namespace(admin):
    other = admin.cluster.spawn(
        admin.machine, "unshare", "-m", "sh", "-c", "echo in; exec sleep 99"
    )
    wait_until("the namespace is there", other.log)
    assert admin.mount_by_hand("-N", str(other.pid)) == (0, "")
    inside = f"/proc/{other.pid}/root{admin.point}"
    assert admin.machine.call(os.listdir, inside) == [FILE.name]
    assert admin.mounts() == 0
    admin.machine.run("umount", "-N", str(other.pid), admin.point)
    wait_until("the daemon ends", lambda: not admin.mount.answers())
    other.kill()


def test_background_mount_logs_to_syslog(admin):
    admin.machine.call(system.start_syslog, admin.path("dev"))
    assert admin.mount_by_hand() == (0, "")
    admin.mount.wait_until_healthy()
    admin.server.process.kill()

    def complaint():
        lines = admin.machine.call(system.syslog_lines)
        return next((line for line in lines if admin.server.endpoint in line), None)

    line = wait_until("the lost server is logged", complaint)
    daemon_facility = 3
    assert int(line[1 : line.index(">")]) >> 3 == daemon_facility
    assert " rdmafs[" in line
    admin.mount.unmount()


def test_helper_keeps_a_quoted_label_whole(admin):
    label = 'context="system_u:object_r:container_file_t:s0:c1,c2"'
    words = [admin.source, admin.point, "-sfv", "-o", f"{label},colour,noexec"]
    status, output = admin.run("mount.rdmafs", *words)
    assert status == 0, output
    assert f"-o {label},noexec" in output, output
