"""Convolutions with one filter for each channel. Data are `[batch, channels, length]`, with any strides."""

from typing import Any

from torch import Tensor

from kiln.torch._library import library, with_backward
from kiln.torch._packed import packed
from kiln.torch._tensors import autocast, expect_rank, f32, in_one_type

_causal, _packed = with_backward("causal_conv1d", autocasts=True), packed("causal_conv1d", 2, "x y")
_causal_update = library("causal_conv1d_update", updates="state")
_depthwise, _fft = with_backward("depthwise_conv1d", autocasts=True), with_backward("fft_conv", autocasts=True)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    silu: bool = False,
    sequence_ids: Tensor | None = None,
    offsets: Tensor | None = None,
    initial_state: Tensor | None = None,
    return_final_state: bool = False,
) -> Any:
    """Gives `y`, or `(y, final_state)`. With `offsets`, each packed sequence has its own two states."""
    weight, bias = in_one_type(weight, bias)
    named = {"x": x, "weight": weight, "bias": bias, "SILU": silu, "sequence_ids": sequence_ids}
    states = {"initial_state": autocast(initial_state), "final_state": bool(return_final_state)}
    results = _causal(**named, **states) if offsets is None else _packed(**named, **states, offsets=offsets)
    # The final state has the channels last, as the original's has.
    return (results[0], results[1].mT.contiguous().mT) if return_final_state else results


def causal_conv1d_update(
    state: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    silu: bool = False,
    positions: Tensor | None = None,
    state_indices: Tensor | None = None,
) -> Tensor:
    """Takes the steps of `x`, or one if it is `[batch, channels]`, and updates `state` in place."""
    expect_rank("x", x, 2, 3)
    expect_rank("state", state)
    steps = autocast(x[..., None] if x.dim() == 2 else x, state.dtype)
    weight, bias = in_one_type(weight, bias)
    places = {"positions": positions, "state_indices": state_indices}
    y: Tensor = _causal_update(x=steps, weight=weight, bias=bias, state=state, **places, SILU=silu)
    return y[..., 0] if x.dim() == 2 else y


def depthwise_conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Centred filters of odd width, with zeros past both ends."""
    weight, bias = in_one_type(weight, bias)
    y: Tensor = _depthwise(x=x, weight=weight, bias=bias)
    return y


def fft_conv(
    u: Tensor, k: Tensor, pregate: Tensor | None = None, postgate: Tensor | None = None, *, period: int | None = None
) -> Tensor:
    """A causal convolution with long filters or, with `period`, a circular one over that power of two."""
    expect_rank("u", u, 3)
    expect_rank("k", k, 2)
    size = 16 if period is None else period
    while period is None and size < max(u.shape[-1], 1) + max(k.shape[-1], 1) - 1:
        size *= 2
    y: Tensor = _fft(u=u, k=f32(k), pregate=pregate, postgate=postgate, N=size, CIRCULAR=period is not None)
    return y
