"""A server without a key that is wrong in the way that a path's last name says.

Every name exists. Files are all zeros.
"""

import contextlib
import ctypes
import errno
import hashlib
import socket
import stat
import struct
import threading
from collections.abc import Callable
from io import BufferedReader

CHALLENGE, ACCEPT, REPLY, FAILURE = 2, 4, 5, 6
JOIN, PING, LOOKUP, LIST, STATFS, OPEN, LEASE = range(16, 23)
BLOCK, EXTENT = 1 << 16, 1 << 21
SIZES = {b"huge": 1 << 50, b"cacheable": 1 << 42, b"absurd": 1 << 63}
ZEROS_AT, OVERLONG_AT = 0, EXTENT

_sodium = ctypes.CDLL("libsodium.so")
_isal = ctypes.CDLL("libisal.so")


def _crc32c(data: bytes) -> int:
    return int(~_isal.crc32_iscsi(data, len(data), -1) & 0xFFFFFFFF)


def _keyed_hash(key: bytes, data: bytes) -> bytes:
    return hashlib.blake2b(data, key=key, digest_size=32).digest()


def _text(data: bytes) -> bytes:
    """Also the form of a record."""
    return struct.pack("<H", len(data)) + data


def _last_name(text: bytes) -> bytes:
    return text[2 : 2 + int.from_bytes(text[:2], "little")].rpartition(b"/")[2]


def _attributes(name: bytes, target: bytes = b"") -> bytes:
    kind = stat.S_IFDIR if not name or name.endswith(b".d") else stat.S_IFREG
    kind = stat.S_IFLNK if target else stat.S_IFCHR if name == b"device" else kind
    fields = struct.pack("<4IQ24x", kind | 0o555, 1, 0, 0, SIZES.get(name, EXTENT))
    return _text(fields + _keyed_hash(b"", name)[:16] + _text(target))


def _page(name: bytes, cookie: int) -> bytes:
    entries = {
        b"endless.d": (_text(b"link") + _attributes(b"link", b"x" * 4000)) * 60,
        b"circling.d": _text(b"again") + _attributes(b"again"),
        b"escaping.d": _text(b"../up") + _attributes(b"up"),
    }.get(name, b"")
    following = 1 if name == b"circling.d" else cookie + 1
    return entries + _text(b"") + struct.pack("<BQ", bool(name), following)


def _grant(name: bytes) -> bytes:
    address = OVERLONG_AT if name == b"overlong" else ZEROS_AT
    sums = [_crc32c(bytes(BLOCK)) + (name == b"mismatched")] * 32
    lasts_us = 0 if name == b"expired" else (1 << 64) - 1
    count = 255 if name == b"many-keys" else 1
    fields = struct.pack("<QQ16s32IB", address, lasts_us, b"hash", *sums, count)
    return fields + _text(bytes(8)) * count


class _Session:
    def __init__(self, connection: socket.socket, incoming: BufferedReader) -> None:
        self._connection = connection
        self._incoming = incoming
        self._key = b""
        self._count = 0
        self._names: dict[bytes, bytes] = {}

    def _receive(self) -> tuple[int, int, bytes]:
        length, kind, number = struct.unpack("<IIQ", self._incoming.read(16))
        return kind, number, self._incoming.read(length + (16 if self._key else 0))[:length]

    def _tag(self, message: bytes) -> bytes:
        key, tag = ctypes.create_string_buffer(32), ctypes.create_string_buffer(16)
        nonce, self._count = struct.pack("<Q", self._count), self._count + 1
        _sodium.crypto_stream_chacha20(key, ctypes.c_uint64(32), nonce, self._key)
        _sodium.crypto_onetimeauth(tag, message, ctypes.c_uint64(len(message)), key)
        return tag.raw

    def _send(self, kind: int, number: int, body: bytes) -> None:
        message = struct.pack("<IIQ", len(body), kind, number) + body
        self._connection.sendall(message + (self._tag(message) if self._key else b""))

    def _shake_hands(self) -> None:
        hello = self._receive()[2]
        self._send(CHALLENGE, 0, hello)
        transcript = _keyed_hash(_keyed_hash(bytes(32), hello), hello)
        self._receive()
        self._send(ACCEPT, 0, _keyed_hash(_keyed_hash(bytes(32), b"server proof"), transcript))
        self._key = _keyed_hash(_keyed_hash(bytes(32), b"server messages"), transcript)

    def _open(self, request: bytes) -> bytes:
        self._names[request[:8]] = _last_name(request[28:])
        return _attributes(self._names[request[:8]]) + bytes(16)

    def _answer(self, kind: int, request: bytes) -> bytes:
        own_address = _text(struct.pack("<B6xB", 4, 2))
        answers: dict[int, Callable[[], bytes]] = {
            JOIN: lambda: struct.pack("<Q16sQB", 1, b"broken", 0, 1) + own_address + _text(b""),
            PING: bytes,
            LOOKUP: lambda: _attributes(_last_name(request)),
            LIST: lambda: _page(_last_name(request), int.from_bytes(request[-8:], "little")),
            STATFS: lambda: b"\xff" * 32,
            OPEN: lambda: self._open(request),
            LEASE: lambda: _grant(self._names[request[:8]]),
        }
        return answers[kind]()

    def run(self) -> None:
        self._shake_hands()
        while True:
            kind, number, request = self._receive()
            if request.endswith(b"oversized"):
                self._connection.sendall(struct.pack("<IIQ", 0xFFFFFFFF, REPLY, number))
            elif request.endswith(b"unreadable"):
                self._send(FAILURE, number, struct.pack("<BBH", 9, 0, errno.EIO) + _text(b"bad"))
            elif kind <= LEASE:
                self._send(REPLY, number, self._answer(kind, request))


def _serve_link(connection: socket.socket, incoming: BufferedReader) -> None:
    incoming.read(56)
    connection.sendall(bytes(8))
    while True:
        address, _, length = struct.unpack("<QII", incoming.read(16))
        length += EXTENT * (address >= OVERLONG_AT)
        connection.sendall(struct.pack("<II", 0, length) + bytes(length))


def _serve(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ends = contextlib.suppress(OSError, struct.error)
    with connection, connection.makefile("rb") as incoming, ends:
        if incoming.read(8) == b"RDMAFS-L":
            _serve_link(connection, incoming)
        else:
            _Session(connection, incoming).run()


def start(address: str, port: int) -> None:
    """It lasts as long as the machine."""
    listener = socket.create_server((address, port))

    def accept_all() -> None:
        while True:
            threading.Thread(target=_serve, args=listener.accept()[:1], daemon=True).start()

    threading.Thread(target=accept_all, daemon=True).start()
