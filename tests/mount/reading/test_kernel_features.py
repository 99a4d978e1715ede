"""What container runtimes, NFS servers and archivers ask of a filesystem."""

import errno
import os

import pytest

from rig.remote import kernel
from rig.remote.content import MIB, File
from rig.restarts import kill_worker
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only

FILE = File("f", MIB)
FIRST_ID = 100_000


def needs_linux(*version):
    running = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2])
    return pytest.mark.skipif(running < version, reason=f"needs Linux {version[0]}.{version[1]}")


def test_extended_attributes_are_those_of_a_file_without_any(cluster):
    cluster.publish(FILE)
    mount = cluster.mount(cluster.serve())
    assert mount.machine.call(os.listxattr, mount.path(FILE.name)) == []
    for name, code in {"user.a": errno.ENODATA, "system.nfs4_acl": errno.EOPNOTSUPP}.items():
        with pytest.raises(OSError, match=os.strerror(code)):
            mount.machine.call(os.getxattr, mount.path(FILE.name), name)


@needs_linux(6, 9)
def test_file_handles_are_refused(cluster):
    cluster.publish(FILE)
    mount = cluster.mount(cluster.serve())
    with pytest.raises(OSError, match=os.strerror(errno.EOPNOTSUPP)):
        mount.machine.call(kernel.file_handle, mount.path(FILE.name))


def test_later_mount_uses_no_node_id_again(cluster):
    """An older kernel puts the id in a file handle."""
    cluster.publish(FILE)
    server = cluster.serve()
    paths = [cluster.mount(server).path(FILE.name) for _ in range(2)]
    first, second = (cluster.site.client.call(os.getxattr, p, "system.rdmafs.node") for p in paths)
    assert first != second


@needs_linux(6, 12)
@pytest.mark.parametrize("resident", [None, "16M"])
def test_idmapped_mount_outlasts_a_worker_and_a_takeover(cluster, resident):
    files = [cluster.publish(File(f"f{number}", 2 * MIB)) for number in range(3)]
    server = cluster.serve()
    machine = cluster.site.client
    options = {"resident": resident, "resident_min": "1M", "handover": cluster.path(machine, "h")}
    mount = cluster.mount(server, **options)
    volume = cluster.directory(machine, "volume")
    machine.call(kernel.mount_idmapped, mount.point, volume, FIRST_ID)
    cluster.before_stopping(lambda: machine.run("umount", "-l", volume))

    def check(file):
        assert machine.call(os.stat, f"{volume}/{file.name}").st_uid == FIRST_ID
        machine.run("cmp", f"{volume}/{file.name}", server.path(file.name))

    check(files[0])
    kill_worker(mount)
    check(files[1])
    successor = cluster.mount(server, point=mount.point, takeover=True, **options)
    assert mount.process.wait() == 0
    check(files[2])

    def activity():
        return successor.request({"cmd": "activity"})

    if not resident:
        successor.read_all(files[0], direct=True)
        wait_until(
            "the reader's user is known",
            lambda: 0 in [thread["uid"] for thread in activity()["threads"]],
        )


@pytest.mark.skipif(os.path.exists("/sys/fs/selinux/enforce"), reason="SELinux may take the label")
def test_label_reaches_the_kernel_whole(cluster):
    label = "system_u:object_r:container_file_t:s0:c1,c2"
    server = cluster.serve()
    refused = cluster.start_mount(server, context=f'"{label}"').process
    assert refused.wait() == 1
    assert f"context={label}: " in refused.log()
    assert "SELinux" in refused.log()
    split = cluster.start_mount(server, rootcontext=label).process
    assert split.wait() == 2
    assert "double quotes" in split.log()
