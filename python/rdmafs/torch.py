"""safetensors.torch's load_file, over librdmafs."""

import sys
from typing import Any

import torch

from . import _loading
from ._client import File, Path
from ._header import Tensor
from ._slices import Dimension

__all__ = ["load_file"]


def _find_dtype(tensor: Tensor) -> Any:
    if sys.byteorder != "little":
        raise TypeError("PyTorch cannot use little-endian data here: load it with rdmafs.numpy")
    if not hasattr(torch, tensor.dtype):
        raise TypeError(f"this PyTorch lacks {tensor.dtype}, for tensor {tensor.name!r}")
    return getattr(torch, tensor.dtype)


def _make_array(buffer: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    if len(buffer) == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(buffer, dtype=dtype).reshape(shape)


def load_file(
    filename: Path | File,
    device: "str | int | torch.device" = "cpu",
    *,
    rank: int = 0,
    world_size: int = 1,
    dim: Dimension = 0,
    options: str = "",
) -> dict[str, "torch.Tensor"]:
    """Every tensor of a safetensors file on an rdmafs mount, or at SERVER:/EXPORT/PATH.

    With a `world_size`, each is torch.tensor_split(tensor, world_size, dim)[rank]. A tensor without
    that dimension comes whole. `dim` may be a function of a tensor's name and shape, which returns
    its dimension, or None for all of it. Tensors for another device pass through host memory.
    """
    target = torch.device(device)
    tensors = _loading.load(filename, options, (rank, world_size, dim), _find_dtype, _make_array)
    for name in tensors:
        tensors[name] = tensors[name].to(target)
    return tensors
