"""Compares rdmafs's load_file with safetensors' own, which reads the server's directory."""

import importlib.util
import itertools
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

import rdmafs.numpy
import rdmafs.torch

from .writing import SNAPSHOT

IN_NUMPY = ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
IN_NUMPY += ["float16", "float32", "float64", "complex64"]
BEYOND_NUMPY = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
BEYOND_NUMPY += ["float8_e8m0fnu", "float4_e2m1fn_x2"]
SHAPES = [(0, 3), (5,), (3, 4, 7), (301, 1001)]


def _noise(name: str, shape: tuple[int, ...]) -> Any:
    dtype = getattr(torch, name)
    count = torch.Size(shape).numel() * dtype.itemsize
    if count == 0:
        return torch.empty(shape, dtype=dtype)
    bits = torch.randint(2 if name == "bool" else 256, (count,), dtype=torch.uint8)
    return bits.view(dtype).reshape(shape)


def write_every_dtype(root: str) -> None:
    files = {"numpy": IN_NUMPY, "bfloat16": ["bfloat16"], "torch": IN_NUMPY + BEYOND_NUMPY}
    for file, names in files.items():
        tensors = {f"{name} {shape}": _noise(name, shape) for name in names for shape in SHAPES}
        tensors["scalar"] = torch.tensor(1.5)
        safetensors.torch.save_file(tensors, Path(root, f"{file}.safetensors"), {"format": "pt"})


def _bits(tensor: Any) -> Any:
    """Integers of the same size, since NaN equals nothing and few operations know every dtype."""
    kinds = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(kinds[tensor.dtype.itemsize])


def _equal(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return ours.keys() == theirs.keys() and all(
        ours[name].dtype == tensor.dtype and torch.equal(_bits(ours[name]), _bits(tensor))
        for name, tensor in theirs.items()
    )


def _torch_files(root: str) -> list[str]:
    shard = min(Path(root, SNAPSHOT).glob("*.safetensors"))
    return ["torch.safetensors", str(shard.relative_to(root))]


def load_file_gives_the_same_tensors(point: str, root: str) -> bool:
    return all(
        _equal(
            rdmafs.torch.load_file(Path(point, name)), safetensors.torch.load_file(Path(root, name))
        )
        for name in _torch_files(root)
    )


def load_file_gives_the_same_arrays(point: str, root: str) -> bool:
    def described(arrays: dict[str, Any]) -> dict[str, object]:
        return {name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()}

    names = ["numpy.safetensors"]
    names += ["bfloat16.safetensors"] if importlib.util.find_spec("ml_dtypes") else []
    return all(
        described(rdmafs.numpy.load_file(Path(point, name)))
        == described(safetensors.numpy.load_file(Path(root, name)))
        for name in names
    )


def load_file_gives_each_rank_its_slice(point: str, root: str) -> bool:
    for name in _torch_files(root):
        whole = safetensors.torch.load_file(Path(root, name))
        for dim, (rank, ranks) in itertools.product((0, 1), [(0, 2), (2, 3)]):
            wanted = {
                key: torch.tensor_split(tensor, ranks, dim)[rank] if dim < tensor.ndim else tensor
                for key, tensor in whole.items()
            }
            ours = rdmafs.torch.load_file(Path(point, name), rank=rank, world_size=ranks, dim=dim)
            if not _equal(ours, wanted):
                return False
    return True
