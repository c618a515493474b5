"""The scans of Mamba-1 and Mamba-2, one step at a time, and the blocks around them."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kiln.dropins._references.convolutions import causal_conv1d_ref
from kiln.dropins._references.norms import gated_rms_norm_ref


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _steps(dt: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    steps = _wide(dt) if bias is None else _wide(dt) + bias
    return F.softplus(steps) if softplus else steps


def _finished(y: Tensor, x: Tensor, D: Tensor | None, z: Tensor | None) -> Tensor:
    y = y if D is None else y + D * _wide(x)
    return (y if z is None else y * F.silu(_wide(z))).to(x.dtype)


def selective_scan_ref(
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
    batch, channels, length = u.shape

    def by_step(values: Tensor) -> list[Tensor]:
        """Each as [batch, channels, states], or what broadcasts to that."""
        if values.dim() == 2:
            return [values] * length
        values = _wide(values if values.dim() == 4 else values[:, None])
        values = torch.complex(values[..., 0::2], values[..., 1::2]) if A.is_complex() else values
        return [step.repeat_interleave(channels // values.shape[1], 1) for step in values.unbind(-1)]

    steps = _steps(delta.mT, delta_bias, delta_softplus)[..., None]
    state, outputs = _wide(A).new_zeros((batch, *A.shape)), []
    for dt, u_t, B_t, C_t in zip(steps.unbind(1), u.unbind(2), by_step(B), by_step(C), strict=True):
        state = torch.exp(dt * A) * state + dt * u_t[..., None] * B_t
        outputs.append((state * C_t).sum(-1))
    y = torch.stack(outputs, -1)
    y = _finished(2 * y.real if y.is_complex() else y, u, None if D is None else D[:, None], z)
    return (y, state) if return_last_state else y


def mamba_inner_ref(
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
) -> Tensor:
    def coefficients(rows: Tensor, bias: Tensor | None) -> Tensor:
        rows = rows if bias is None else rows + bias[:, None].to(rows.dtype)
        return torch.stack([rows[:, 0::2], rows[:, 1::2]], -1).flatten(2) if A.is_complex() else rows

    x, z = xz.chunk(2, 1)
    u = causal_conv1d_ref(x, conv1d_weight[:, 0], conv1d_bias, activation="silu")
    projected = x_proj_weight @ u
    rank, states = delta_proj_weight.shape[1], A.shape[1] * (2 if A.is_complex() else 1)
    B = coefficients(projected[:, rank : rank + states], B_proj_bias) if B is None else B
    C = coefficients(projected[:, -states:], C_proj_bias) if C is None else C
    y = selective_scan_ref(u, delta_proj_weight @ projected[:, :rank], A, B, C, D, z, delta_bias, delta_softplus)
    return F.linear(y.mT, out_proj_weight, out_proj_bias)


def selective_state_update_ref(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Tensor:
    def by_channel(values: Tensor) -> Tensor:
        groups = _wide(values).reshape(len(state), -1, state.shape[-1])
        return groups.repeat_interleave(math.prod(x.shape[1:]) // groups.shape[1], 1).reshape(state.shape)

    steps = _steps(dt, dt_bias, dt_softplus)[..., None]
    after = torch.exp(steps * A) * state + steps * x[..., None] * by_channel(B)
    state.copy_(after)
    return _finished((after * by_channel(C)).sum(-1), x, D, z)


def scan_by_heads(
    scan: Callable[..., Tensor],
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
) -> Tensor:
    """Mamba-2 through a `scan` of Mamba-1's, so `dt`, `A`, `D` and `dt_bias` may also differ within a head."""
    heads, size = x.shape[2:]

    def by_channel(values: Tensor, leading: int) -> Tensor:
        return values.repeat_interleave(size, -1) if values.dim() == leading + 1 else values.flatten(leading)

    steps = _steps(by_channel(dt, 2), None if dt_bias is None else by_channel(dt_bias, 0), dt_softplus)
    rates = by_channel(A, 0)[:, None].expand(-1, B.shape[-1]) if A.dim() == 1 else A
    model = _wide(x).flatten(2).mT, steps.clamp(*dt_limit).mT, rates, B.movedim(1, -1), C.movedim(1, -1)
    y = scan(*model, None if D is None else by_channel(D, 0), None if z is None else _wide(z).flatten(2).mT)
    return torch.unflatten(y.mT, 2, (heads, size)).to(x.dtype)


def ssd_chunk_scan_combined_ref(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Tensor:
    return scan_by_heads(selective_scan_ref, x, dt, A, B, C, D, z, dt_bias, dt_softplus, (-math.inf, math.inf))


def mamba_conv1d_scan_ref(
    xBC: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt: Tensor,
    A: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    activation: str | None = "silu",
    headdim: int | None = None,
    ngroups: int = 1,
) -> Tensor:
    heads = dt.shape[2]
    if z is not None:
        headdim, z = z.shape[-1] // heads, torch.unflatten(z, 2, (heads, -1))
    elif D is not None and D.dim() == 2:
        headdim = D.shape[1]
    elif headdim is None:
        raise ValueError("`headdim` is needed when `D` has one value for each head")
    convolved = causal_conv1d_ref(xBC.mT, conv1d_weight, conv1d_bias, activation=activation).mT
    x = convolved[..., : heads * headdim].unflatten(2, (heads, headdim))
    B, C = convolved[..., heads * headdim :].unflatten(2, (2, ngroups, -1)).unbind(2)
    return scan_by_heads(selective_scan_ref, x, dt, A, B, C, D, z, dt_bias, dt_softplus, dt_limit).flatten(2)


def mamba_split_conv1d_scan_ref(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
) -> Tensor:
    channels = zxbcdt.shape[-1] - len(conv1d_weight) - len(D)
    z, xBC, dt = torch.split(zxbcdt, [channels, len(conv1d_weight), len(D)], -1)
    model = xBC, conv1d_weight, conv1d_bias, dt, A, chunk_size, D, z if rmsnorm_weight is None else None, dt_bias
    y = mamba_conv1d_scan_ref(*model, True, dt_limit, activation, channels // len(D), ngroups)
    if rmsnorm_weight is not None:
        y = gated_rms_norm_ref(y, rmsnorm_weight, None, z, rmsnorm_eps, channels // ngroups, norm_before_gate)
    return y if outproj_weight is None else F.linear(y, outproj_weight, outproj_bias)
