"""Attention and the delta rule, for inference: none has a gradient."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._tensors import autocast, converted, f32, like, sum_type


def _scale(scale: float | None) -> float:
    """The kernels take 0 for their default."""
    if scale == 0:
        raise ValueError("`scale` must be positive, or None for 1 / sqrt(size)")
    return scale or 0.0


_attention = define(
    "attention", "Tensor Q, Tensor K, Tensor V, float scale, bool CAUSAL", "O", result_like_input("attention", "Q", "O")
)


@checked()
def attention(Q: Tensor, K: Tensor, V: Tensor, *, causal: bool = False, scale: float | None = None) -> Tensor:
    """`softmax(scale Q K.T) V`, on `[batch, heads, tokens, size]`."""
    result: Tensor = _attention(autocast(Q), autocast(K), autocast(V), _scale(scale), causal)
    return result


def _packed_forward(launch: Launch, Q: Tensor, **given: Any) -> Results:
    made = {"O": torch.zeros_like(Q)}
    launch("packed_attention", Q, **given, **made)
    return made


_packed = define(
    "packed_attention",
    "Tensor Q, Tensor K, Tensor V, Tensor query_offsets, Tensor key_offsets, float scale, bool CAUSAL",
    "O",
    _packed_forward,
)


@checked(may_be_integers="query_offsets key_offsets")
def packed_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """The same on `[heads, tokens, size]`, for sequences end to end. Rows of no sequence are zeros."""
    tensors = autocast(Q), autocast(K), autocast(V), query_offsets, key_offsets
    result: Tensor = _packed(*tensors, _scale(scale), causal)
    return result


_decode = define(
    "decode_attention",
    "Tensor Q, Tensor K, Tensor V, Tensor k_scale, Tensor v_scale, Tensor pages, Tensor lengths, float scale",
    "O",
    result_like_input("decode_attention", "Q", "O"),
)


@checked(may_be_integers="K V pages lengths")
def decode_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
) -> Tensor:
    """Causal attention of each sequence's last tokens, over a paged 8-bit cache."""
    result: Tensor = _decode(autocast(Q), K, V, f32(k_scale), f32(v_scale), pages, lengths, _scale(scale))
    return result


def _delta_forward(launch: Launch, q: Tensor, v: Tensor, **given: Any) -> Results:
    o = like(v)
    launch("delta_step", q, v=v, o=o, **given)
    return {"o": o}


_delta_step = define(
    "delta_step",
    "Tensor(a!) state, Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? state_indices, float scale, "
    "bool NORMALIZE",
    "o",
    _delta_forward,
)


@checked(may_be_integers="state_indices")
def delta_step(
    state: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    normalize: bool = False,
    scale: float | None = None,
    state_indices: Tensor | None = None,
) -> Tensor:
    """One token of the gated delta rule, on `state` in place."""
    tensors = (
        autocast(q),
        autocast(k),
        autocast(v),
        converted(g, sum_type(q)),
        converted(beta, sum_type(q)),
        state_indices,
    )
    result: Tensor = _delta_step(state, *tensors, _scale(scale), normalize)
    return result
