"""Nobody whom the source shuts out gets in through a mount, or through a copy."""

import os
import stat

import pytest

from rig.cluster import program
from rig.prerequisites import require_other_users
from rig.remote import kernel
from rig.remote.content import File
from rig.waiting import wait_until

# So both machines see the same files, and so does the case.
pytestmark = pytest.mark.tcp_only

TEAM = 5000
MEMBER, NAMED, STRANGER = (1001, TEAM), (1002, 1002), (1003, 1003)


@pytest.fixture(autouse=True)
def other_users():
    require_other_users()


def readers(cluster, top, name):
    users = (MEMBER, NAMED, STRANGER)
    return {user for user in users if cluster.site.client.call(kernel.may_read, top, name, *user)}


def write(cluster, name, mode=0o644):
    path = f"{cluster.root()}/{cluster.publish(File(name, 99)).name}"
    os.chown(path, 0, TEAM)
    os.chmod(path, mode)
    return path


@pytest.mark.parametrize("listed_first", [False, True])
def test_acls_let_in_nobody_else(cluster, listed_first):
    kernel.set_acl(write(cluster, "granted"), 6, 0, 0, {NAMED[0]: 4})
    kernel.set_acl(write(cluster, "denied"), 6, 4, 4, {NAMED[0]: 0})
    kernel.set_acl(write(cluster, "harmless"), 6, 4, 4, {NAMED[0]: 6})
    kernel.set_acl(os.path.dirname(write(cluster, "closed/f")), 7, 5, 5, {NAMED[0]: 0})
    mount = cluster.mount(cluster.serve(), attr_timeout="1h")
    if listed_first:
        mount.machine.call(os.listdir, mount.point)
    for name in ("granted", "denied", "closed/f"):
        assert readers(cluster, mount.point, name) == set(), name
    assert readers(cluster, mount.point, "harmless") == {MEMBER, NAMED, STRANGER}


def test_new_acl_is_noticed_while_the_file_is_open(cluster):
    path = write(cluster, "f")
    mount = cluster.mount(cluster.serve(), attr_timeout="50ms")
    opened = mount.open(File("f", 99))
    assert NAMED in readers(cluster, mount.point, "f")
    kernel.set_acl(path, 6, 4, 4, {NAMED[0]: 0})
    wait_until("the user is shut out", lambda: NAMED not in readers(cluster, mount.point, "f"))
    assert opened.read_all() == 99


def test_directories_that_a_mount_skips_still_shut_users_out(cluster):
    write(cluster, "team/model/f")
    write(cluster, "blobs/f")
    os.chown(f"{cluster.root()}/team", 0, TEAM)
    os.chmod(f"{cluster.root()}/team", 0o750)
    links = {"file": "team/model/f", "folder": f"{cluster.root()}/team/model", "open": "blobs/f"}
    for name, target in links.items():
        os.symlink(target, f"{cluster.root()}/{name}")
    server = cluster.serve()
    below = cluster.mount(server, export="models/team/model")
    assert readers(cluster, below.point, "f") == {MEMBER}
    mount = cluster.mount(server, follow_symlinks=True, attr_timeout="1h")
    assert readers(cluster, mount.point, "file") == {MEMBER}
    mount.machine.call(os.listdir, mount.point)
    assert readers(cluster, mount.point, "folder/f") == {MEMBER}
    assert readers(cluster, mount.point, "open") == {MEMBER, NAMED, STRANGER}


@pytest.mark.parametrize("user", [0, STRANGER[0]])
@pytest.mark.parametrize("command", ["get", "sync", "publish"])
def test_copies_let_in_nobody_else(cluster, command, user):
    """Each file is one that the stranger may read, and so copy."""
    kernel.set_acl(write(cluster, "m/acl"), 6, 0, 0, {STRANGER[0]: 4})
    kernel.set_acl(write(cluster, "m/denied"), 6, 4, 4, {NAMED[0]: 0})
    os.chown(write(cluster, "m/team", 0o640), STRANGER[0], TEAM)
    closed = os.path.dirname(write(cluster, "m/closed/f"))
    os.chown(closed, STRANGER[0], TEAM)
    os.chmod(closed, 0o700)
    top = os.path.dirname(cluster.root())
    out = cluster.directory(cluster.site.server, "out")
    os.chown(out, user, user)
    for directory in (top, os.path.dirname(top)):
        os.chmod(directory, os.stat(directory).st_mode | stat.S_IXOTH)
    is_local = command == "publish"
    source = f"{cluster.root()}/m" if is_local else f"{cluster.serve().endpoint}:/models/m"
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    words = [*as_user, program("rdmafsctl"), command, source, f"{out}/m"]
    status, output = cluster.run(cluster.site.client, *words)
    assert status == 0, output

    def may_read(name, group):
        return kernel.may_read(out, f"m/{name}", NAMED[0], group)

    assert not may_read("acl", TEAM)
    assert not may_read("denied", NAMED[1])
    assert not may_read("team", user)
    assert not may_read("closed/f", TEAM)
    assert may_read("team", TEAM) == (user == 0 and command != "get")
