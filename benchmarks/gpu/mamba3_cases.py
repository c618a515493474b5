"""Mamba-3 in bf16, beside its authors' kernels, whose results are the ones expected."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, Run, bind, normal, uniform
from torch import Tensor

import kiln

TOLERANCE = 2e-2  # Both sides round to bf16, and the authors' tanh is an approximation whose errors add up.
CHANNELS, STATES, ANGLES, SWEEP = 64, 128, 32, 64


def _bound(name: str, arguments: dict[str, Any]) -> Run:
    return bind(kiln.Jit().load(f"lib:{name}", name), arguments)


def _gradients_like(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"d{name}": torch.empty_like(tensor) for name, tensor in tensors.items()}


def mamba3(form: str, batch: int, length: int, heads: int) -> Problem:
    """On both sides, the backward pass starts from the turned `B` and `C` that the forward pass kept."""
    module = importlib.import_module("mamba_ssm.ops.triton.mamba3.mamba3_siso_combined")
    original: Callable[..., Tensor] = module.mamba3_siso_combined
    dt = uniform(batch, heads, length, low=1e-3, high=0.1)
    model = {
        "Q": normal(batch, length, 1, STATES),
        "K": normal(batch, length, 1, STATES),
        "V": normal(batch, length, heads, CHANNELS),
        "ADT": dt * uniform(batch, heads, length, low=-4, high=-1),
        "DT": dt,
        "Trap": normal(batch, heads, length),
        "Q_bias": uniform(heads, STATES),
        "K_bias": uniform(heads, STATES),
        "Angles": normal(batch, length, heads, ANGLES),
        "D": uniform(heads),
        "Z": normal(batch, length, heads, CHANNELS),
    }
    B, C = normal(2, batch, length, 1, heads, STATES)
    rotary = {"B": model["K"][:, :, None], "C": model["Q"][:, :, None], "angles": model["Angles"], "dt": dt.mT}
    rotary |= {"B_bias": model["K_bias"][:, None], "C_bias": model["Q_bias"][:, None]}
    scan = {"x": model["V"], "log_decay": model["ADT"].mT, "dt": dt.mT, "trap": model["Trap"].float().sigmoid().mT}
    scan |= {"B": B, "C": C, "D": model["D"], "z": model["Z"]}
    embed = _bound("mamba3_rotary", rotary | {"turned_B": B, "turned_C": C})
    if form == "forward":
        forward = partial(original, **model)
        y = forward()[:, :, None]
        arguments = scan | {"y": torch.empty_like(y)}
        return Problem("mamba3_scan", arguments, {"y": y}, TOLERANCE, "Mamba-3", forward, before=embed)

    embed()
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in model.items()}
    y, dy = original(**leaves), normal(batch, length, heads, CHANNELS)
    backward = partial(torch.autograd.grad, y, list(leaves.values()), dy, retain_graph=True)
    theirs = dict(zip(leaves, backward(), strict=True))
    expected = {"dx": theirs["V"], "dz": theirs["Z"], "dlog_decay": theirs["ADT"].mT, "dD": theirs["D"]}
    arguments = scan | _gradients_like(scan) | {"dy": dy[:, :, None]}
    arguments["dturns"] = dt.new_empty(batch, length // SWEEP, heads, ANGLES)
    dturned = {"dturned_B": arguments["dB"], "dturned_C": arguments["dC"], "dturns": arguments["dturns"]}
    turn_back = _bound("mamba3_rotary_backward", rotary | _gradients_like(rotary) | dturned)
    return Problem("mamba3_scan_backward", arguments, expected, TOLERANCE, "Mamba-3", backward, after=turn_back)


CASES: Cases = {
    f"mamba3-{form}/{batch}x{length}x{heads}x{CHANNELS}x{STATES}": partial(mamba3, form, batch, length, heads)
    for form in ("forward", "backward")
    for batch, length, heads in ((8, 4096, 32), (1, 16384, 32))
}
