"""Mamba's `seq_idx`, where each of the sequences that it numbers has an initial state."""

import torch
from torch import Tensor

import kiln


@torch.library.custom_op("kiln::offsets_of", mutates_args=())
def _offsets_of(seq_idx: Tensor, count: int) -> Tensor:
    """Where each of `count` sequences starts, and where the last ends. Negative ids are padding, after them all."""
    ids = seq_idx.flatten().long()
    in_order = torch.where(ids < 0, count, ids)
    if (ids >= count).any() | (in_order.diff() < 0).any():
        raise kiln.Error(f"with {count} initial states, `seq_idx` must not fall, and must stay below {count}")
    return torch.searchsorted(in_order, torch.arange(count + 1, device=ids.device))


@_offsets_of.register_fake
def _(seq_idx: Tensor, count: int) -> Tensor:
    return seq_idx.new_empty(count + 1, dtype=torch.int64)


def packing(
    x: Tensor, initial_states: Tensor | None, seq_idx: Tensor | None, cu_seqlens: Tensor | None = None
) -> tuple[Tensor | None, Tensor | None]:
    """The operators' `sequence_ids` and `offsets`. It takes offsets to give a row several initial states."""
    if initial_states is None or x.shape[0] != 1 or initial_states.shape[0] == 1:
        return seq_idx, None
    if cu_seqlens is None and seq_idx is not None:
        return None, _offsets_of(seq_idx, initial_states.shape[0])
    return None, cu_seqlens
