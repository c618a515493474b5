"""`mamba_ssm.ops.triton.selective_state_update`: the decoding step of Mamba-1 and Mamba-2."""

import math

import torch
from torch import Tensor

import kiln.torch
from kiln.dropins._references import scans as references
from kiln.torch._tensors import MaybeTensor, converted

selective_state_update_ref = references.selective_state_update_ref


def _is_repeated(tensor: Tensor | None, axis: int) -> bool:
    return tensor is None or tensor.stride(axis) == 0 or tensor.shape[axis] == 1


def _without_heads(tensor: MaybeTensor, axis: int) -> MaybeTensor:
    return None if tensor is None else tensor.flatten(axis, axis + 1)


def selective_state_update(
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
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    if state.dim() == 3:
        dtype = torch.promote_types(x.dtype, dt.dtype)
        tensors = x.to(dtype), dt.to(dtype), A, B, C, D, converted(z, dtype), dt_bias
        y = kiln.torch.selective_scan_update(state, *tensors, dt_softplus, state_indices=state_batch_indices)
        return y.to(x.dtype)

    # Mamba-2 repeats one value for each head.
    if _is_repeated(A, 1) and _is_repeated(A, 2) and _is_repeated(dt, 2) and _is_repeated(dt_bias, 1):
        B, C = (tensor.reshape(x.shape[0], -1, state.shape[3]).to(x.dtype) for tensor in (B, C))
        tensors = x, dt[..., 0], A[:, 0, 0], B, C, D, converted(z, x.dtype), None if dt_bias is None else dt_bias[:, 0]
        return kiln.torch.chunked_scan_update(
            state, *tensors, dt_softplus=dt_softplus, dt_limit=(-math.inf, math.inf), state_indices=state_batch_indices
        )

    is_view = state.stride(1) == state.stride(2) * state.shape[2]
    flat = state.flatten(1, 2) if is_view else state.clone(memory_format=torch.contiguous_format).flatten(1, 2)
    D, z, dt_bias = _without_heads(D, 0), _without_heads(z, 1), _without_heads(dt_bias, 0)
    y = selective_state_update(
        flat, x.flatten(1), dt.flatten(1), A.flatten(0, 1), B, C, D, z, dt_bias, dt_softplus, state_batch_indices
    )
    if not is_view:
        state.copy_(flat.view(state.shape))
    return y.reshape(x.shape)
