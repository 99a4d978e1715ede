"""System calls that Python lacks, and a look at files as another user."""

import ctypes
import os
import stat
import struct
import subprocess
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mount_dead(path: str) -> None:
    """Covers a file or a directory with a FUSE mount whose daemon has gone."""
    with open("/dev/fuse", "r+b", buffering=0) as device:
        kind = stat.S_IFMT(os.stat(path).st_mode)
        options = f"fd={device.fileno()},rootmode={kind:o},user_id=0,group_id=0"
        _checked(_libc.mount(b"dead", os.fsencode(path), b"fuse", 0, options.encode()))


def mount_idmapped(source: str, target: str, first_id: int) -> None:
    """What a container runtime does with a volume of a pod that has a user namespace."""
    command = ["unshare", "--user", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pod:
        assert pod.stdin
        assert pod.stdout
        os.write(pod.stdin.fileno(), b"\n")
        pod.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{pod.pid}/{name}").write_text(f"0 {first_id} 65536")
        namespace = os.open(f"/proc/{pod.pid}/ns/user", os.O_RDONLY)
    clone, idmap, from_descriptor = 1, 0x100000, 4
    tree = _checked(_libc.syscall(OPEN_TREE, AT_FDCWD, os.fsencode(source), clone))
    try:
        change = struct.pack("4Q", idmap, 0, 0, namespace)
        size = ctypes.c_size_t(len(change))
        _checked(_libc.syscall(MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH, change, size))
        where = os.fsencode(target)
        _checked(_libc.syscall(MOVE_MOUNT, tree, b"", AT_FDCWD, where, from_descriptor))
    finally:
        os.close(tree)
        os.close(namespace)


def file_handle(path: str) -> bytes:
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    mount_id = ctypes.byref(ctypes.c_int())
    _checked(_libc.name_to_handle_at(AT_FDCWD, os.fsencode(path), handle, mount_id, 0))
    return handle.raw


def set_acl(path: str, owner: int, group: int, others: int, users: dict[int, int]) -> None:
    """Each permission is three bits. The mask grants all that any entry does."""
    mask, nobody = group, 0xFFFFFFFF
    for granted in users.values():
        mask |= granted
    named = [(2, granted, user) for user, granted in sorted(users.items())]
    entries = [(1, owner, nobody), *named, (4, group, nobody), (16, mask, nobody)]
    value = b"".join(struct.pack("<HHI", *entry) for entry in [*entries, (32, others, nobody)])
    os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + value)


def may_read(top: str, name: str, user: int, group: int) -> bool:
    """Whether that user can open `name`, starting in the directory `top`."""
    command = ["sh", "-c", ': <"$0"', name]
    result = subprocess.run(
        command, cwd=top, user=user, group=group, extra_groups=[], stderr=subprocess.DEVNULL
    )
    return result.returncode == 0
