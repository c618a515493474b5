"""The gated delta rule in bf16, beside flash-linear-attention, whose results are the ones expected."""

import importlib
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, normal, uniform

TOLERANCE = 1e-2  # Both sides round their operands and results to bf16.
PEER = "flash-linear-attention"
PEER_FUNCTIONS = {"gdn": ("fla.ops.gated_delta_rule", "chunk_gated_delta_rule"), "kda": ("fla.ops.kda", "chunk_kda")}


def delta_rule(rule: str, form: str, batch: int, length: int, heads: int, size: int) -> Problem:
    module, name = PEER_FUNCTIONS[rule]
    original = partial(getattr(importlib.import_module(module), name), use_qk_l2norm_in_kernel=True)
    model = {name: normal(batch, length, heads, size) for name in "qkv"}
    model["g"] = uniform(batch, length, heads, *([size] if rule == "kda" else []), low=-0.2, high=0)
    model["beta"] = uniform(batch, length, heads).bfloat16()
    arguments: dict[str, Any] = model | {"g": model["g"].view(batch, length, heads, -1), "NORMALIZE": True}
    if form == "forward":
        forward = partial(original, **model)
        o, _ = forward()
        return Problem("delta_rule", arguments | {"o": torch.empty_like(o)}, {"o": o}, TOLERANCE, PEER, forward)

    leaves = {name: tensor.detach().requires_grad_() for name, tensor in model.items()}
    (o, _), do = original(**leaves), normal(batch, length, heads, size)
    backward = partial(torch.autograd.grad, o, list(leaves.values()), do, retain_graph=True)
    try:
        gradients = backward()
    except RuntimeError as error:  # On Hopper it refuses some releases of Triton.
        raise ImportError(f"{PEER} cannot run: {error}") from error
    expected = {f"d{name}": gradient.view_as(arguments[name]) for name, gradient in zip(leaves, gradients, strict=True)}
    arguments |= {name: torch.empty_like(gradient) for name, gradient in expected.items()} | {"do": do}
    return Problem("delta_rule_backward", arguments, expected, 2 * TOLERANCE, PEER, backward)


CASES: Cases = {
    "{}-{}/{}x{}x{}x{}".format(rule, form, *shape): partial(delta_rule, rule, form, *shape)
    for rule in PEER_FUNCTIONS
    for form in ("forward", "backward")
    for shape in ((4, 4096, 32, 128), (1, 8192, 16, 128))
}
