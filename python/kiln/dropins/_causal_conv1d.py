"""The package `causal_conv1d` and its modules."""

from typing import Any

import torch
from torch import Tensor

import kiln.torch
from kiln.dropins import _causal_conv1d_cuda as extension
from kiln.dropins._finder import VERSIONS
from kiln.dropins._packing import packing
from kiln.dropins._references import convolutions as references

__version__ = VERSIONS["causal_conv1d"]


def is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"`activation` is None, 'silu' or 'swish', and not {activation!r}")
    return activation is not None


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    sequence_ids, offsets = packing(x, initial_states, seq_idx)
    result = kiln.torch.causal_conv1d(
        x,
        weight,
        bias,
        silu=is_silu(activation),
        sequence_ids=sequence_ids,
        offsets=offsets,
        initial_state=initial_states,
        return_final_state=return_final_states,
    )
    if return_final_states and final_states_out is not None:
        return result[0], final_states_out.copy_(result[1])
    return result


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    return kiln.torch.causal_conv1d_update(
        conv_state, x, weight, bias, silu=is_silu(activation), positions=cache_seqlens, state_indices=conv_state_indices
    )


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """The last `state_len` rows of each sequence in `x`, as [sequence, channel, step], after zeros if it is short."""
    steps = cu_seqlens[1:, None] + torch.arange(-state_len, 0, device=x.device)
    is_own = steps >= cu_seqlens[:-1, None]
    return torch.where(is_own[..., None], x.detach()[steps.clamp(min=0)], 0).mT


causal_conv1d_ref = references.causal_conv1d_ref
causal_conv1d_update_ref = references.causal_conv1d_update_ref
causal_conv1d_varlen_states_ref = references.causal_conv1d_varlen_states_ref

# What `cpp_functions` holds is the extension as it was before its callers allocated the results.
causal_conv1d_fwd_function = extension.causal_conv1d_fwd
causal_conv1d_bwd_function = extension.causal_conv1d_bwd
causal_conv1d_update_function = extension.causal_conv1d_update
