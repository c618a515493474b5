"""The small parts of a decoder: embedding, RoPE, SwiGLU, the cache's update and sampling."""

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes, expect_broadcast, expect_rank
from kiln.torch._library import Gradients, Library, with_backward, with_twin
from kiln.torch._quantized import gguf_format
from kiln.torch._tensors import rows


def _embedding_backward(table: Tensor, ids: Tensor, dy: Tensor, wanted: list[str]) -> Gradients:
    ids, order = ids.sort(stable=True)
    return {"table": _embedding_table(dy=dy, ids=ids, order=order, V=table.shape[0])}


def _rope_backward(
    positions: Tensor, frequencies: Tensor, INTERLEAVED: bool, dy: Tensor, wanted: list[str]
) -> Gradients:
    if wanted != ["x"]:
        raise NotImplementedError(_NO_ROPE_GRADIENT)
    return {"x": _plain_rope(x=dy, positions=positions, frequencies=frequencies, INTERLEAVED=INTERLEAVED, INVERSE=True)}


_NO_ROPE_GRADIENT = "rope has no gradient for `positions` or `frequencies`"
_embedding, _embedding_table = Library("embedding", _embedding_backward), Library("embedding_backward")
_rope, _plain_rope = with_twin("rope", _rope_backward)
_swiglu, _gguf_embedding, _sample = with_backward("swiglu"), Library("gguf_embedding"), Library("sample")
_append = Library("append_to_cache", updates="K V")


def _expect_integers(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"`{name}` cannot hold {tensor.dtype}")


@checked(may_be_integers="ids")
def embedding(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`. Its gradient has the same bits on every run."""
    expect_rank("table", table, 2)
    _expect_integers("ids", ids)
    y: Tensor = _embedding(table=table, ids=ids.flatten())
    return y.view(*ids.shape, table.shape[1])


@checked(may_be_integers="table ids")
def gguf_embedding(table: Tensor, ids: Tensor, *, format: str | int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`table[ids]`, where each row of `table` is the bytes that lie in a GGUF file."""
    expect_rank("table", table, 2)
    _expect_integers("ids", ids)
    number, length = gguf_format(format, table)
    y: Tensor = _gguf_embedding(table=table, ids=ids.flatten(), FORMAT=number, D=length, U=dtype)
    return y.view(*ids.shape, y.shape[1])


@checked(may_be_integers="positions")
def rope(x: Tensor, positions: Tensor, frequencies: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns pair `r` of the channels of `x[..., heads, channels]` by `positions[...] * frequencies[r]`."""
    expect_rank("x", x, 3, 4)
    expect_rank("frequencies", frequencies, 1)
    if torch.is_grad_enabled() and (positions.requires_grad or frequencies.requires_grad):
        raise NotImplementedError(_NO_ROPE_GRADIENT)
    tokens = x.shape[:-2]
    if positions.shape != tokens and torch.broadcast_shapes(positions.shape, tokens) != tokens:  # type: ignore[no-untyped-call]
        raise ValueError(f"`positions` has shape {list(positions.shape)}, and must broadcast to {list(tokens)}")
    positions = positions.expand(tokens).flatten()
    y: Tensor = _rope(x=x.flatten(0, -3), positions=positions, frequencies=frequencies, INTERLEAVED=interleaved)
    return y.view(x.shape)


@checked()
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    if gate.shape != up.shape or gate.dtype != up.dtype:
        expect_broadcast("gate", gate, "up", up)
        dtype = torch.promote_types(gate.dtype, up.dtype)
        gate, up = torch.broadcast_tensors(gate.to(dtype), up.to(dtype))  # type: ignore[no-untyped-call]
    y: Tensor = _swiglu(gate=rows(gate), up=rows(up))
    return y if gate.dim() == 2 else y.reshape(gate.shape)


@checked(may_be_integers="pages lengths")
def append_to_cache(k: Tensor, v: Tensor, K: Tensor, V: Tensor, pages: Tensor, lengths: Tensor) -> None:
    """Stores `k` and `v` in the paged caches `K` and `V`, as the last tokens of sequences that have `lengths`."""
    _append(k=k.detach(), v=v.detach(), K=K, V=V, pages=pages, lengths=lengths)


@checked()
def sample(
    logits: Tensor, draws: Tensor | None = None, *, temperature: float = 1, top_k: int = 0, top_p: float = 1
) -> Tensor:
    """Picks a token along the last axis. `draws` has a number from 0 to 1 for each row, by default `torch.rand`'s."""
    expect_axes("logits", logits)
    if draws is None and temperature != 0:
        draws = torch.rand(logits.shape[:-1], dtype=torch.float32, device=logits.device)
    if draws is not None:
        draws = draws.detach().float().flatten()
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    tokens: Tensor = _sample(logits=rows(logits.detach()), draws=draws, I=torch.int64, **options)
    return tokens.view(logits.shape[:-1])
