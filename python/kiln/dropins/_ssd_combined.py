"""`mamba_ssm.ops.triton.ssd_combined`: Mamba-2's scan, alone and with the rest of its block.

Kiln chooses its own chunks and carries states in f32, so `chunk_size` changes nothing, and `state_dtype` only the type
of the states that it gives for packed sequences.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

import kiln.torch
from kiln.dropins._causal_conv1d import is_silu
from kiln.dropins._packing import packing
from kiln.dropins._references import scans as references
from kiln.dropins._selective_scan_interface import selective_scan_fn
from kiln.torch._tensors import converted, sum_type

ssd_chunk_scan_combined_ref = references.ssd_chunk_scan_combined_ref
mamba_conv1d_scan_ref = references.mamba_conv1d_scan_ref
mamba_split_conv1d_scan_ref = references.mamba_split_conv1d_scan_ref
ssd_selective_scan = functools.partial(references.scan_by_heads, selective_scan_fn)


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    if return_varlen_states and (cu_seqlens is None or x.shape[0] != 1):
        raise ValueError("`return_varlen_states` needs `cu_seqlens`, and a batch of one row")
    B, C, start = B.to(x.dtype), C.to(x.dtype), converted(initial_states, sum_type(x))
    scan = functools.partial(
        kiln.torch.chunked_scan, x, dt, A, B, C, D, z, dt_bias, dt_softplus=dt_softplus, dt_limit=dt_limit
    )
    sequence_ids, offsets = packing(x, start, seq_idx, cu_seqlens)
    keeps_state = return_final_states or return_varlen_states
    result = scan(sequence_ids=sequence_ids, offsets=offsets, initial_state=start, return_final_state=keeps_state)
    if cu_seqlens is None or not return_varlen_states:
        return result

    y, states = result
    results = [y, states] if return_final_states else [y]
    if offsets is None:  # The row has one initial state, which is its first sequence's.
        start = None if start is None else torch.nn.functional.pad(start, (0, 0) * 3 + (0, cu_seqlens.shape[0] - 2))
        _, states = scan(offsets=cu_seqlens, initial_state=start, return_final_state=True)
    return *results, states.to(state_dtype or C.dtype)


def mamba_chunk_scan(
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
) -> Any:
    return mamba_chunk_scan_combined(
        x, dt, A, B, C, chunk_size, D, z, dt_bias, dt_softplus=dt_softplus, dt_limit=(-math.inf, math.inf)
    )


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Any:
    if D.dim() == 2:
        headdim = D.shape[1]
    elif headdim is None:
        raise ValueError("`headdim` is needed when `D` has one value for each head")
    batch, length, width = zxbcdt.shape
    heads, convolved = D.shape[0], conv1d_weight.shape[0]
    channels = heads * headdim
    beside = (width - channels - convolved - heads) // 2  # channels of a gated MLP that runs beside the scan
    mlp_gate, mlp_value, z, xBC, dt = torch.split(zxbcdt, [beside, beside, channels, convolved, heads], -1)

    xBC = kiln.torch.causal_conv1d(
        xBC.mT, conv1d_weight, conv1d_bias, silu=is_silu(activation), sequence_ids=seq_idx
    ).mT
    x, B, C = torch.split(xBC, [channels, (convolved - channels) // 2, (convolved - channels) // 2], -1)
    by_head, by_group = (batch, length, heads, headdim), (batch, length, ngroups, B.shape[2] // ngroups)
    sequence_ids, offsets = packing(x, initial_states, seq_idx)
    result = kiln.torch.chunked_scan(
        x.view(by_head),
        dt,
        A,
        B.view(by_group),
        C.view(by_group),
        D,
        z.view(by_head) if rmsnorm_weight is None else None,
        dt_bias,
        dt_softplus=True,
        dt_limit=dt_limit,
        sequence_ids=sequence_ids,
        offsets=offsets,
        initial_state=converted(initial_states, sum_type(x)),
        return_final_state=return_final_states,
    )
    y = (result[0] if return_final_states else result).flatten(2)
    if rmsnorm_weight is not None:
        y = kiln.torch.norm(
            y,
            rmsnorm_weight,
            eps=rmsnorm_eps,
            rms=True,
            group=channels // ngroups,
            z=z,
            gate_first=not norm_before_gate,
        )
    if beside > 0:
        y = torch.cat([torch.nn.functional.silu(mlp_gate) * mlp_value, y], -1)
    if outproj_weight is not None:
        y = torch.nn.functional.linear(y, outproj_weight, outproj_bias)
    return (y, result[1]) if return_final_states else y
