"""Loads a tiny model with transformers, and pauses between two shards. For the client machine.

Each load is a child of this process, so the imports happen once, and a SIGBUS ends only the load.
"""

import json
import os
import signal
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, modeling_utils
from transformers.utils import logging

REVISIONS = ("v1", "v2", "v3")
_weights: dict[str, dict[str, torch.Tensor]] = {}


def write_revisions(directory: str) -> int:
    """Fine-tunes of one model: equal names and sizes, and no equal tensor. Returns their shards."""
    logging.disable_progress_bar()
    torch.set_num_threads(1)  # A pool of threads would not survive the fork.
    for seed, name in enumerate(REVISIONS):
        torch.manual_seed(seed)
        config = LlamaConfig(
            hidden_size=64,
            intermediate_size=256,
            num_attention_heads=4,
            num_hidden_layers=6,
            vocab_size=256,
            trained_as=name,
        )
        model = LlamaForCausalLM(config)
        _weights[name] = {key: torch.rand(each.shape) for key, each in model.state_dict().items()}
        model.load_state_dict(_weights[name])
        model.save_pretrained(Path(directory, name), max_shard_size="400KB")
    # The first load imports more, which each child would otherwise do again.
    LlamaForCausalLM.from_pretrained(Path(directory, REVISIONS[0]), local_files_only=True)
    return len(list(Path(directory, REVISIONS[0]).glob("*.safetensors")))


def _revision_of(key: str, tensor: torch.Tensor) -> str:
    return next((name for name in REVISIONS if torch.equal(tensor, _weights[name][key])), "none")


def _load(path: str, shards_before_pause: int) -> Counter[str]:
    opened: list[str] = []
    safe_open = modeling_utils.safe_open

    def open_shard(file: str, *arguments: Any, **keywords: Any) -> Any:
        if file not in opened:
            if len(opened) == shards_before_pause:
                os.kill(os.getpid(), signal.SIGSTOP)
            opened.append(file)
        return safe_open(file, *arguments, **keywords)

    modeling_utils.safe_open = open_shard
    model = LlamaForCausalLM.from_pretrained(path, local_files_only=True)
    parts = [_revision_of(*each) for each in model.state_dict().items()]
    return Counter([model.config.trained_as, *parts])


def start(path: str, shards_before_pause: int, report: str) -> int:
    """Returns the load's process, once it has opened so many shards and wants another."""
    pid = os.fork()
    if pid == 0:
        try:
            Path(report).write_text(json.dumps({"parts": _load(path, shards_before_pause)}))
        except Exception as error:
            Path(report).write_text(json.dumps({"error": f"{type(error).__name__}: {error}"}))
        finally:
            os._exit(0)
    _, status = os.waitpid(pid, os.WUNTRACED)
    assert os.WIFSTOPPED(status), f"the load never paused: {Path(report).read_text()}"
    return pid


def finish(pid: int, report: str) -> dict[str, Any]:
    """Has "error", or "parts": how many of the tensors and the config each revision gave."""
    os.kill(pid, signal.SIGCONT)
    _, status = os.waitpid(pid, 0)
    if os.WIFSIGNALED(status):
        assert os.WTERMSIG(status) == signal.SIGBUS, status
        return {"error": "SIGBUS"}
    outcome: dict[str, Any] = json.loads(Path(report).read_text())
    return outcome
