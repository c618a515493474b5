"""Products with quantised weights. None of them has a gradient."""

import torch
from torch import Tensor

from kiln.torch._library import library
from kiln.torch._tensors import autocast, expect_axes, expect_rank, f32, rows, unrows

# ggml's number for each format, and the weights and bytes in one of its blocks.
_GGUF_FORMATS = {"Q4_0": (2, 32, 18), "Q8_0": (8, 32, 34), "Q4_K": (12, 256, 144), "Q6_K": (14, 256, 210)}

_quantized_gemm = library("quantized_gemm", autocasts=True)
_block_scaled_gemm = library("block_scaled_gemm", autocasts=True)
_scaled_gemm = library("scaled_gemm", takes_integers=True)
_microscaled_linear = library("microscaled_linear", takes_integers=True, autocasts=True)
_gguf_linear, _gguf_dequantize = library("gguf_linear", autocasts=True), library("gguf_dequantize")


def quantized_gemm(
    X: Tensor, W: Tensor, scales: Tensor, *, bits: int = 4, group: int = 128, zero_points: Tensor | None = None
) -> Tensor:
    """`X @ W.T` for packed integer weights. They are signed, or with `zero_points` unsigned."""
    weights = {"W": W, "scales": autocast(scales), "zero_points": zero_points}
    return unrows(_quantized_gemm(X=rows(X), **weights, BITS=bits, GROUP=group), X)


def block_scaled_gemm(
    X: Tensor, W: Tensor, w_scales: Tensor, *, x_scales: Tensor | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    """`X @ W.T` with a scale for each 128 x 128 of `W`, and perhaps for each 128 elements of a row of `X`."""
    return unrows(_block_scaled_gemm(X=rows(X), W=W, w_scales=f32(w_scales), x_scales=rows(f32(x_scales)), U=dtype), X)


def _f4_as_bytes(name: str, codes: Tensor) -> Tensor:
    expect_rank(name, codes)
    return codes.view(torch.uint8) if codes.dtype == getattr(torch, "float4_e2m1fn_x2", None) else codes


def _bytes_as_e8m0(name: str, scales: Tensor) -> Tensor:
    expect_rank(name, scales)
    return scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales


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
    X, W, w_scales = _f4_as_bytes("X", X), _f4_as_bytes("W", W), _bytes_as_e8m0("w_scales", w_scales)
    block = 32 if w_scales.dtype == torch.float8_e8m0fnu else 16
    scale = f32(scale).squeeze() if isinstance(scale, Tensor) else scale
    named = {"X": rows(X), "W": W, "w_scales": w_scales, "scale": scale, "BLOCK": block, "U": dtype}
    codes = "f4e2m1" if W.dtype == torch.uint8 else None
    if x_scales is None:
        return unrows(_microscaled_linear(**named, V=codes), X)
    return unrows(_scaled_gemm(**named, x_scales=rows(_bytes_as_e8m0("x_scales", x_scales)), T=codes), X)


def gguf_format(format: str | int, name: str, W: Tensor) -> tuple[int, int]:
    """ggml's number for it, and the weights that the last axis of `W` holds."""
    expect_axes(name, W)
    for text, (number, length, size) in _GGUF_FORMATS.items():
        if format in (text, number):
            return number, W.shape[-1] // size * length
    raise ValueError(f"`format` is one of {', '.join(_GGUF_FORMATS)}, or ggml's number for it, and not {format!r}")


def gguf_linear(X: Tensor, W: Tensor, bias: Tensor | None = None, *, format: str | int) -> Tensor:
    """`X @ W.T + bias`, where each row of `W` is the bytes that lie in a GGUF file."""
    return unrows(_gguf_linear(X=rows(X), W=W, bias=bias, FORMAT=gguf_format(format, "W", W)[0]), X)


def gguf_dequantize(W: Tensor, *, format: str | int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The weights that the bytes along the last axis of `W` stand for."""
    number, length = gguf_format(format, "W", W)
    return unrows(_gguf_dequantize(W=rows(W), FORMAT=number, K=length, U=dtype), W)
