"""LayerNorm and RMSNorm."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes
from kiln.torch._operator import Launch, Results, define
from kiln.torch._tensors import autocast, in_one_type, like, rows, sum_type, widened


def _forward(launch: Launch, x: Tensor, total_dtype: torch.dtype | None, **given: Any) -> Results:
    made = {"y": like(x, widened(x.dtype)), "total": None if total_dtype is None else like(x, total_dtype)}
    launch("norm", x, **given, **made)
    return made


def _backward(
    launch: Launch,
    x: Tensor | None,
    residual: None,
    total: Tensor | None,
    total_dtype: torch.dtype | None,
    wanted: list[str],
    **given: Any,
) -> Results:
    normalised = x if total is None else total
    made = {"dx": like(given["dy"]), "dz": like(given["z"])}
    made |= {
        f"d{name}": like(given[name], sum_type(normalised, given["dy"], given["weight"])) for name in ("weight", "bias")
    }
    made["dresidual"] = like(total) if "residual" in wanted else None
    launch("norm_backward", normalised, **given, **made)
    return made


_norm = define(
    "norm",
    "Tensor x, Tensor weight, Tensor? bias, Tensor? z, Tensor? residual, ScalarType? total_dtype, float eps, "
    "int GROUP, bool RMS, bool GATE_FIRST",
    "y total",
    _forward,
    _backward,
    gradients="x weight bias z residual",
    saved="total",
    unneeded=lambda values: [] if values["total"] is None else ["x", "residual"],
)


@checked()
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
        if tensor is not None and tensor.shape != x.shape:
            raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have that of `x`, {list(x.shape)}")
    if residual is not None:
        total_dtype = residual.dtype
    elif total_dtype == x.dtype or not return_total:
        total_dtype = None
    tensors = rows(x), *in_one_type(weight, bias), rows(autocast(z, x.dtype)), rows(residual)
    y, total = _norm(*tensors, total_dtype, eps, group or x.shape[-1], rms, gate_first)
    if not return_total:
        return y.view(x.shape)
    return y.view(x.shape), x if total_dtype is None else total.view(x.shape)
