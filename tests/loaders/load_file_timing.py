"""usage: python -m loaders.load_file_timing write PATH MIB | numpy PATH... | torch PATH...

Writes a model, or loads each path with rdmafs and then with safetensors and prints their times.
"""

import importlib
import json
import mmap
import os
import sys
import time
from typing import Any

import numpy
from safetensors.numpy import save_file

WIDTH = 2048


def write(path: str, mib: int) -> None:
    """Matrices of 16 MiB, with a small vector after each."""
    noise = numpy.random.default_rng(1)
    tensors = {}
    for layer in range(mib // 16):
        bits = noise.integers(0, 1 << 14, (2 * WIDTH - 1, WIDTH), numpy.uint16)
        tensors[f"layers.{layer}.weight"] = bits.view(numpy.float16)
        tensors[f"layers.{layer}.norm"] = numpy.ones(WIDTH, numpy.float16)
    save_file(tensors, path)


def touch(tensors: dict[str, Any]) -> int:
    """Reads a byte of every page, so that a loader that only maps the file does its reading."""
    arrays = (numpy.asarray(tensor).reshape(-1).view(numpy.uint8) for tensor in tensors.values())
    return sum(int(array[:: mmap.PAGESIZE].sum()) for array in arrays)


def compare(framework: str, paths: list[str]) -> dict[str, list[float]]:
    loaders = {
        name: importlib.import_module(f"{name}.{framework}").load_file
        for name in ("rdmafs", "safetensors")
    }
    seconds: dict[str, list[float]] = {name: [] for name in loaders}
    sums = set()
    for path in paths:
        for name, load_file in loaders.items():
            start = time.monotonic()
            tensors = load_file(path)
            sums.add(touch(tensors))
            seconds[name].append(time.monotonic() - start)
            del tensors
        with open(path, "rb") as file:  # So that every turn finds as much memory free.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert len(sums) == 1, "the loaders disagree"
    return seconds


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2], int(sys.argv[3]))
    else:
        print(json.dumps(compare(sys.argv[1], sys.argv[2:])))
