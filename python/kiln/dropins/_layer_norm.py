"""`mamba_ssm.ops.triton.layer_norm`: norms with a residual."""

from __future__ import annotations  # `torch.compile` in PyTorch 2.7 cannot evaluate a local function's.

from typing import Any

import torch
from torch import Tensor

import kiln.torch
from kiln.dropins._references import norms as references

layer_norm_ref, rms_norm_ref = references.layer_norm_ref, references.rms_norm_ref


def _dropped_out(x: Tensor | None, probability: float) -> tuple[Any, Tensor | None]:
    if x is None or probability == 0:
        return x, None
    return torch.native_dropout(x, probability, True)


def layer_norm_fn(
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
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    dtype = x.dtype
    if rowscale is not None:
        x = x.float() * rowscale.reshape(*x.shape[:-1], 1)
    x, mask = _dropped_out(x, dropout_p)
    x1, mask1 = _dropped_out(x1, dropout_p)
    if x1 is not None:
        x = x.float() + x1

    def normalised(weight: Tensor, bias: Tensor | None, return_total: bool) -> Any:
        total_dtype = torch.float32 if residual_in_fp32 else dtype
        return kiln.torch.norm(
            x,
            weight,
            bias,
            eps=eps,
            rms=is_rms_norm,
            residual=residual,
            total_dtype=total_dtype,
            return_total=return_total,
        )

    y, *total = normalised(weight, bias, True) if prenorm else [normalised(weight, bias, False)]
    results = [y.to(dtype)] if weight1 is None else [y.to(dtype), normalised(weight1, bias1, False).to(dtype)]
    results += total + ([mask, mask1] if return_dropout_mask else [])
    return results[0] if len(results) == 1 else tuple(results)


def rms_norm_fn(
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
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    tensors = x, weight, bias, residual, x1, weight1, bias1
    return layer_norm_fn(*tensors, eps, dropout_p, rowscale, prenorm, residual_in_fp32, True, return_dropout_mask)


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    normalised = layer_norm_fn(
        x,
        norm_weight,
        norm_bias,
        residual,
        eps=eps,
        prenorm=prenorm,
        residual_in_fp32=residual_in_fp32,
        is_rms_norm=is_rms_norm,
    )
    y, total = normalised if prenorm else (normalised, None)
    result = torch.nn.functional.linear(y.to(linear_weight.dtype), linear_weight, linear_bias)
    return (result, total) if prenorm else result


def _layer_norm_fwd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    residual: Tensor | None = None,
    *,
    residual_dtype: torch.dtype | None = None,
    is_rms_norm: bool = False,
) -> tuple[Tensor]:
    """`mamba_inner_fn` calls this, and reads only the first result."""
    return (kiln.torch.norm(x, weight, bias, eps=eps, rms=is_rms_norm, residual=residual),)


class RMSNorm(torch.nn.Module):
    bias: Tensor | None

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p > 0 else None
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> Any:
        x = x if self.drop is None else self.drop(x)
        return rms_norm_fn(
            x, self.weight, self.bias, residual, eps=self.eps, prenorm=prenorm, residual_in_fp32=residual_in_fp32
        )
