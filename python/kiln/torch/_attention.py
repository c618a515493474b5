"""Attention, decoding over paged caches, and a step of the delta rule."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch import _launch
from kiln.torch._checks import checked, expect_rank
from kiln.torch._library import Library, clearing, with_backward
from kiln.torch._tensors import autocast, converted, f32, sum_type

_FUNCTIONS = "score slope mask"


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
    if table is not None and table.requires_grad and torch.is_grad_enabled():
        raise ValueError("`table` gets no gradient, so it must not require one")
    tensors = {"Q": autocast(Q), "sinks": converted(sinks, sum_type(Q)), "table": converted(table, sum_type(Q))}
    return {
        **tensors,
        "scale": checked_scale(scale),
        "WINDOW": window,
        "SOFTCAP": softcap and float(softcap),
        **functions,
    }


def _launch_specialised(kernel: str, Q: Tensor, /, **named: Any) -> None:
    functions = {name: named.pop(name) for name in _FUNCTIONS.split() if name in named}
    if not kernel.endswith("_backward"):
        functions.pop("slope", None)
    _launch.launch(kernel, Q, functions=functions, **named)


def _launch_packed(kernel: str, Q: Tensor, /, **named: Any) -> None:
    """The kernel leaves the rows of no sequence alone."""
    named["O"].zero_()
    if "lse" in named:
        named["lse"].fill_(-torch.inf)
    _launch_specialised(kernel, Q, **named)


_attention = with_backward("attention", launch=_launch_specialised, extras=_FUNCTIONS)
_packed_backward = Library(
    "packed_attention_backward", launch=clearing("dQ dK dV", _launch_specialised), extras=_FUNCTIONS
)
_packed = Library("packed_attention", _packed_backward, launch=_launch_packed, extras=_FUNCTIONS)
_paged = Library("paged_attention", launch=_launch_specialised, extras=_FUNCTIONS)
_latent, _decode = Library("latent_attention"), Library("decode_attention")
_delta_step = Library("delta_step", updates="state")


@checked(may_be_integers="table")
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
    results = _attention(K=autocast(K), V=autocast(V), CAUSAL=causal, lse=bool(return_lse), **options)
    if shares_keys and return_lse:
        return results[0].flatten(1, 2)[:, :, None], results[1].flatten(1, 2)[:, :, None]
    return results.flatten(1, 2)[:, :, None] if shares_keys else results


@checked(may_be_integers="query_offsets key_offsets table")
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
    return _packed(K=autocast(K), V=autocast(V), CAUSAL=causal, lse=bool(return_lse), **offsets, **options)


@checked(may_be_integers="pages lengths table")
def paged_attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    score: str | None = None,
    mask: str | None = None,
    table: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Causal attention of each sequence's last tokens, over a paged cache of floats `[pages, heads, tokens, size]`.

    `k_scale` and `v_scale` hold one number, or one for each head of the cache.
    """
    expect_rank("K", K, 4)
    options = _options(Q, scale, window, softcap, sinks, table, score=score, mask=mask)
    for name, one in (("k_scale", k_scale), ("v_scale", v_scale)):
        one = converted(one, sum_type(Q))
        options[name] = one if one is None or one.numel() != 1 else one.reshape(1).expand(K.shape[1])
    return _paged(K=K, V=V, pages=pages, lengths=lengths, lse=bool(return_lse), **options)


@checked(may_be_integers="pages lengths")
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
    queries = {"Q": autocast(Q, KV.dtype), "Q_rope": autocast(Q_rope, KV.dtype), "sinks": converted(sinks, sum_type(Q))}
    cache = {"KV": KV, "K_rope": K_rope, "pages": pages, "lengths": lengths}
    return _latent(**queries, **cache, scale=checked_scale(scale), lse=bool(return_lse))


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
    cache = {"K": K, "V": V, "k_scale": f32(k_scale), "v_scale": f32(v_scale), "pages": pages, "lengths": lengths}
    result: Tensor = _decode(Q=autocast(Q), **cache, scale=checked_scale(scale))
    return result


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
    token = {"q": autocast(q), "k": autocast(k), "v": autocast(v)}
    gates = {"g": converted(g, sum_type(q)), "beta": converted(beta, sum_type(q))}
    options = {"state_indices": state_indices, "scale": checked_scale(scale), "NORMALIZE": normalize}
    result: Tensor = _delta_step(state=state, **token, **gates, **options)
    return result
