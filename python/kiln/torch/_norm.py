"""LayerNorm and RMSNorm."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes
from kiln.torch._library import Gradients, Library
from kiln.torch._tensors import autocast, in_one_type, rows, unrows

_norm_backward = Library("norm_backward")


def _gradients(wanted: list[str], **named: Any) -> Gradients:
    asked = {"dbias": named["bias"] is not None, "dz": named["z"] is not None, "dresidual": "residual" in wanted}
    return {name[1:]: gradient for name, gradient in _norm_backward.by_name(**named, **asked).items()}


# With a `total`, the backward pass needs neither `x` nor `residual`.
_SHARED = "weight bias z eps GROUP RMS GATE_FIRST"
_norm = Library("norm", lambda x, **named: _gradients(total=x, **named), keeps=f"x {_SHARED}")
_norm_with_total = Library("norm", _gradients, keeps=f"total {_SHARED}", variant="with total")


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
    weight, bias = in_one_type(weight, bias)
    named: dict[str, Any] = {"x": rows(x), "weight": weight, "bias": bias, "z": rows(autocast(z, x.dtype)), "eps": eps}
    named = {**named, "GROUP": group or x.shape[-1], "RMS": rms, "GATE_FIRST": gate_first}
    if residual is None and (total_dtype in (None, x.dtype) or not return_total):
        y = unrows(_norm(**named), x)
        return (y, x) if return_total else y
    dtype = total_dtype if residual is None else None
    y, total = _norm_with_total(**named, residual=rows(residual), total=True, R=dtype)
    return (unrows(y, x), unrows(total, x)) if return_total else unrows(y, x)
