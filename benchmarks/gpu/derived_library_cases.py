"""The gradient that is derived from a library kernel, beside the hand-written one, whose results are expected."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, bind, normal, taken_by, uniform
from torch import Tensor

import kiln
from kiln.torch._tensors import DTYPES

TOLERANCE = 2e-2  # Both sides round to 16 bits, and not in the same places.
KEPT = ["lse", "checkpoints"]  # optional outputs that a forward call in training has

Arguments = dict[str, Any]


def _ends(count: int, length: int) -> Tensor:
    return torch.arange(count + 1, dtype=torch.int32, device="cuda") * length


def _conv1d(width: int, *shape: int) -> Arguments:
    return {"x": normal(*shape), "weight": uniform(shape[1], width, low=-1), "bias": uniform(shape[1])}


def _named(names: str, *shape: int) -> Arguments:
    return {name: normal(*shape) for name in names.split()}


# The inputs of each KERNEL or KERNEL/FORM, at the manual's sizes.
INPUTS: dict[str, Callable[[], Arguments]] = {
    "norm/rms": lambda: {"x": normal(16384, 4096), "weight": uniform(4096), "RMS": True},
    "norm/layer": lambda: {"x": normal(16384, 4096), "weight": uniform(4096), "bias": uniform(4096)},
    "norm/rms-128": lambda: {"x": normal(262144, 128), "weight": uniform(128), "RMS": True},
    "norm/layer-768": lambda: {"x": normal(32768, 768), "weight": uniform(768), "bias": uniform(768)},
    **{f"depthwise_conv1d/{width}": partial(_conv1d, width, 8, 4096, 2048) for width in (3, 7, 31)},
    "causal_conv1d": lambda: _conv1d(4, 8, 4096, 2048) | {"SILU": True},
    "embedding": lambda: {"table": normal(32000, 2048), "ids": (32000 * uniform(16384)).int().sort().values},
    "grouped_gemm": lambda: {"A": normal(32768, 2048), "B": normal(16, 2048, 4096), "offsets": _ends(16, 2048)},
    "fft_conv": lambda: {"u": normal(64, 768, 4096), "k": uniform(768, 4096, low=-1) / 64, "N": 4096, "CIRCULAR": True},
    "attention": lambda: _named("Q K V", 4, 16, 4096, 128) | {"CAUSAL": True},
    "packed_attention": lambda: (
        _named("Q K V", 16, 16384, 128)
        | {"query_offsets": _ends(4, 4096), "key_offsets": _ends(4, 4096), "CAUSAL": True}
    ),
    "selective_scan": lambda: (
        _named("u delta z", 8, 4096, 2048)
        | _named("B C", 8, 1, 16, 2048)
        | {"A": uniform(4096, 16, low=-4, high=-0.1), "D": uniform(4096), "SOFTPLUS": True}
    ),
    "chunked_scan": lambda: (
        {"x": normal(8, 4096, 80, 64), "dt": normal(8, 4096, 80) - 3, "A": uniform(80, low=-4, high=-0.1)}
        | _named("B C", 8, 4096, 1, 128)
        | {"SOFTPLUS": True}
    ),
    "delta_rule": lambda: (
        _named("q k v", 4, 4096, 32, 128)
        | {"g": uniform(4, 4096, 32, 1, low=-0.2, high=0), "beta": uniform(4, 4096, 32), "NORMALIZE": True}
    ),
    "mamba3_scan": lambda: (
        {"x": normal(8, 4096, 32, 64), "log_decay": uniform(8, 4096, 32, low=-0.4, high=0)}
        | {"dt": uniform(8, 4096, 32, high=0.1), "trap": uniform(8, 4096, 32)}
        | _named("B C", 8, 4096, 1, 32, 128)
    ),
    "mamba3_rotary": lambda: (
        _named("B C", 8, 4096, 1, 1, 128) | {"angles": normal(8, 4096, 32, 32), "dt": uniform(8, 4096, 32, high=0.1)}
    ),
}


def derived(name: str, make_inputs: Callable[[], Arguments]) -> Problem:
    """Only the hand-written kernel has results of the forward call. Both give the gradients that it can."""
    inputs = make_inputs()
    forward, by_hand = (kiln.Jit().load(f"lib:{one}", one) for one in (name, f"{name}_backward"))
    shapes = forward.outputs(**inputs)
    required = [one.name for one in forward.parameters if one.kind == "out" and not one.optional]
    results = {
        key: normal(*like.shape, dtype=DTYPES[like.type]) for key, like in shapes.items() if key in required + KEPT
    }
    given = inputs | {f"d{key}": results[key].clone() for key in required}
    forward(**inputs, **results)
    expected = {
        one.name: torch.empty_like(inputs[one.name[1:]], dtype=DTYPES.get(one.type))
        for one in by_hand.parameters
        if one.kind == "out" and one.name[1:] in inputs
    }
    others: Arguments = {key: one for key, one in results.items() if key != "y"}
    others |= {"total": inputs.get("x"), "order": torch.arange(len(inputs.get("ids", ())), device="cuda")}
    peer = bind(by_hand, taken_by(by_hand, given | others | expected))
    peer()
    arguments = given | {key: torch.empty_like(inputs[key[1:]]) for key in expected}
    return Problem(name, arguments, expected, TOLERANCE, "by hand", peer, is_forward=True)


CASES: Cases = {f"derived/{name}": partial(derived, name.split("/")[0], inputs) for name, inputs in INPUTS.items()}
