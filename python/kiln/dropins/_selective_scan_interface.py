"""`mamba_ssm.ops.selective_scan_interface`: Mamba-1's scan, alone and with the rest of its block."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kiln.torch
from kiln._frameworks import is_tracing
from kiln.dropins import _selective_scan_cuda as extension
from kiln.dropins._references.scans import mamba_inner_ref, selective_scan_ref
from kiln.torch._tensors import converted, f32

__all__ = ["mamba_inner_fn", "mamba_inner_ref", "selective_scan_fn", "selective_scan_ref"]


def _time_contiguous(tensor: Any) -> Any:
    """The layout in which the scan is fastest."""
    return tensor if tensor is None or tensor.stride(-1) == 1 else tensor.contiguous()


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    u, delta, B, C, z = map(_time_contiguous, (u, delta, B, C, z))
    return kiln.torch.selective_scan(u, delta, A, B, C, D, z, delta_bias, bool(delta_softplus), return_last_state)


def _normalised(values: Tensor, weight: Tensor | None, eps: float) -> Any:
    return values if weight is None else kiln.torch.norm(values, weight, eps=eps, rms=True)


def _coefficients(rows: Tensor, bias: Tensor | None, weight: Tensor | None, eps: float, is_complex: bool) -> Tensor:
    """B or C as the scan takes them, from a row for each step."""
    rows = _normalised(rows if bias is None else rows + bias.to(rows.dtype), weight, eps)
    return torch.unflatten(rows, 2, (-1, 2)).transpose(1, 2).flatten(2) if is_complex else rows.mT.contiguous()


def _scan_inputs(
    eps: float,
    xz: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    x_weight: Tensor,
    delta_weight: Tensor,
    A: Tensor,
    B: Tensor | None,
    C: Tensor | None,
    D: Tensor | None,
    delta_bias: Tensor | None,
    B_bias: Tensor | None,
    C_bias: Tensor | None,
    B_norm: Tensor | None,
    C_norm: Tensor | None,
    delta_norm: Tensor | None,
) -> tuple[Any, ...]:
    """The tensors that `selective_scan_fn` takes, in its order."""
    x, z = xz.chunk(2, 1)
    u = kiln.torch.causal_conv1d(x, conv_weight.flatten(1), conv_bias, silu=True)
    projected = torch.nn.functional.linear(u.mT, x_weight)
    rank, states = delta_weight.shape[1], A.shape[1] * (2 if A.is_complex() else 1)
    # Falcon-Mamba normalises before the projection, though it passes ones that are as wide as the result.
    steps = _normalised(projected[..., :rank], None if delta_norm is None else delta_norm[:rank], eps)
    delta = (delta_weight @ steps.flatten(0, 1).T).unflatten(1, steps.shape[:2]).transpose(0, 1)
    B = _coefficients(projected[..., rank : rank + states], B_bias, B_norm, eps, A.is_complex()) if B is None else B
    C = _coefficients(projected[..., -states:], C_bias, C_norm, eps, A.is_complex()) if C is None else C
    return u, delta, A if A.is_complex() else f32(A), B, C, f32(D), z.to(u.dtype), f32(delta_bias)


class _RecomputingScan(torch.autograd.Function):
    """Scans what `prepare` makes of some tensors, and makes that again for the backward pass rather than keep it."""

    @staticmethod
    def forward(ctx: Any, prepare: Callable[..., Any], softplus: bool, *given: Any) -> Tensor:
        u, delta, A, B, C, D, z, delta_bias = prepare(*given)
        _, checkpoints, y = extension.fwd(u, delta, A, B, C, D, z, delta_bias, softplus)
        ctx.save_for_backward(checkpoints, *given)
        device = u.device.type
        autocast = torch.autocast(device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        ctx.prepare, ctx.softplus = autocast(prepare), softplus
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        checkpoints, *saved = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        given = [None if one is None else one.detach().requires_grad_(w) for one, w in zip(saved, wanted, strict=True)]
        with torch.enable_grad():
            u, delta, A, B, C, D, z, delta_bias = ctx.prepare(*given)
        dy = _time_contiguous(dy)
        made = extension.bwd(u, delta, A, B, C, D, z, delta_bias, dy, checkpoints, None, None, ctx.softplus, False)
        inputs = u, delta, A, B, C, D, delta_bias, z
        pairs = [(one, made[i]) for i, one in enumerate(inputs) if one is not None and one.requires_grad]
        torch.autograd.backward(*zip(*pairs, strict=True))
        return None, None, *(None if one is None else one.grad for one in given)


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    prepare = functools.partial(_scan_inputs, b_c_dt_rms_eps)
    weights = conv1d_weight, conv1d_bias, x_proj_weight, delta_proj_weight, A, B, C, D, delta_bias
    given = _time_contiguous(xz), *weights, B_proj_bias, C_proj_bias, b_rms_weight, c_rms_weight, dt_rms_weight
    # A compiler chooses for itself what to keep.
    if checkpoint_lvl == 0 or not torch.is_grad_enabled() or torch.compiler.is_compiling() or is_tracing():
        y = selective_scan_fn(*prepare(*given), delta_softplus)  # type: ignore[call-arg]
    else:
        y = _RecomputingScan.apply(prepare, delta_softplus, *given)  # type: ignore[no-untyped-call]
    return torch.nn.functional.linear(y.mT, out_proj_weight, converted(out_proj_bias, out_proj_weight.dtype))
