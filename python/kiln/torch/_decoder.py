"""The small parts of a decoder: embedding, RoPE, SwiGLU, the cache's update and sampling."""

import torch
from torch import Tensor

from kiln.torch._autograd import Gradients
from kiln.torch._library import library, with_backward
from kiln.torch._quantized import gguf_format
from kiln.torch._tensors import broadcast, expect_rank, f32, in_one_type, rows


def _embedding_backward(table: Tensor, ids: Tensor, dy: Tensor, wanted: list[str]) -> Gradients:
    """A derived gradient would add with atomics, and so not repeat its bits."""
    ids, order = ids.sort(stable=True)
    return {"table": _embedding_table(dy=dy, ids=ids, order=order, V=table.shape[0])}


def _rope_backward(
    positions: Tensor, frequencies: Tensor, INTERLEAVED: bool, dy: Tensor, wanted: list[str]
) -> Gradients:
    """A derived gradient would keep `x`."""
    if wanted != ["x"]:
        raise NotImplementedError(_NO_ROPE_GRADIENT)
    return {"x": _turn_back(x=dy, positions=positions, frequencies=frequencies, INTERLEAVED=INTERLEAVED, INVERSE=True)}


_NO_ROPE_GRADIENT = "rope has no gradient for `positions` or `frequencies`"
_embedding, _embedding_table = library("embedding", _embedding_backward), library("embedding_backward")
_rope, _turn_back = library("rope", _rope_backward), library("rope plain")
_swiglu, _gguf_embedding, _sample = with_backward("swiglu"), library("gguf_embedding"), library("sample")
_append = library("append_to_cache", updates="K V")


def _flat_ids(ids: Tensor) -> Tensor:
    expect_rank("ids", ids)
    if ids.is_floating_point() or ids.dtype == torch.bool:
        raise TypeError(f"`ids` cannot hold {ids.dtype}")
    return ids.flatten()


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`. Its gradient has the same bits on every run."""
    y: Tensor = _embedding(table=table, ids=_flat_ids(ids))
    return y.view(*ids.shape, table.shape[1])


def gguf_embedding(table: Tensor, ids: Tensor, *, format: str | int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`table[ids]`, where each row of `table` is the bytes that lie in a GGUF file."""
    number, length = gguf_format(format, "table", table)
    y: Tensor = _gguf_embedding(table=table, ids=_flat_ids(ids), FORMAT=number, D=length, U=dtype)
    return y.view(*ids.shape, y.shape[1])


def rope(x: Tensor, positions: Tensor, frequencies: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns pair `r` of the channels of `x[..., heads, channels]` by `positions[...] * frequencies[r]`."""
    expect_rank("x", x, 3, 4)
    expect_rank("positions", positions)
    expect_rank("frequencies", frequencies)
    if torch.is_grad_enabled() and (positions.requires_grad or frequencies.requires_grad):
        raise NotImplementedError(_NO_ROPE_GRADIENT)
    tokens = x.shape[:-2]
    if positions.shape != tokens and torch.broadcast_shapes(positions.shape, tokens) != tokens:  # type: ignore[no-untyped-call]
        raise ValueError(f"`positions` has shape {list(positions.shape)}, and must broadcast to {list(tokens)}")
    positions = positions.expand(tokens).flatten()
    y: Tensor = _rope(x=x.flatten(0, -3), positions=positions, frequencies=frequencies, INTERLEAVED=interleaved)
    return y.view(x.shape)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    gate, up = broadcast("gate", gate, "up", up)
    gate, up = in_one_type(gate, up)
    y: Tensor = _swiglu(gate=rows(gate), up=rows(up))
    return y if gate.dim() == 2 else y.reshape(gate.shape)


def append_to_cache(k: Tensor, v: Tensor, K: Tensor, V: Tensor, pages: Tensor, lengths: Tensor) -> None:
    """Stores `k` and `v` in the paged caches `K` and `V`, as the last tokens of sequences that have `lengths`."""
    _append(k=k, v=v, K=K, V=V, pages=pages, lengths=lengths)


def sample(
    logits: Tensor, draws: Tensor | None = None, *, temperature: float = 1, top_k: int = 0, top_p: float = 1
) -> Tensor:
    """Picks a token along the last axis. `draws` has a number from 0 to 1 for each row, by default `torch.rand`'s."""
    expect_rank("logits", logits)
    if draws is None and temperature != 0:
        draws = torch.rand(logits.shape[:-1], dtype=torch.float32, device=logits.device)
    draws = f32(draws).flatten() if isinstance(draws, Tensor) else draws
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    tokens: Tensor = _sample(logits=rows(logits), draws=draws, I=torch.int64, **options)
    return tokens.view(logits.shape[:-1])
