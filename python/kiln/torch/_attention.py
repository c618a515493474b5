"""Attention, decoding over paged caches, and a step of the delta rule."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Body, Launch, Results, define, result_like_input
from kiln.torch._tensors import autocast, converted, f32, like, sum_type


def _scale(scale: float | None) -> float:
    """The kernels take 0 for their default."""
    if scale == 0:
        raise ValueError("`scale` must be positive, or None for 1 / sqrt(size)")
    return scale or 0.0


def _rule(window: int | None, softcap: float | None, *functions: str | None) -> tuple[Any, ...]:
    """The kernels take 0 for no window and for no cap."""
    for name, value in (("window", window), ("softcap", softcap)):
        if value is not None and not value > 0:
            raise ValueError(f"`{name}` must be positive, or None")
    if not all(function is None or (isinstance(function, str) and function) for function in functions):
        raise TypeError('`score`, `slope` and `mask` are text in Kiln\'s language, as in "fn(b, h, i, j) = j <= i"')
    return window or 0, float(softcap or 0), *functions


def _constant(table: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if table is not None and table.requires_grad and torch.is_grad_enabled():
        raise ValueError("`table` gets no gradient, so it must not require one")
    return converted(table, dtype)


def _in_use(given: dict[str, Any]) -> dict[str, Any]:
    """As `launch` takes them. An option that is off is left out, since the kernel of a bundle may not have it."""
    named = {name: value for name, value in given.items() if isinstance(value, Tensor) or value}
    functions = {name: named.pop(name) for name in ("score", "slope", "mask") if name in named}
    return named | {"functions": functions}


def _forward(kernel: str) -> Body:
    """A packed kernel leaves the rows of no sequence alone."""

    def forward(launch: Launch, Q: Tensor, with_lse: bool, **given: Any) -> Results:
        given.pop("slope", None)
        shape = Q.shape[:-1] + given.get("V", Q).shape[-1:]
        out = like(Q) if shape == Q.shape else Q.new_empty(shape)
        lse = Q.new_empty(Q.shape[:-1], dtype=sum_type(Q)) if with_lse else None
        if "query_offsets" in given:
            out, lse = out.zero_(), None if lse is None else lse.fill_(-torch.inf)
        launch(kernel, Q, O=out, lse=lse, **_in_use(given))
        return {"O": out, "lse": lse}

    return forward


def _backward(kernel: str) -> Body:
    def backward(launch: Launch, with_lse: bool, wanted: list[str], **given: Any) -> Results:
        new = torch.zeros_like if "query_offsets" in given else torch.empty_like
        made: dict[str, Tensor | None] = {f"d{name}": new(given[name]) for name in "QKV"}
        made["dsinks"] = like(given["sinks"]) if "sinks" in wanted else None
        launch(kernel, given.pop("Q"), **_in_use(given), **made)
        return made

    return backward


_OPTIONS = "Tensor? sinks, Tensor? table, float scale, bool with_lse, int WINDOW, float SOFTCAP, str? score, str? mask"
_attention, _packed = (
    define(
        name,
        f"Tensor Q, Tensor K, Tensor V, {offsets}{_OPTIONS}, str? slope, bool CAUSAL",
        "O lse",
        _forward(name),
        _backward(f"{name}_backward"),
        gradients="Q K V sinks",
        saved="O lse",
    )
    for name, offsets in (("attention", ""), ("packed_attention", "Tensor query_offsets, Tensor key_offsets, "))
)


def _options(
    Q: Tensor, sinks: Tensor | None, table: Tensor | None, scale: float | None, with_lse: bool
) -> tuple[Any, ...]:
    return converted(sinks, sum_type(Q)), _constant(table, sum_type(Q)), _scale(scale), with_lse


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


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
    options = _options(Q, sinks, table, scale, return_lse or _needs_gradient(Q, K, V, sinks))
    rule = _rule(window, softcap, score, mask, slope)
    expect_rank("Q", Q, 4)
    expect_rank("K", K, 4)
    (batch, heads, queries, size), groups = Q.shape, K.shape[1]
    treats_heads_alike = window is None and sinks is None and score is None and mask is None
    if queries == 1 and treats_heads_alike and 0 < groups < heads and heads % groups == 0:
        # A lone query sees every key. So the heads that share keys can be the rows of one product, and read them once.
        rows = Q.reshape(batch, groups, heads // groups, size)
        out, lse = _attention(autocast(rows), autocast(K), autocast(V), *options, *rule, False)
        out = out.flatten(1, 2)[:, :, None]
        return (out, lse.flatten(1, 2)[:, :, None]) if return_lse else out
    out, lse = _attention(autocast(Q), autocast(K), autocast(V), *options, *rule, causal)
    return (out, lse) if return_lse else out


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
    tensors = autocast(Q), autocast(K), autocast(V), query_offsets, key_offsets
    options = _options(Q, sinks, table, scale, return_lse or _needs_gradient(Q, K, V, sinks))
    out, lse = _packed(*tensors, *options, *_rule(window, softcap, score, mask, slope), causal)
    return (out, lse) if return_lse else out


_paged = define(
    "paged_attention",
    f"Tensor Q, Tensor K, Tensor V, Tensor pages, Tensor lengths, Tensor? k_scale, Tensor? v_scale, {_OPTIONS}",
    "O lse",
    _forward("paged_attention"),
)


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
    scales = [converted(one, sum_type(Q)) for one in (k_scale, v_scale)]
    scales = [one if one is None or one.numel() != 1 else one.reshape(1).expand(K.shape[1]) for one in scales]
    options = _options(Q, sinks, table, scale, return_lse)
    out, lse = _paged(autocast(Q), K, V, pages, lengths, *scales, *options, *_rule(window, softcap, score, mask))
    return (out, lse) if return_lse else out


_latent = define(
    "latent_attention",
    "Tensor Q, Tensor Q_rope, Tensor KV, Tensor K_rope, Tensor pages, Tensor lengths, Tensor? sinks, float scale, "
    "bool with_lse",
    "O lse",
    _forward("latent_attention"),
)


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
    tensors = autocast(Q, KV.dtype), autocast(Q_rope, KV.dtype), KV, K_rope, pages, lengths
    out, lse = _latent(*tensors, converted(sinks, sum_type(Q)), _scale(scale), return_lse)
    return (out, lse) if return_lse else out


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
