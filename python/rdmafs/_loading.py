"""Reads the tensors of a safetensors file, or one rank's slice of each, into new memory."""

import contextlib
import ctypes
import errno
import mmap
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

from . import _client, _header, _slices
from ._client import File, Path
from ._header import Tensor
from ._slices import Dimension, Slice

Dtype = TypeVar("Dtype")
Array = TypeVar("Array")

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
# Registering this much at a time lets pinning the next part overlap with reading the last.
_REGISTERED_AT_ONCE = 256 << 20
# Shorter runs are mostly edges, so whole rows are read and then cut.
_SHORTEST_RUN = 256 << 10
_STAGING_SIZE = 64 << 20


def _is_staged(each: Slice) -> bool:
    return each.count > 1 and each.run < _SHORTEST_RUN and each.stride <= _STAGING_SIZE


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _allocate(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, _round_up(max(size, 1), _HUGE_PAGE), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _lay_out(slices: list[Slice]) -> mmap.mmap:
    end = 0
    for each in slices:
        each.place = end
        end += _round_up(each.size, _ALIGNMENT)
    return _allocate(end)


def _try_to_register(stack: ExitStack, file: File, buffer: memoryview) -> None:
    try:
        stack.enter_context(file.registered(buffer))
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        warnings.warn(f"rdmafs copies tensors: {error.strerror}", RuntimeWarning, stacklevel=1)


def _groups(slices: list[Slice]) -> Iterator[list[Slice]]:
    group: list[Slice] = []
    for each in slices:
        group.append(each)
        if each.place + each.size - group[0].place >= _REGISTERED_AT_ONCE:
            yield group
            group = []
    if group:
        yield group


def _read_in_place(file: File, slices: list[Slice], memory: memoryview) -> None:
    def ranges(stack: ExitStack) -> Iterator[tuple[int, memoryview]]:
        for group in _groups(slices):
            _try_to_register(stack, file, memory[group[0].place : group[-1].place + group[-1].size])
            for offset, place, length in _slices.runs(group):
                yield offset, memory[place : place + length]

    with ExitStack() as stack:
        file.read_into(ranges(stack))


def _read_by_rows(file: File, slices: list[Slice], memory: memoryview) -> None:
    # Only here, since PyTorch alone is enough for every other load.
    import numpy

    staging = memoryview(_allocate(min(sum(each.tensor.size for each in slices), _STAGING_SIZE)))
    with ExitStack() as stack:
        _try_to_register(stack, file, staging)
        for batch in _slices.bands(slices, len(staging)):
            file.read_into((band.offset, staging[band.at : band.end]) for band in batch)
            for band in batch:
                run, stride = band.whole.run, band.whole.stride
                shape, place = (band.count, run), band.whole.place + band.first * run
                target: Any = numpy.ndarray(shape, numpy.uint8, memory, place)
                target[...] = numpy.ndarray(shape, numpy.uint8, staging, band.at, (stride, 1))


def _give_back(memory: mmap.mmap, start: int, end: int) -> None:
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_DONTNEED, start, end - start)


def _share_of(memory: mmap.mmap, each: Slice) -> Any:
    """A buffer for one array. Its pages go when it does, though other arrays keep the mapping."""
    share = (ctypes.c_char * each.size).from_buffer(memory, each.place)
    start = _round_up(each.place, mmap.PAGESIZE)
    end = (each.place + each.size) // mmap.PAGESIZE * mmap.PAGESIZE
    if start < end:
        weakref.finalize(share, _give_back, memory, start, end).atexit = False
    return share


def _opened(source: Path | File, options: str) -> contextlib.AbstractContextManager[File]:
    if not isinstance(source, File):
        return _client.open(source, options)
    if options:
        raise ValueError("options do not apply to a file that is open already")
    return contextlib.nullcontext(source)


def load(
    source: Path | File,
    options: str,
    split: tuple[int, int, Dimension],
    find_dtype: Callable[[Tensor], Dtype],
    make_array: Callable[[Any, Dtype, tuple[int, ...]], Array],
) -> dict[str, Array]:
    """`split` is (rank, world_size, dim). Every dtype is found before any data is read."""
    rank, world_size, _ = split
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is not among the {world_size} of world_size")
    with _opened(source, options) as file:
        slices = [_slices.cut(tensor, *split) for tensor in _header.read(file)]
        dtypes = [find_dtype(each.tensor) for each in slices]
        in_place = [each for each in slices if each.size and not _is_staged(each)]
        staged = [each for each in slices if _is_staged(each)]
        memory = _lay_out(in_place + staged)
        _read_in_place(file, in_place, memoryview(memory))
        if staged:
            _read_by_rows(file, staged, memoryview(memory))
    return {
        each.tensor.name: make_array(_share_of(memory, each), dtype, each.shape)
        for each, dtype in zip(slices, dtypes, strict=True)
    }
