"""Matrix products. Their gradients are products too, so the code that is tuned or bundled for one pass serves both."""

from typing import Any, Literal

import torch
from torch import Tensor

from kiln.torch._autograd import Gradients
from kiln.torch._library import library
from kiln.torch._settings import TF32
from kiln.torch._tensors import autocast, converted, expect_rank, rows, sum_type, unrows, widened

_ACTIVATIONS = (None, "relu", "gelu", "silu")  # as `lib:linear` numbers them


def _product(A: Tensor, B: Tensor, dtype: torch.dtype) -> Any:
    return (_plain_gemm if A.dim() == 2 else _plain_batched)(A=A, B=B, U=dtype)


def _gemm_backward(A: Tensor, B: Tensor, dC: Tensor, wanted: list[str]) -> Gradients:
    dC = converted(dC, A.dtype)
    return {
        "A": _product(dC, B.mT, A.dtype) if "A" in wanted else None,
        "B": _product(A.mT, dC, A.dtype) if "B" in wanted else None,
    }


def _grouped_backward(A: Tensor, B: Tensor, offsets: Tensor, dC: Tensor, wanted: list[str]) -> Gradients:
    dC = converted(dC, A.dtype)
    found = {"A": _plain_grouped(A=dC, B=B.mT, offsets=offsets) if "A" in wanted else None}
    if "B" in wanted and B.stride(1) < B.stride(2):  # A gradient in another layout than its weights' would be copied.
        found["B"] = _grouped_weights(A=dC, dC=A, offsets=offsets, G=B.shape[0], U=B.dtype).mT
    elif "B" in wanted:
        found["B"] = _grouped_weights(A=A, dC=dC, offsets=offsets, G=B.shape[0], U=B.dtype)
    return found


def _linear_backward(
    X: Tensor, W: Tensor, bias: Tensor | None, ACTIVATION: int, dY: Tensor, wanted: list[str]
) -> Gradients:
    if ACTIVATION != 0:
        before = _plain_linear(X=X, W=W, bias=bias, U=dY.dtype)
        if _ACTIVATIONS[ACTIVATION] == "relu":
            dY = torch.ops.aten.threshold_backward(dY, before, 0)
        else:
            dY = getattr(torch.ops.aten, f"{_ACTIVATIONS[ACTIVATION]}_backward")(dY, before)
    dtype = X.dtype if X.dtype == W.dtype else sum_type(X, W)
    rounded = converted(dY, dtype)
    return {
        "X": _product(rounded, converted(W, dtype), X.dtype) if "X" in wanted else None,
        "W": _product(rounded.mT, converted(X, dtype), W.dtype) if "W" in wanted else None,
        "bias": dY.sum(0, dtype=sum_type(X)) if "bias" in wanted else None,
    }


# A plain one has no gradient, and is left alone by autocast.
_PLAIN: dict[str, Any] = {"follows": TF32, "takes_integers": True}
_FORWARD = {**_PLAIN, "autocasts": True}
_gemm, _plain_gemm = library("gemm", _gemm_backward, **_FORWARD), library("gemm plain", **_PLAIN)
_batched, _plain_batched = library("batched_gemm", _gemm_backward, **_FORWARD), library("batched_gemm plain", **_PLAIN)
_linear, _plain_linear = library("linear", _linear_backward, **_FORWARD), library("linear plain", **_PLAIN)
_grouped = library("grouped_gemm", _grouped_backward, fills={"C": 0}, **_FORWARD)
_plain_grouped = library("grouped_gemm plain", fills={"C": 0}, **_PLAIN)
_grouped_weights = library("grouped_gemm_backward", **_PLAIN)


def gemm(A: Tensor, B: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    """`A @ B` for two matrices or two batches of them. By default 8-bit operands give `int32` or `float32`."""
    expect_rank("A", A, 2, 3)
    result: Tensor = (_gemm if A.dim() == 2 else _batched)(A=A, B=B, U=dtype)
    return result


def grouped_gemm(A: Tensor, B: Tensor, offsets: Tensor) -> Tensor:
    """Rows `offsets[g]` up to `offsets[g + 1]` of `A`, times `B[g]`. Rows of no group give zeros."""
    result: Tensor = _grouped(A=A, B=B, offsets=offsets)
    return result


def linear(
    X: Tensor,
    W: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Literal["relu", "gelu", "silu"] | None = None,
    x_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`activation(x_scale w_scale (X @ W.T) + bias)`. With a scale there is no gradient.

    `W` may have another type than `X`. By default the result has that of `X`, but an 8-bit `X` gives `float32`, or
    `int32` if the result is sure to be an integer.
    """
    if activation not in _ACTIVATIONS:
        raise ValueError(f"`activation` is one of {_ACTIVATIONS}, and not {activation!r}")
    expect_rank("X", X)
    expect_rank("W", W, 2)
    has_fractions = activation in ("gelu", "silu") or bias is not None or x_scale is not None or w_scale is not None
    if dtype is None and (has_fractions or W.is_floating_point()) and not X.is_floating_point():
        dtype = torch.float32
    if isinstance(bias, Tensor) and bias.dtype != sum_type(X) and not bias.is_complex():
        bias = bias.to(sum_type(X))
    named = {"W": autocast(W), "bias": bias, "ACTIVATION": _ACTIVATIONS.index(activation), "U": dtype}
    if x_scale is None and w_scale is None:
        return unrows(_linear(X=rows(X), **named), X)
    scales = widened(X, x_scale=x_scale.flatten() if isinstance(x_scale, Tensor) else x_scale, w_scale=w_scale)
    return unrows(_plain_linear(X=rows(autocast(X)), **named, **scales), X)
