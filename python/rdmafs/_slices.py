"""Which bytes of a file are one rank's part of a tensor. No I/O."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ._header import Tensor

# The dimension to split every tensor along, or a function of a tensor's name and shape that gives
# one. None leaves a tensor whole.
Dimension = int | Callable[[str, tuple[int, ...]], int | None]


@dataclass
class Slice:
    """`count` runs of `run` bytes, which start `stride` apart in the file."""

    tensor: Tensor
    shape: tuple[int, ...]
    offset: int
    run: int
    stride: int
    count: int
    place: int = 0  # in memory, where the runs follow each other

    @property
    def size(self) -> int:
        return self.run * self.count


def _axis(tensor: Tensor, dim: Dimension) -> int | None:
    axis, count = dim(tensor.name, tensor.shape) if callable(dim) else dim, len(tensor.shape)
    if axis is not None and -count <= axis < count:
        return axis % count
    if axis is not None and callable(dim):
        raise ValueError(f"tensor {tensor.name!r} of shape {tensor.shape} has no dimension {axis}")
    return None


def cut(tensor: Tensor, rank: int, world_size: int, dim: Dimension) -> Slice:
    """As numpy.array_split and torch.tensor_split: the first ranks get what does not divide."""
    shape, axis = tensor.shape, _axis(tensor, dim) if world_size > 1 else None
    if axis is None:
        return Slice(tensor, shape, tensor.offset, tensor.size, tensor.size, 1)
    share, extra = divmod(shape[axis], world_size)
    first, length = rank * share + min(rank, extra), share + (rank < extra)
    unit = math.prod(shape[axis + 1 :]) * tensor.item_size
    return Slice(
        tensor,
        shape=(*shape[:axis], length, *shape[axis + 1 :]),
        offset=tensor.offset + first * unit,
        run=length * unit,
        stride=shape[axis] * unit,
        count=math.prod(shape[:axis]) if length * unit else 0,
    )


def runs(slices: list[Slice]) -> Iterator[tuple[int, int, int]]:
    """(offset, place, length), with neighbours joined so that they have no edge between them."""
    offset = place = length = 0
    for each in slices:
        for index in range(each.count):
            start, target = each.offset + index * each.stride, each.place + index * each.run
            if (start, target) != (offset + length, place + length):
                if length:
                    yield offset, place, length
                offset, place, length = start, target, 0
            length += each.run
    if length:
        yield offset, place, length


@dataclass(frozen=True)
class Band:
    """Neighbouring runs of a slice with the gaps between them, for `at` in a staging buffer."""

    whole: Slice
    first: int
    count: int
    at: int

    @property
    def offset(self) -> int:
        return self.whole.offset + self.first * self.whole.stride

    @property
    def end(self) -> int:
        return self.at + (self.count - 1) * self.whole.stride + self.whole.run


def bands(slices: list[Slice], room: int) -> Iterator[list[Band]]:
    """Batches that each fit in `room` bytes. No stride is longer than that."""
    batch: list[Band] = []
    used = 0
    for each in slices:
        first = 0
        while first < each.count:
            if count := min(each.count - first, (room - used) // each.stride):
                batch.append(Band(each, first, count, used))
                first, used = first + count, used + count * each.stride
            else:
                yield batch
                batch, used = [], 0
    yield batch
