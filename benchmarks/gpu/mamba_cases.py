"""Mamba's layers in bf16, beside their authors' kernels, whose results are the ones expected."""

import importlib
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, bind, normal, uniform
from torch import Tensor

import kiln

TOLERANCE = 1e-2  # Both sides round to bf16, and Mamba-2's products round their operands too.
SCAN_SUITE = [(8, 4096, 2048), (1, 4096, 8192), (1, 1536, 65536), (64, 1536, 256), (8, 1536, 2047)]
STATES = 16


def _outputs_like(expected: dict[str, Tensor], in_f32: str = "") -> dict[str, Tensor]:
    types = dict.fromkeys(in_f32.split(), torch.float32)
    return {name: torch.empty_like(tensor, dtype=types.get(name)) for name, tensor in expected.items()}


def selective_scan(form: str, batch: int, channels: int, length: int) -> Problem:
    original = importlib.import_module("selective_scan_cuda")
    model: dict[str, Any] = {
        "u": normal(batch, channels, length),
        "delta": normal(batch, channels, length),
        "A": uniform(channels, STATES, low=-4, high=-0.1),
        "B": normal(batch, 1, STATES, length),
        "C": normal(batch, 1, STATES, length),
        "D": uniform(channels),
        "z": normal(batch, channels, length),
        "delta_bias": uniform(channels, low=-4, high=-1),
    }
    forward = partial(original.fwd, *model.values(), True)
    ungated, kept, y = forward()
    arguments = model | {"SOFTPLUS": True, "y": torch.empty_like(y)}
    if form == "forward":
        return Problem("selective_scan", arguments, {"y": y}, TOLERANCE, "Mamba", forward)

    # As in training, each side's backward pass has what its own forward pass kept.
    arguments["checkpoints"] = uniform(batch, length // 64, channels, STATES)
    bind(kiln.Jit().load("lib:selective_scan", "selective_scan"), arguments)()
    del arguments["y"]
    dy = normal(batch, channels, length)
    backward = partial(original.bwd, *model.values(), dy, kept, ungated, None, True, False)
    expected = dict(zip(["du", "ddelta", "dA", "dB", "dC", "dD", "ddelta_bias", "dz"], backward(), strict=True))
    arguments |= _outputs_like(expected, in_f32="dB dC") | {"dy": dy, "DETERMINISTIC": form == "deterministic"}
    return Problem("selective_scan_backward", arguments, expected, TOLERANCE, "Mamba", backward)


def causal_conv1d(form: str, layout: str, batch: int, channels: int, length: int) -> Problem:
    original = importlib.import_module("causal_conv1d_cuda")
    x, dy = (
        normal(batch, channels, length) if layout == "first" else normal(batch, length, channels).mT for _ in range(2)
    )
    weight, bias = uniform(channels, 4, low=-1), uniform(channels, low=-1)
    arguments = {"x": x, "weight": weight, "bias": bias, "SILU": True}
    if form == "forward":
        expected = {"y": torch.empty_like(x)}
        peer = partial(original.causal_conv1d_fwd, x, weight, bias, None, None, expected["y"], None, True)
    else:
        arguments["dy"] = dy
        expected = {"dx": torch.empty_like(x), "dweight": torch.zeros_like(weight), "dbias": torch.zeros_like(bias)}
        peer = partial(
            original.causal_conv1d_bwd, x, weight, bias, dy, None, None, None, *expected.values(), None, True
        )
    peer()
    expected = {name: tensor.clone() for name, tensor in expected.items()}  # The peer adds to its gradients each time.
    kernel = "causal_conv1d" if form == "forward" else "causal_conv1d_backward"
    return Problem(kernel, arguments | _outputs_like(expected), expected, TOLERANCE, "causal-conv1d", peer)


def chunked_scan(form: str, batch: int, length: int, heads: int, size: int, states: int) -> Problem:
    original = importlib.import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    model = {
        "x": normal(batch, length, heads, size),
        "dt": normal(batch, length, heads),
        "A": uniform(heads, low=-4, high=-0.1),
        "B": normal(batch, length, 1, states),
        "C": normal(batch, length, 1, states),
        "D": uniform(heads),
        "dt_bias": uniform(heads, low=-5, high=-2),
    }
    arguments = model | {"D": model["D"][:, None], "SOFTPLUS": True}
    if form == "forward":
        forward = partial(original, **model, chunk_size=256, dt_softplus=True)
        expected = {"y": forward()}
        return Problem("chunked_scan", arguments | _outputs_like(expected), expected, TOLERANCE, "Mamba-2", forward)

    leaves = {name: tensor.detach().requires_grad_() for name, tensor in model.items()}
    y, dy = original(**leaves, chunk_size=256, dt_softplus=True), normal(batch, length, heads, size)
    backward = partial(torch.autograd.grad, y, list(leaves.values()), dy, retain_graph=True)
    expected = {f"d{name}": gradient for name, gradient in zip(leaves, backward(), strict=True)}
    expected["dD"] = expected["dD"][:, None]
    arguments |= _outputs_like(expected) | {"dy": dy}
    return Problem("chunked_scan_backward", arguments, expected, 2 * TOLERANCE, "Mamba-2", backward)


CASES: Cases = {}
for _form in ("forward", "backward", "deterministic"):
    for _shape in SCAN_SUITE:
        CASES["selective-scan-{}/{}x{}x{}".format(_form, *_shape)] = partial(selective_scan, _form, *_shape)
for _form in ("forward", "backward"):
    for _layout in ("first", "last"):
        for _shape in SCAN_SUITE[:2]:
            CASES["conv1d-{}/channels-{}/{}x{}x{}".format(_form, _layout, *_shape)] = partial(
                causal_conv1d, _form, _layout, *_shape
            )
    CASES[f"chunked-scan-{_form}/8x4096x80x64x128"] = partial(chunked_scan, _form, 8, 4096, 80, 64, 128)
