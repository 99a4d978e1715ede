"""Writes a cache of very many entries straight in the format that docs/cache.md describes."""

import ctypes
import os
import struct


class _Hash(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def write(directory: str, count: int) -> None:
    """The entries' files are empty: opening a cache reads none of them."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], _Hash
    top = f"{directory}/rdmafs-cache"
    os.mkdir(top, 0o700)
    os.mkdir(f"{top}/contents")
    with open(f"{top}/catalog-1", "wb") as catalog:
        for number in range(1, count + 1):
            path = b"/dataset/shard-%d/sample-%d" % (number % 100, number)
            used = int.from_bytes(os.urandom(6), "little")
            numbers = struct.pack("<6Q", number, 1, 0, 1, used, used)
            names = struct.pack(
                "<16s128sHH300s", os.urandom(16), os.urandom(16), 0, len(path), path
            )
            seal = xxh3(numbers + names, len(numbers + names))
            catalog.write(numbers + names + struct.pack(">QQ", seal.high, seal.low))
            for suffix in "data", "sums":
                os.mknod(f"{top}/contents/{number:016x}.{suffix}")
