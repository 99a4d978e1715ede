"""The real loaders, with their default settings. These run on the client machine."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

import gguf
import numpy
import torch
from safetensors import safe_open
from transformers import LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

from .writing import GGUF, INDEX, LAYERS, PRETRAINED, SNAPSHOT

# A sixth of the layers, which starts in one shard and ends in the next.
STAGE = range(LAYERS // 6, LAYERS // 3)
# A slower load is cut short, and judged by what it took in this time.
LIMIT_SECONDS = 4


def _tensors(root: str, layers: Container[int]) -> Iterator[torch.Tensor]:
    """As vLLM does: every shard in turn, and its tensors by name."""
    snapshot = Path(root, SNAPSHOT)
    for file in sorted(set(json.loads((snapshot / INDEX).read_text())["weight_map"].values())):
        with safe_open(snapshot / file, "pt") as shard:
            names = [name for name in shard.keys() if int(name.split(".")[2]) in layers]  # noqa: SIM118
            yield from map(shard.get_tensor, names)


def _pretrained(root: str) -> list[torch.Tensor]:
    disable_progress_bar()
    model = LlamaForCausalLM.from_pretrained(Path(root, PRETRAINED), local_files_only=True)
    return list(model.state_dict().values())


def _copy(tensors: Iterable[torch.Tensor]) -> int:
    """Into one buffer, as to a GPU."""
    buffer = torch.empty(64 << 20, dtype=torch.uint8)
    deadline = time.monotonic() + LIMIT_SECONDS
    size = 0
    for tensor in tensors:
        buffer[: tensor.nbytes].copy_(tensor.flatten().view(torch.uint8))
        size += tensor.nbytes
        if time.monotonic() > deadline:
            break
    return size


def _llama(program: str, *arguments: str) -> str:
    command = [str(Path(sys.executable).with_name(program)), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def load_model(root: str) -> int:
    return _copy(_tensors(root, range(LAYERS)))


def load_stage(root: str) -> int:
    return _copy(_tensors(root, STAGE))


def load_with_transformers(root: str) -> int:
    """On a CPU, from_pretrained may leave the weights mapped and unread, so they are copied too."""
    return _copy(_pretrained(root))


def load_with_llama(root: str) -> int:
    """Starts llama.cpp, which loads the model and evaluates one token."""
    path = f"{root}/{GGUF}"
    _llama("llama-bench", "-m", path, "-p", "0", "-n", "1", "-r", "1", "--no-warmup")
    return os.path.getsize(path)


def timed(load: Callable[[str], int], root: str) -> tuple[int, float]:
    """The bytes that the loader took, and the seconds."""
    start = time.monotonic()
    return load(root), time.monotonic() - start


def safetensors_are_equal(root: str, other: str) -> bool:
    pairs = zip(_tensors(root, range(LAYERS)), _tensors(other, range(LAYERS)), strict=True)
    verdicts = [torch.equal(*pair) for pair in pairs]
    return bool(verdicts) and all(verdicts)


def transformers_weights_are_equal(root: str, other: str) -> bool:
    pairs = zip(_pretrained(root), _pretrained(other), strict=True)
    verdicts = [torch.equal(*pair) for pair in pairs]
    return bool(verdicts) and all(verdicts)


def gguf_tensors_are_equal(root: str, other: str) -> bool:
    pairs = zip(*(gguf.GGUFReader(f"{each}/{GGUF}").tensors for each in (root, other)), strict=True)
    verdicts = [a.name == b.name and numpy.array_equal(a.data, b.data) for a, b in pairs]
    return bool(verdicts) and all(verdicts)


def llama_hashes_are_equal(root: str, other: str) -> bool:
    ours, theirs = (
        _llama("llama-gguf-hash", "--xxh64", f"{each}/{GGUF}").replace(each, "")
        for each in (root, other)
    )
    return "blk.0.attn_q.weight" in ours and ours == theirs


def drop_from_page_cache(root: str) -> None:
    for path in Path(root).rglob("*"):
        if path.is_file():
            with path.open("rb") as stream:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
