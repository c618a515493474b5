"""Causal convolutions, one tap at a time."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _filtered(history: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    """`history` holds the steps before those of `x`, one fewer than the filter has."""
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"`activation` is None, 'silu' or 'swish', and not {activation!r}")
    steps = torch.cat([history, x], -1).to(torch.promote_types(x.dtype, torch.float32))
    y = (steps.unfold(-1, weight.shape[1], 1) * weight[:, None]).sum(-1)
    y = y if bias is None else y + bias[:, None]
    return (y if activation is None else F.silu(y)).to(x.dtype)


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    history = x.new_zeros((*x.shape[:2], weight.shape[1] - 1)) if initial_states is None else initial_states
    y = _filtered(history, x, weight, bias, activation)
    if not return_final_states:
        return y
    last = torch.cat([history, x], -1)[..., x.shape[-1] :].to(x.dtype)
    return y, last if final_states_out is None else final_states_out.copy_(last)


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    steps = x[..., None] if x.dim() == 2 else x
    length = steps.shape[-1]
    results = []
    # With `cache_seqlens`, a row's state is a ring whose oldest step is at that position.
    for row, oldest in enumerate([0] * len(x) if cache_seqlens is None else cache_seqlens.tolist()):
        in_order = conv_state[row].roll(-oldest, -1)
        results.append(_filtered(in_order[:, 1 - weight.shape[1] :], steps[row], weight, bias, activation))
        latest = torch.cat([in_order, steps[row]], -1)[:, length:]
        conv_state[row] = latest if cache_seqlens is None else latest.roll(oldest + length, -1)
    return torch.stack(results).reshape(x.shape)


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    bounds = itertools.pairwise(cu_seqlens.tolist())
    return torch.stack([F.pad(x[first:end].T, (state_len, 0))[:, end - first :] for first, end in bounds])
