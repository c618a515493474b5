"""Attention, and decoding over paged caches."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._library import library
from kiln.torch._tensors import autocast, expect_rank, f32, sum_type, widened

# Only a backward kernel takes `slope`. A packed kernel leaves the rows of no sequence alone.
_SCORES: dict[str, Any] = {"functions": "score mask", "carries": "slope", "autocasts": True}
_attention = library("attention", library("attention_backward", functions="score slope mask"), **_SCORES)
_backward = library("packed_attention_backward", functions="score slope mask", fills={"dQ": 0, "dK": 0, "dV": 0})
_packed = library("packed_attention", _backward, fills={"O": 0, "lse": -torch.inf}, **_SCORES)
_paged = library("paged_attention", **_SCORES)
_latent, _decode = library("latent_attention"), library("decode_attention", autocasts=True)


def checked_scale(scale: float | None) -> float | None:
    """The kernels take 0 for their default."""
    if scale == 0:
        raise ValueError("`scale` must be positive, or None for 1 / sqrt(size)")
    return scale


def _options(
    Q: Tensor,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
    table: Tensor | None,
    **functions: str | None,
) -> dict[str, Any]:
    """An option that is off is None, and so left out, since the kernel of a bundle may not have it."""
    for name, value in (("window", window), ("softcap", softcap)):
        if value is not None and not value > 0:
            raise ValueError(f"`{name}` must be positive, or None")
    for function in functions.values():
        if function is not None and not (isinstance(function, str) and function):
            raise TypeError('`score`, `slope` and `mask` are text in Kiln\'s language, as in "fn(b, h, i, j) = j <= i"')
    if table is not None:
        expect_rank("table", table)
        if table.requires_grad and torch.is_grad_enabled():
            raise ValueError("`table` gets no gradient, so it must not require one")
        table = table if table.is_complex() else table.to(sum_type(Q))
    numbers = {"scale": checked_scale(scale), "WINDOW": window, "SOFTCAP": softcap and float(softcap)}
    return {"Q": Q, **widened(Q, sinks=sinks), "table": table, **numbers, **functions}


def attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    score: str | None = None,
    slope: str | None = None,
    mask: str | None = None,
    table: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`softmax(scale Q K.T) V`, on `[batch, heads, tokens, size]`. Gives `O`, or `(O, lse)`.

    `score`, its derivative `slope`, and `mask` are functions in Kiln's language, which may read `table`.
    """
    expect_rank("Q", Q, 4)
    expect_rank("K", K, 4)
    (batch, heads, queries, size), groups = Q.shape, K.shape[1]
    treats_heads_alike = window is None and sinks is None and score is None and mask is None
    # A lone query sees every key. So the heads that share keys can be the rows of one product, and read them once.
    shares_keys = queries == 1 and treats_heads_alike and 0 < groups < heads and heads % groups == 0
    if shares_keys:
        Q, causal = Q.reshape(batch, groups, heads // groups, size), False
    options = _options(Q, scale, window, softcap, sinks, table, score=score, slope=slope, mask=mask)
    results = _attention(K=K, V=V, CAUSAL=causal, lse=bool(return_lse), **options)
    if shares_keys and return_lse:
        return results[0].flatten(1, 2)[:, :, None], results[1].flatten(1, 2)[:, :, None]
    return results.flatten(1, 2)[:, :, None] if shares_keys else results


def packed_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    score: str | None = None,
    slope: str | None = None,
    mask: str | None = None,
    table: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """The same on `[heads, tokens, size]`, for sequences end to end. Rows of no sequence are zeros."""
    options = _options(Q, scale, window, softcap, sinks, table, score=score, slope=slope, mask=mask)
    offsets = {"query_offsets": query_offsets, "key_offsets": key_offsets}
    return _packed(K=K, V=V, CAUSAL=causal, lse=bool(return_lse), **offsets, **options)


def paged_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    score: str | None = None,
    mask: str | None = None,
    table: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Causal `attention` of each sequence's last tokens, over a paged cache of floats `[pages, heads, tokens, size]`.

    `k_scale` and `v_scale` hold one number, or one for each head of the cache.
    """
    expect_rank("K", K, 4)
    named = _options(Q, scale, window, softcap, sinks, table, score=score, mask=mask)
    for name, one in widened(Q, k_scale=k_scale, v_scale=v_scale).items():
        named[name] = one.reshape(1).expand(K.shape[1]) if isinstance(one, Tensor) and one.numel() == 1 else one
    return _paged(K=K, V=V, pages=pages, lengths=lengths, lse=bool(return_lse), **named)


def latent_attention(
    Q: Tensor,
    Q_rope: Tensor,
    KV: Tensor,
    K_rope: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    scale: float,
    sinks: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Multi-head latent attention of each sequence's last tokens, over a paged cache `[pages, tokens, size]`.

    `scale` has no default, since a model's follows from the size of its heads before the projection into `KV`'s space.
    """
    expect_rank("KV", KV)
    queries = {"Q": autocast(Q, KV.dtype), "Q_rope": autocast(Q_rope, KV.dtype), **widened(Q, sinks=sinks)}
    cache = {"KV": KV, "K_rope": K_rope, "pages": pages, "lengths": lengths}
    return _latent(**queries, **cache, scale=checked_scale(scale), lse=bool(return_lse))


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
    cache = {"K": K, "V": V, "k_scale": f32(k_scale), "v_scale": f32(v_scale), "pages": pages, "lengths": lengths}
    result: Tensor = _decode(Q=Q, **cache, scale=checked_scale(scale))
    return result
