"""safetensors.numpy's load_file, over librdmafs."""

import importlib
from typing import Any

import numpy

from . import _loading
from ._client import File, Path
from ._header import Tensor
from ._slices import Dimension

__all__ = ["load_file"]


def _find_dtype(tensor: Tensor) -> Any:
    try:
        if not tensor.dtype.startswith(("bfloat", "float8", "float4")):
            return numpy.dtype(tensor.dtype).newbyteorder("<")
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), tensor.dtype))
    except (ImportError, AttributeError):
        fix = "load it with rdmafs.torch, or install an ml_dtypes that has it"
        raise TypeError(f"NumPy lacks {tensor.dtype}, for tensor {tensor.name!r}: {fix}") from None


def _make_array(buffer: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return numpy.frombuffer(buffer, dtype).reshape(shape)


def load_file(
    filename: Path | File,
    *,
    rank: int = 0,
    world_size: int = 1,
    dim: Dimension = 0,
    options: str = "",
) -> dict[str, "numpy.ndarray[Any, Any]"]:
    """Every tensor of a safetensors file on an rdmafs mount, or at SERVER:/EXPORT/PATH.

    With a `world_size`, each is numpy.array_split(tensor, world_size, dim)[rank]. A tensor without
    that dimension comes whole. `dim` may be a function of a tensor's name and shape, which returns
    its dimension, or None for all of it.
    """
    return _loading.load(filename, options, (rank, world_size, dim), _find_dtype, _make_array)
