"""The small parts of a decoder: embedding, RoPE, SwiGLU, the cache's update and sampling."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_axes, expect_broadcast, expect_rank
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._quantized import _gguf_format
from kiln.torch._tensors import like, rows


def _expect_integers(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"`{name}` cannot hold {tensor.dtype}")


def _embedding_forward(launch: Launch, table: Tensor, ids: Tensor) -> Results:
    y = table.new_empty((ids.shape[0], table.shape[1]))
    launch("embedding", table, ids, y)
    return {"y": y}


def _embedding_backward(launch: Launch, table: Tensor, ids: Tensor, dy: Tensor, **_: Any) -> Results:
    dtable = like(table)
    launch("embedding_backward", dy, *ids.sort(stable=True), dtable)
    return {"dtable": dtable}


_embedding = define(
    "embedding", "Tensor table, Tensor ids", "y", _embedding_forward, _embedding_backward, gradients="table"
)


@checked(may_be_integers="ids")
def embedding(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`. Its gradient has the same bits on every run."""
    expect_rank("table", table, 2)
    _expect_integers("ids", ids)
    y: Tensor = _embedding(table, ids.flatten())
    return y.view(*ids.shape, table.shape[1])


def _gguf_embedding_forward(launch: Launch, table: Tensor, ids: Tensor, FORMAT: int, dtype: torch.dtype) -> Results:
    _, length, size = _gguf_format(FORMAT)
    y = table.new_empty((ids.shape[0], table.shape[1] // size * length), dtype=dtype)
    launch("gguf_embedding", table, ids, y, FORMAT=FORMAT)
    return {"y": y}


_gguf_embedding = define(
    "gguf_embedding", "Tensor table, Tensor ids, int FORMAT, ScalarType dtype", "y", _gguf_embedding_forward
)


@checked(may_be_integers="table ids")
def gguf_embedding(table: Tensor, ids: Tensor, *, format: str | int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`table[ids]`, where each row of `table` is the bytes that lie in a GGUF file."""
    expect_rank("table", table, 2)
    _expect_integers("ids", ids)
    y: Tensor = _gguf_embedding(table, ids.flatten(), _gguf_format(format)[0], dtype)
    return y.view(*ids.shape, y.shape[1])


def _rope_forward(launch: Launch, x: Tensor, positions: Tensor, frequencies: Tensor, **options: Any) -> Results:
    y = x.new_empty(x.shape)
    launch("rope", x, positions, frequencies, y, **options)
    return {"y": y}


def _rope_backward(launch: Launch, x: None, dy: Tensor, wanted: list[str], **given: Any) -> Results:
    return {"dx": _rope_forward(launch, dy, **given, INVERSE=True)["y"]}


_rope = define(
    "rope",
    "Tensor x, Tensor positions, Tensor frequencies, bool INTERLEAVED",
    "y",
    _rope_forward,
    _rope_backward,
    gradients="x",
    unneeded=lambda values: ["x"],
)


@checked(may_be_integers="positions")
def rope(x: Tensor, positions: Tensor, frequencies: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns pair `r` of the channels of `x[..., heads, channels]` by `positions[...] * frequencies[r]`."""
    expect_rank("x", x, 3, 4)
    expect_rank("frequencies", frequencies, 1)
    if torch.is_grad_enabled() and (positions.requires_grad or frequencies.requires_grad):
        raise NotImplementedError("kiln::rope has no gradient for `positions` or `frequencies`")
    tokens = x.shape[:-2]
    if torch.broadcast_shapes(positions.shape, tokens) != tokens:  # type: ignore[no-untyped-call]
        raise ValueError(f"`positions` has shape {list(positions.shape)}, and must broadcast to {list(tokens)}")
    y: Tensor = _rope(x.flatten(0, -3), positions.expand(tokens).flatten(), frequencies, interleaved)
    return y.view(x.shape)


def _swiglu_backward(launch: Launch, gate: Tensor, up: Tensor, dy: Tensor, **_: Any) -> Results:
    made = {"dgate": like(gate), "dup": like(up)}
    launch("swiglu_backward", gate, up, dy, **made)
    return made


_swiglu = define(
    "swiglu", "Tensor gate, Tensor up", "y", result_like_input("swiglu", "gate", "y"), _swiglu_backward, "gate up"
)


@checked()
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    expect_broadcast("gate", gate, "up", up)
    dtype = torch.promote_types(gate.dtype, up.dtype)
    gate, up = torch.broadcast_tensors(gate.to(dtype), up.to(dtype))  # type: ignore[no-untyped-call]
    y: Tensor = _swiglu(rows(gate), rows(up))
    return y.reshape(gate.shape)


def _append_forward(launch: Launch, k: Tensor, **given: Any) -> Results:
    launch("append_to_cache", k, **given)
    return {}


_append = define(
    "append_to_cache",
    "Tensor k, Tensor v, Tensor(a!) K, Tensor(b!) V, Tensor pages, Tensor lengths",
    "nothing",
    _append_forward,
)


@checked(may_be_integers="pages lengths")
def append_to_cache(k: Tensor, v: Tensor, K: Tensor, V: Tensor, pages: Tensor, lengths: Tensor) -> None:
    """Stores `k` and `v` in the paged caches `K` and `V`, as the last tokens of sequences that have `lengths`."""
    _append(k.detach(), v.detach(), K, V, pages, lengths)


def _sample_forward(launch: Launch, logits: Tensor, **given: Any) -> Results:
    tokens = logits.new_empty(logits.shape[0], dtype=torch.int64)
    launch("sample", logits, tokens, **given)
    return {"tokens": tokens}


_sample = define(
    "sample", "Tensor logits, Tensor? draws, float temperature, int top_k, float top_p", "tokens", _sample_forward
)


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
    tokens: Tensor = _sample(rows(logits.detach()), draws, temperature, top_k, top_p)
    return tokens.view(logits.shape[:-1])
