"""A client that speaks docs/protocol.md itself, and so can ask what no mount would."""

import ctypes
import ctypes.util
import hashlib
import os
import struct
from collections.abc import Iterable
from enum import IntEnum

from .machine import Machine
from .remote import sockets

FOLLOWS_SYMLINKS = 1
HEADER = struct.Struct("<IIQ")
TAG_SIZE = 16

_sodium = ctypes.CDLL(ctypes.util.find_library("sodium"))


class Message(IntEnum):
    HELLO = 1
    PROOF = 3
    REPLY = 5
    FAILURE = 6
    JOIN = 16
    PING = 17
    LOOKUP = 18
    LIST = 19
    OPEN = 21
    LEASE = 22
    LEASE_RANGE = 24
    LEAVE = 50
    HURRY = 51
    RELEASE_RANGES = 53
    DIGEST = 64
    RECALL = 65
    GRANTS = 67
    WAITING = 69


def text(words: str) -> bytes:
    return struct.pack("<H", len(os.fsencode(words))) + os.fsencode(words)


def open_request(path: str, handle: int = 1, wants_digest: bool = False) -> bytes:
    return struct.pack("<Q16xI", handle, wants_digest) + text(path)


def lease_request(extent: int = 0, handle: int = 1) -> bytes:
    return struct.pack("<QQB", handle, extent, 0)


def read_request(grant: bytes, length: int, offset: int = 0) -> bytes:
    """With the grant's first key, which is that of TCP."""
    address, key = struct.unpack_from("<Q159xI", grant)
    return struct.pack("<QII", address + offset, key, length)


def _keyed(key: bytes, data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=32, key=key).digest()


def _tag(key: bytes, count: int, data: bytes) -> bytes:
    once, tag = ctypes.create_string_buffer(32), ctypes.create_string_buffer(TAG_SIZE)
    _sodium.crypto_stream_chacha20(once, ctypes.c_ulonglong(32), struct.pack("<Q", count), key)
    _sodium.crypto_onetimeauth(tag, data, ctypes.c_ulonglong(len(data)), once)
    return tag.raw


class Connection:
    def __init__(self, machine: Machine, endpoint: str, first_bytes: bytes) -> None:
        self.machine = machine
        self.endpoint = endpoint
        (self._descriptor,) = machine.call(sockets.connect, endpoint, first_bytes)
        self._input = bytearray()

    def write(self, data: bytes) -> None:
        self.machine.call(sockets.send, self._descriptor, data)

    def stop_writing(self) -> None:
        self.machine.call(sockets.stop_sending, self._descriptor)

    def read(self, length: int) -> bytes:
        while len(self._input) < length:
            more = self.machine.call(sockets.receive, self._descriptor)
            if not more:
                raise EOFError("the server closed the connection")
            self._input += more
        taken = bytes(self._input[:length])
        del self._input[:length]
        return taken

    def is_closed(self) -> bool:
        return bool(self.machine.call(sockets.closed_by_peer, [self._descriptor]))


class Link(Connection):
    """A TCP link. Raises PermissionError where the server refuses the ticket or a READ."""

    def __init__(self, machine: Machine, endpoint: str, ticket: bytes) -> None:
        super().__init__(machine, endpoint, b"RDMAFS-L" + ticket)
        self._answer()

    def fetch(self, grant: bytes, length: int, offset: int = 0) -> bytes:
        self.write(read_request(grant, length, offset))
        return self._answer()

    def _answer(self) -> bytes:
        status, length = struct.unpack("<II", self.read(8))
        if status:
            raise PermissionError(f"status {status}")
        return self.read(length)


class Speaker(Connection):
    """A control connection that has shaken hands. A FAILURE becomes an OSError."""

    def __init__(self, machine: Machine, endpoint: str, key: str = "", needs: int = 0) -> None:
        super().__init__(machine, endpoint, b"RDMAFS-C")
        self._key = hashlib.blake2b(key.encode(), digest_size=32).digest() if key else bytes(32)
        self._sent = 0
        self._sending_key = b""
        self.session = 0
        hello = struct.pack("<HHQ?", 1, 1, needs, bool(key)) + os.urandom(32)
        self._transcript = _keyed(_keyed(bytes(32), hello), self.ask(Message.HELLO, hello))
        accept = self.ask(Message.PROOF, self._derive("client proof"))
        assert accept == self._derive("server proof")
        self._sent, self._sending_key = 0, self._derive("client messages")

    def _derive(self, purpose: str) -> bytes:
        return _keyed(_keyed(self._key, purpose.encode()), self._transcript)

    def _seal(self, kind: Message, body: bytes, number: int = 0) -> bytes:
        message = HEADER.pack(len(body), kind, number or self._sent) + body
        if self._sending_key:
            message += _tag(self._sending_key, self._sent, message)
        self._sent += 1
        return message

    def send(self, kind: Message, bodies: Iterable[bytes]) -> None:
        self.write(b"".join(self._seal(kind, body) for body in bodies))

    def receive(self) -> tuple[int, int, bytes]:
        """The next message's type, id and body."""
        length, kind, number = HEADER.unpack(self.read(HEADER.size))
        return kind, number, self.read(length + (TAG_SIZE if self._sending_key else 0))[:length]

    def ask_for_range(self, first: int, mask: int, need: int = 0) -> list[int]:
        """Returns the leases' ids."""
        ids = list(range(self._sent << 8, (self._sent << 8) + mask.bit_count()))
        self.write(
            self._seal(Message.LEASE_RANGE, struct.pack("<QQQB", 1, first, mask, need), ids[0])
        )
        return ids

    def hurry(self, lease: int) -> None:
        self.write(self._seal(Message.HURRY, b"", lease))

    def answer(self) -> bytes | OSError:
        """The next answer to any request. Notices are skipped."""
        while True:
            kind, _, body = self.receive()
            if kind == Message.FAILURE:
                return OSError(struct.unpack_from("<H", body, 2)[0], os.fsdecode(body[6:]))
            if kind <= Message.REPLY:
                return body

    def ask(self, kind: Message, body: bytes = b"") -> bytes:
        self.send(kind, [body])
        answer = self.answer()
        if isinstance(answer, OSError):
            raise answer
        return answer

    def join(self, export: str = "models") -> "Speaker":
        (self.session,) = struct.unpack_from("<Q", self.ask(Message.JOIN, text(export) + bytes(40)))
        return self

    def take_over(self, owner: "Speaker") -> "Speaker":
        """Joins as the new owner of another's session."""
        proof = _keyed(_keyed(owner._derive("session"), b"resume"), self._transcript)
        request = text("models") + struct.pack("<Q", owner.session) + proof + b"\1"
        (self.session,) = struct.unpack_from("<Q", self.ask(Message.JOIN, request))
        assert self.session == owner.session
        return self

    def ticket(self, slot: int = 0, serial: int = 1) -> bytes:
        claim = struct.pack("<HHIQQ", 1, slot, 0, self.session, serial)
        return claim + _keyed(self._derive("session"), claim)

    def link(self, ticket: bytes | None = None) -> Link:
        return Link(self.machine, self.endpoint, ticket or self.ticket())
