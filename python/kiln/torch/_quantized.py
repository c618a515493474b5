"""Products with quantised weights. None of them has a gradient."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes, expect_rank
from kiln.torch._operator import Body, Launch, Results, define
from kiln.torch._tensors import autocast, f32, rows, widened

# ggml's number for each format, and the weights and bytes in one of its blocks.
_GGUF_FORMATS = {"Q4_0": (2, 32, 18), "Q8_0": (8, 32, 34), "Q4_K": (12, 256, 144), "Q6_K": (14, 256, 210)}


def _product(kernel: str) -> Body:
    def forward(launch: Launch, X: Tensor, W: Tensor, dtype: torch.dtype | None = None, **given: Any) -> Results:
        Y = X.new_empty((X.shape[0], W.shape[0]), dtype=dtype or widened(X.dtype))
        launch(kernel, X, W=W, Y=Y, **given)
        return {"Y": Y}

    return forward


def _apply(operator: Any, X: Tensor, W: Tensor, *arguments: object) -> Tensor:
    expect_axes("X", X)
    expect_rank("W", W, 2)
    Y: Tensor = operator(rows(autocast(X)), W, *arguments)
    return Y.view(*X.shape[:-1], W.shape[0])


_quantized_gemm = define(
    "quantized_gemm",
    "Tensor X, Tensor W, Tensor scales, int BITS, int GROUP, Tensor? zero_points",
    "Y",
    _product("quantized_gemm"),
)


@checked(may_be_integers="W zero_points")
def quantized_gemm(
    X: Tensor, W: Tensor, scales: Tensor, *, bits: int = 4, group: int = 128, zero_points: Tensor | None = None
) -> Tensor:
    """`X @ W.T` for packed integer weights. They are signed, or with `zero_points` unsigned."""
    return _apply(_quantized_gemm, X, W, autocast(scales), bits, group, zero_points)


_block_scaled_gemm = define(
    "block_scaled_gemm",
    "Tensor X, Tensor W, Tensor w_scales, Tensor? x_scales, ScalarType? dtype",
    "Y",
    _product("block_scaled_gemm"),
)


@checked()
def block_scaled_gemm(
    X: Tensor, W: Tensor, w_scales: Tensor, *, x_scales: Tensor | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    """`X @ W.T` with a scale for each 128 x 128 of `W`, and perhaps for each 128 elements of a row of `X`."""
    return _apply(_block_scaled_gemm, X, W, f32(w_scales), rows(f32(x_scales)), dtype)


def _scaled_forward(launch: Launch, X: Tensor, W: Tensor, x_scales: Tensor | None, **given: Any) -> Results:
    packed = {"V" if x_scales is None else "T": "f4e2m1"} if W.dtype == torch.uint8 else {}
    if x_scales is None:
        return _product("microscaled_linear")(launch, X, W, **given, **packed)
    return _product("scaled_gemm")(launch, X, W, x_scales=x_scales, **given, **packed)


_scaled_gemm = define(
    "scaled_gemm",
    "Tensor X, Tensor W, Tensor w_scales, Tensor? x_scales, Tensor? scale, int BLOCK, ScalarType? dtype",
    "Y",
    _scaled_forward,
)


def _f4_as_bytes(codes: Tensor) -> Tensor:
    return codes.view(torch.uint8) if codes.dtype == getattr(torch, "float4_e2m1fn_x2", None) else codes


def _bytes_as_e8m0(scales: Tensor) -> Tensor:
    return scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales


@checked(may_be_integers="X W w_scales x_scales")
def scaled_gemm(
    X: Tensor,
    W: Tensor,
    w_scales: Tensor,
    *,
    x_scales: Tensor | None = None,
    scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`scale (X @ W.T)` in MXFP8, MXFP4 or NVFP4. `X` is in that format too, or else plain floats with no `x_scales`.

    As in model files, `uint8` operands hold pairs of `f4e2m1`, and `uint8` scales are `e8m0`. A block has 32 elements
    if its scale is an `e8m0`, and otherwise 16.
    """
    X, W, w_scales = _f4_as_bytes(X), _f4_as_bytes(W), _bytes_as_e8m0(w_scales)
    block = 32 if w_scales.dtype == torch.float8_e8m0fnu else 16
    x_scales = None if x_scales is None else rows(_bytes_as_e8m0(x_scales))
    scale = None if scale is None else f32(scale).squeeze()
    dtype = dtype or (torch.float32 if X.dtype == torch.uint8 else None)
    return _apply(_scaled_gemm, X, W, w_scales, x_scales, scale, block, dtype)


def _gguf_format(format: str | int) -> tuple[int, int, int]:
    for name, facts in _GGUF_FORMATS.items():
        if format in (name, facts[0]):
            return facts
    raise ValueError(f"`format` is one of {', '.join(_GGUF_FORMATS)}, or ggml's number for it, and not {format!r}")


_gguf_linear = define("gguf_linear", "Tensor X, Tensor W, Tensor? bias, int FORMAT", "Y", _product("gguf_linear"))


@checked(may_be_integers="W")
def gguf_linear(X: Tensor, W: Tensor, bias: Tensor | None = None, *, format: str | int) -> Tensor:
    """`X @ W.T + bias`, where each row of `W` is the bytes that lie in a GGUF file."""
    return _apply(_gguf_linear, X, W, bias, _gguf_format(format)[0])


def _dequantize_forward(launch: Launch, W: Tensor, FORMAT: int, dtype: torch.dtype) -> Results:
    _, length, size = _gguf_format(FORMAT)
    Y = W.new_empty((W.shape[0], W.shape[1] // size * length), dtype=dtype)
    launch("gguf_dequantize", W, Y, FORMAT=FORMAT)
    return {"Y": Y}


_gguf_dequantize = define("gguf_dequantize", "Tensor W, int FORMAT, ScalarType dtype", "Y", _dequantize_forward)


@checked(may_be_integers="W")
def gguf_dequantize(W: Tensor, *, format: str | int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The weights that the bytes along the last axis of `W` stand for."""
    expect_axes("W", W)
    Y: Tensor = _gguf_dequantize(rows(W), _gguf_format(format)[0], dtype)
    return Y.view(*W.shape[:-1], Y.shape[1])
