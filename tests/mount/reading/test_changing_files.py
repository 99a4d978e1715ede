"""An open file gives one version's bytes, or an error, whatever happens to its source."""

import dataclasses
import errno
import os

import pytest

from rig.remote.content import MIB
from rig.waiting import wait_until

pytestmark = pytest.mark.tcp_only


@pytest.fixture
def server(cluster):
    return cluster.serve(memory="4M")


@pytest.fixture
def mount(cluster, server):
    return cluster.mount(server, attr_timeout="100ms")


@pytest.fixture(params=[False, True], ids=["buffered", "direct"])
def opened(request, cluster, mount):
    opened = mount.open(cluster.publish(), direct=request.param)
    opened.read(0, MIB)
    return opened


def wait_until_seen(mount, server, name, field):
    def value(daemon):
        return getattr(daemon.machine.call(os.stat, daemon.path(name)), field)

    wait_until(f"the mount shows the new {field}", lambda: value(mount) == value(server))


def test_renamed_over(cluster, server, mount, opened):
    old = opened.file
    cluster.publish(dataclasses.replace(old, name="incoming", seed=1))
    server.machine.call(os.utime, server.path("incoming"), (5, 5))
    server.machine.call(os.rename, server.path("incoming"), server.path(old.name))
    wait_until_seen(mount, server, old.name, "st_mtime_ns")
    assert mount.read_all(dataclasses.replace(old, seed=1)) == old.size
    assert opened.read_all() == old.size


def test_unlinked(server, mount, opened):
    name = opened.file.name
    server.machine.call(os.unlink, server.path(name))
    wait_until("it is gone", lambda: not mount.machine.call(os.path.exists, mount.path(name)))
    assert opened.read_all() == opened.file.size


def test_mode_changed(server, mount, opened):
    server.machine.call(os.chmod, server.path(opened.file.name), 0o400)
    wait_until_seen(mount, server, opened.file.name, "st_mode")
    assert opened.read_all() == opened.file.size


def assert_old_bytes_or_error(opened):
    errors = set()
    for offset, length in opened.whole():
        try:
            opened.read(offset, length)
        except OSError as error:
            errors.add(error.errno)
    assert errors, "no memory could have held the whole of the old version"
    assert errors <= {errno.EIO, errno.ESTALE}


def test_overwritten_in_place(cluster, server, mount, opened):
    new = cluster.publish(dataclasses.replace(opened.file, seed=1))
    assert_old_bytes_or_error(opened)
    wait_until_seen(mount, server, new.name, "st_mtime_ns")
    assert mount.read_all(new) == new.size


def test_truncated_file_has_no_early_end(server, mount, opened):
    server.machine.call(os.truncate, server.path(opened.file.name), MIB)
    wait_until_seen(mount, server, opened.file.name, "st_size")
    assert_old_bytes_or_error(opened)
