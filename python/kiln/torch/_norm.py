"""LayerNorm and RMSNorm."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._autograd import Gradients
from kiln.torch._library import all_gradients, library
from kiln.torch._tensors import autocast, expect_axes, in_one_type, rows, unrows


def _gradients(x: Tensor, wanted: list[str], **named: Any) -> Gradients:
    """With no residual, `x` is the total."""
    return all_gradients(_backward, total=x, **named)


_backward = library("norm_backward")
_norm = library("norm", _gradients, takes="x weight bias z eps GROUP RMS GATE_FIRST")
_norm_with_total = library("norm with total", _backward)


def norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    rms: bool = False,
    group: int | None = None,
    z: Tensor | None = None,
    gate_first: bool = False,
    residual: Tensor | None = None,
    total_dtype: torch.dtype | None = None,
    return_total: bool = False,
) -> Any:
    """Normalises `total = x + residual` along the last axis. Gives `y`, or `(y, total)`.

    `total` has the type of `residual` or, without one, `total_dtype`, which defaults to that of `x`.
    """
    expect_axes("x", x)
    for name, tensor in (("z", z), ("residual", residual)):
        if isinstance(tensor, Tensor) and tensor.shape != x.shape:
            raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have that of `x`, {list(x.shape)}")
    weight, bias = in_one_type(weight, bias)
    named: dict[str, Any] = {"x": rows(x), "weight": weight, "bias": bias, "z": rows(autocast(z, x.dtype)), "eps": eps}
    named = {**named, "GROUP": group or x.shape[-1], "RMS": rms, "GATE_FIRST": gate_first}
    if residual is None and (total_dtype in (None, x.dtype) or not return_total):
        y = unrows(_norm(**named), x)
        return (y, x) if return_total else y
    dtype = total_dtype if residual is None else None
    y, total = _norm_with_total(**named, residual=rows(residual), total=True, R=dtype)
    return (unrows(y, x), unrows(total, x)) if return_total else unrows(y, x)
