"""Products with quantised weights, beside cuBLAS on the same weights in bf16."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, normal, uniform
from torch import Tensor

import kiln

F8 = torch.float8_e4m3fn
GROUP = 128
TOLERANCE = 4e-3  # The result is rounded to bf16, and in some formats so are the weights.
CHECKED_COLUMNS = 512
GGUF_FORMATS = {"q4_0": (2, 32, 18), "q8_0": (8, 32, 34), "q4_k": (12, 256, 144), "q6_k": (14, 256, 210)}


def _bytes(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, device="cuda")


def _nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1).long()


def _beside_bf16(kernel: str, m: int, weights: Tensor, **arguments: Any) -> Problem:
    X, Y = normal(m, weights.shape[1]), normal(m, weights.shape[0])
    expected = {"Y": X.double() @ weights[:CHECKED_COLUMNS].double().T}
    peer = partial(torch.mm, X, weights.bfloat16().T, out=torch.empty_like(Y))
    return Problem(kernel, {"X": X, "Y": Y, **arguments}, expected, TOLERANCE, "cuBLAS in bf16", peer)


def linear(dtype: torch.dtype, m: int, n: int, k: int) -> Problem:
    W = (normal(n, k) * 30).to(dtype)
    return _beside_bf16("linear", m, W, W=W)


def int4(has_zero_points: bool, m: int, n: int, k: int) -> Problem:
    W, scales = _bytes(n, k // 2), uniform(k // GROUP, n).bfloat16()
    zero_points = _bytes(k // GROUP, n) & 15 if has_zero_points else None
    codes = (_nibbles(W) ^ 8) - 8 if zero_points is None else _nibbles(W) - zero_points.T.repeat_interleave(GROUP, 1)
    weights = codes * scales.T.float().repeat_interleave(GROUP, 1)
    return _beside_bf16("quantized_gemm", m, weights, W=W, scales=scales, zero_points=zero_points)


def block_f8(m: int, n: int, k: int) -> Problem:
    W, scales = normal(n, k).to(F8), uniform(n // GROUP, k // GROUP)
    weights = W.float() * scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    return _beside_bf16("block_scaled_gemm", m, weights, W=W, w_scales=scales)


def f4(block: int, m: int, n: int, k: int) -> Problem:
    """MXFP4 with blocks of 32, and NVFP4 with blocks of 16."""
    W = _bytes(n, k // 2)
    scales = uniform(n, k // block, low=0.1, high=4).to(torch.float8_e8m0fnu if block == 32 else F8)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
    weights = torch.cat([magnitudes, -magnitudes])[_nibbles(W)] * scales.float().repeat_interleave(block, 1)
    return _beside_bf16("microscaled_linear", m, weights, W=W, w_scales=scales, V="f4e2m1", BLOCK=block)


def gguf(name: str, m: int, n: int, k: int) -> Problem:
    number, length, size = GGUF_FORMATS[name]
    W, weights = _bytes(n, k // length * size), uniform(n, k)
    W[:, 1::2] &= 0xBF  # Every f16 is then finite.
    kiln.Jit().load("lib:gguf_dequantize")(W, weights, FORMAT=number)  # The tests check it against the definitions.
    return _beside_bf16("gguf_linear", m, weights, W=W, FORMAT=number)


FORMATS: dict[str, Callable[..., Problem]] = {
    "bf16": partial(linear, torch.bfloat16),
    "int8": partial(linear, torch.int8),
    "int4": partial(int4, False),
    "int4+zero_points": partial(int4, True),
    "block_f8": block_f8,
    "mxfp4": partial(f4, 32),
    "nvfp4": partial(f4, 16),
    **{name: partial(gguf, name) for name in GGUF_FORMATS},
}

CASES: Cases = {
    f"quantized/{name}/{m}x8192x8192": partial(make, m, 8192, 8192)
    for name, make in FORMATS.items()
    for m in (1, 16, 256)
}
