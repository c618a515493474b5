"""Matrix products."""

from typing import Any, Literal

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes, expect_rank
from kiln.torch._operator import Launch, Results, define
from kiln.torch._tensors import autocast, converted, like, rows, sum_type, widened

_ACTIVATIONS = (None, "relu", "gelu", "silu")  # as `lib:linear` numbers them


def _allows_tf32(tensor: Tensor) -> bool:
    if tensor.dtype != torch.float32 or not tensor.is_cuda:
        return False
    # Once PyTorch's newer setting has been used, the older one raises.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return torch.get_float32_matmul_precision() != "highest" if precision is None else bool(precision == "tf32")


def _product(launch: Launch, A: Tensor, B: Tensor, dtype: torch.dtype | None) -> Tensor:
    C = A.new_empty((*A.shape[:-1], B.shape[-1]), dtype=dtype or widened(A.dtype))
    launch("gemm" if A.dim() == 2 else "batched_gemm", A, B, C, tf32=_allows_tf32(A))
    return C


def _gemm_backward(launch: Launch, A: Tensor, B: Tensor, dC: Tensor, wanted: list[str], **_: Any) -> Results:
    dC = dC.to(A.dtype)
    return {
        "dA": _product(launch, dC, B.mT, A.dtype) if "A" in wanted else None,
        "dB": _product(launch, A.mT, dC, A.dtype) if "B" in wanted else None,
    }


_gemm = define(
    "gemm",
    "Tensor A, Tensor B, ScalarType? dtype",
    "C",
    lambda launch, A, B, dtype: {"C": _product(launch, A, B, dtype)},
    _gemm_backward,
    gradients="A B",
)


@checked(may_be_integers="A B")
def gemm(A: Tensor, B: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    """`A @ B` for two matrices or two batches of them. By default 8-bit operands give `int32` or `float32`."""
    expect_rank("A", A, 2, 3)
    expect_rank("B", B, A.dim())
    result: Tensor = _gemm(autocast(A), autocast(B), dtype)
    return result


def _grouped_product(launch: Launch, A: Tensor, B: Tensor, offsets: Tensor) -> Tensor:
    C = A.new_zeros((A.shape[0], B.shape[-1]), dtype=widened(A.dtype))
    launch("grouped_gemm", A, B, offsets=offsets, C=C, tf32=_allows_tf32(A))
    return C


def _grouped_backward(launch: Launch, A: Tensor, B: Tensor, offsets: Tensor, dC: Tensor, wanted: list[str]) -> Results:
    dC = dC.to(A.dtype)
    dB = like(B) if "B" in wanted else None
    if dB is not None:
        launch("grouped_gemm_backward", A, dC, offsets=offsets, dB=dB, tf32=_allows_tf32(A))
    return {"dA": _grouped_product(launch, dC, B.mT, offsets) if "A" in wanted else None, "dB": dB}


_grouped_gemm = define(
    "grouped_gemm",
    "Tensor A, Tensor B, Tensor offsets",
    "C",
    lambda launch, **given: {"C": _grouped_product(launch, **given)},
    _grouped_backward,
    gradients="A B",
)


@checked(may_be_integers="A B offsets")
def grouped_gemm(A: Tensor, B: Tensor, offsets: Tensor) -> Tensor:
    """Rows `offsets[g]` up to `offsets[g + 1]` of `A`, times `B[g]`. Rows of no group give zeros."""
    expect_rank("A", A, 2)
    expect_rank("B", B, 3)
    result: Tensor = _grouped_gemm(autocast(A), autocast(B), offsets)
    return result


def _linear_forward(launch: Launch, X: Tensor, W: Tensor, dtype: torch.dtype | None, **given: Any) -> Results:
    Y = X.new_empty((X.shape[0], W.shape[0]), dtype=dtype or widened(X.dtype))
    launch("linear", X, W, Y, tf32=_allows_tf32(X), **given)
    return {"Y": Y}


def _linear_backward(
    launch: Launch, X: Tensor, W: Tensor, bias: Tensor | None, ACTIVATION: int, dY: Tensor, wanted: list[str], **_: Any
) -> Results:
    if ACTIVATION != 0:
        before = _linear_forward(launch, X, W, dY.dtype, bias=bias)["Y"]
        if _ACTIVATIONS[ACTIVATION] == "relu":
            dY = torch.ops.aten.threshold_backward(dY, before, 0)
        else:
            dY = getattr(torch.ops.aten, f"{_ACTIVATIONS[ACTIVATION]}_backward")(dY, before)
    dtype = X.dtype if X.dtype == W.dtype else sum_type(X, W)
    rounded = dY.to(dtype)
    return {
        "dX": _product(launch, rounded, W.to(dtype), X.dtype) if "X" in wanted else None,
        "dW": _product(launch, rounded.mT, X.to(dtype), W.dtype) if "W" in wanted else None,
        "dbias": dY.sum(0, dtype=sum_type(X)) if "bias" in wanted else None,
    }


_LINEAR = "Tensor X, Tensor W, Tensor? bias, int ACTIVATION, ScalarType? dtype"
_linear = define("linear", _LINEAR, "Y", _linear_forward, _linear_backward, gradients="X W bias")
_scaled_linear = define("scaled_linear", f"{_LINEAR}, Tensor? x_scale, Tensor? w_scale", "Y", _linear_forward)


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
    bias, x_scale, w_scale = (converted(tensor, sum_type(X)) for tensor in (bias, x_scale, w_scale))
    arguments = rows(autocast(X)), autocast(W), bias, _ACTIVATIONS.index(activation), dtype
    if x_scale is None and w_scale is None:
        Y: Tensor = _linear(*arguments)
    else:
        Y = _scaled_linear(*arguments, None if x_scale is None else x_scale.flatten(), w_scale)
    return Y.view(*X.shape[:-1], W.shape[0])
