"""LayerNorm and RMSNorm, with a residual or with a gate."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _scaled(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, group_size: int | None = None) -> Tensor:
    groups = torch.unflatten(x, -1, (-1, group_size or x.shape[-1]))
    y = (groups * torch.rsqrt(groups.square().mean(-1, keepdim=True) + eps)).flatten(-2) * weight
    return y if bias is None else y + bias


def _norm_ref(
    is_rms: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    dropout_mask: Tensor | None = None,
    dropout_mask1: Tensor | None = None,
    upcast: bool = False,
) -> Any:
    def branch(values: Tensor, mask: Tensor | None) -> Tensor:
        values = values.float() if upcast else values
        if mask is None or dropout_p == 0:
            return F.dropout(values, dropout_p)
        return torch.where(mask, values / (1 - dropout_p), 0)

    total = branch(x, dropout_mask)
    total = total if rowscale is None else total * rowscale[..., None]
    total = total if x1 is None else total + branch(x1, dropout_mask1)
    total = total if residual is None else (total + residual).to(total.dtype)
    wide = total.to(torch.promote_types(total.dtype, torch.float32))
    centred = wide if is_rms else wide - wide.mean(-1, keepdim=True)
    results = [_scaled(centred, w, b, eps).to(x.dtype) for w, b in ((weight, bias), (weight1, bias1)) if w is not None]
    results += [total] if prenorm else []
    return results[0] if len(results) == 1 else tuple(results)


layer_norm_ref = functools.partial(_norm_ref, False)
rms_norm_ref = functools.partial(_norm_ref, True)


def gated_rms_norm_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    upcast: bool = True,
) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.float32) if upcast else x.dtype
    gate = 1 if z is None else F.silu(z.to(dtype))
    before, after = (1, gate) if norm_before_gate else (gate, 1)
    return (_scaled(x.to(dtype) * before, weight, bias, eps, group_size) * after).to(x.dtype)
