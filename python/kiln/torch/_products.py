"""Matrix products."""

from typing import Any, Literal

import torch
from torch import Tensor

from kiln.torch import _launch
from kiln.torch._checks import checked, expect_axes, expect_rank
from kiln.torch._library import Gradients, Library, clearing, with_twin
from kiln.torch._tensors import autocast, converted, rows, sum_type, unrows

_ACTIVATIONS = (None, "relu", "gelu", "silu")  # as `lib:linear` numbers them


def _launch_product(kernel: str, first: Tensor, /, **named: Any) -> None:
    _launch.launch(kernel, first, tf32=first.dtype == torch.float32 and _launch.allows_tf32(first), **named)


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


_gemm, _plain_gemm = with_twin("gemm", _gemm_backward, launch=_launch_product)
_batched, _plain_batched = with_twin("batched_gemm", _gemm_backward, launch=_launch_product)
_grouped, _plain_grouped = with_twin("grouped_gemm", _grouped_backward, launch=clearing("C", _launch_product))
_grouped_weights = Library("grouped_gemm_backward", launch=_launch_product)
_linear, _plain_linear = with_twin("linear", _linear_backward, launch=_launch_product)


@checked(may_be_integers="A B")
def gemm(A: Tensor, B: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    """`A @ B` for two matrices or two batches of them. By default 8-bit operands give `int32` or `float32`."""
    expect_rank("A", A, 2, 3)
    expect_rank("B", B, A.dim())
    result: Tensor = (_gemm if A.dim() == 2 else _batched)(A=autocast(A), B=autocast(B), U=dtype)
    return result


@checked(may_be_integers="A B offsets")
def grouped_gemm(A: Tensor, B: Tensor, offsets: Tensor) -> Tensor:
    """Rows `offsets[g]` up to `offsets[g + 1]` of `A`, times `B[g]`. Rows of no group give zeros."""
    expect_rank("A", A, 2)
    expect_rank("B", B, 3)
    result: Tensor = _grouped(A=autocast(A), B=autocast(B), offsets=offsets)
    return result


@checked(may_be_integers="X W bias")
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
    expect_axes("X", X)
    expect_rank("W", W, 2)
    has_fractions = activation in ("gelu", "silu") or bias is not None or x_scale is not None or w_scale is not None
    if dtype is None and (has_fractions or W.is_floating_point()) and not X.is_floating_point():
        dtype = torch.float32
    named: dict[str, Any] = {"X": rows(autocast(X)), "W": autocast(W), "bias": converted(bias, sum_type(X))}
    if x_scale is None and w_scale is None:
        return unrows(_linear(**named, ACTIVATION=_ACTIVATIONS.index(activation), U=dtype), X)
    x_scale, w_scale = (
        converted(None if x_scale is None else x_scale.flatten(), sum_type(X)),
        converted(w_scale, sum_type(X)),
    )
    return unrows(
        _plain_linear(**named, x_scale=x_scale, w_scale=w_scale, ACTIVATION=_ACTIVATIONS.index(activation), U=dtype), X
    )
