"""Model files with real headers and seeded noise for tensors."""

import json
import struct
from dataclasses import dataclass

from .remote.content import MIB, File

# Not a round size, so that tensors do not end where pages, blocks or extents do.
TENSOR = 5 * MIB + 96 * 1001


@dataclass(frozen=True)
class Model:
    """`places` has each tensor's (offset, length), in the file's order."""

    file: File
    places: dict[str, tuple[int, int]]

    def by_offset(self) -> list[tuple[int, int]]:
        return list(self.places.values())

    def by_name(self) -> list[tuple[int, int]]:
        return [self.places[name] for name in sorted(self.places)]

    def header(self) -> list[tuple[int, int]]:
        return [(0, len(self.file.header))]


def tensor_names(layers: range) -> list[str]:
    """By name, no tensor is followed by its neighbour in the file."""
    return [f"layers.{layer:02}.{part}.weight" for layer in layers for part in "bdac"]


def _model(name: str, header: bytes, names: list[str]) -> Model:
    places = {each: (len(header) + index * TENSOR, TENSOR) for index, each in enumerate(names)}
    return Model(File(name, len(header) + len(names) * TENSOR, header=header), places)


def safetensors(name: str, layers: range) -> Model:
    names = tensor_names(layers)
    text = json.dumps(
        {
            each: {"dtype": "U8", "shape": [TENSOR], "data_offsets": [at, at + TENSOR]}
            for each, at in zip(names, range(0, len(names) * TENSOR, TENSOR), strict=True)
        }
    ).encode()
    return _model(name, struct.pack("<Q", len(text)) + text, names)


def index_of(shards: list[Model]) -> File:
    weights = {tensor: shard.file.name for shard in shards for tensor in shard.places}
    text = json.dumps({"metadata": {}, "weight_map": weights}).encode()
    return File("model.safetensors.index.json", len(text), header=text)
