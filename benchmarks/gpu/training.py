#!/usr/bin/env python3
"""Times a training step of `mamba_ssm`'s models on their authors' kernels and on Kiln's drop-ins, in turns."""

import functools
import importlib
import itertools
import sys
from typing import Any

import torch
from layer_contest import Run, relative_error, time_interleaved
from torch import Tensor

import kiln.dropins

BATCH, LENGTH, LAYERS, WORDS = 8, 2048, 8, 4096
WIDTHS = (1024, 2048)
REPLACED = ("mamba_ssm", "selective_scan_cuda", "causal_conv1d_cuda", "causal_conv1d.causal_conv1d_varlen")


def model_of(module: Any, layer: str, width: int) -> Any:
    torch.manual_seed(0)
    config = module.MambaConfig(d_model=width, n_layer=LAYERS, vocab_size=WORDS, ssm_cfg={"layer": layer})
    return module.MambaLMHeadModel(config, device="cuda")


def step(model: Any, convolutions: Any, tokens: Tensor) -> None:
    # This module registers operators, so both sides share one copy of it.
    vars(sys.modules["causal_conv1d.cpp_functions"])["causal_conv1d_cuda"] = convolutions
    model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        loss: Any = torch.nn.functional.cross_entropy(
            model(tokens[:, :-1]).logits.flatten(0, 1), tokens[:, 1:].flatten()
        )
    loss.backward()


def import_side() -> tuple[Any, Any]:
    return importlib.import_module("mamba_ssm.models.mixer_seq_simple"), importlib.import_module("causal_conv1d_cuda")


def main() -> None:
    sides = [import_side()]
    for name in [name for name in sys.modules if name.startswith(REPLACED)]:
        del sys.modules[name]
    kiln.dropins.install(replace=True)
    sides.append(import_side())

    tokens = torch.randint(WORDS, (BATCH, LENGTH + 1), device="cuda")
    for layer, width in itertools.product(("Mamba1", "Mamba2"), WIDTHS):
        name = f"{layer}, {width} wide"
        models = [model_of(module, layer, width) for module, _ in sides]
        steps: list[Run] = [
            functools.partial(step, model, side[1], tokens) for model, side in zip(models, sides, strict=True)
        ]
        for run in steps:
            run()
        wanted, found = (torch.cat([weight.grad.flatten() for weight in model.parameters()]) for model in models)
        difference = relative_error(found, wanted)
        if not difference < 0.03:
            sys.exit(f"{name}: the gradients differ by {difference:.2g}")
        theirs, ours = time_interleaved(steps, rounds=11)
        print(f"{name}: {1e3 * theirs:.1f} ms originally, {1e3 * ours:.1f} ms on Kiln, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
