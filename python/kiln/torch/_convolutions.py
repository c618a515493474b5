"""Convolutions with one filter for each channel. Data are `[batch, channels, length]`, with any strides."""

from typing import Any

from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._packed import count_sequences, expect_packed, for_each_sequence
from kiln.torch._tensors import autocast, f32, in_one_type, like, sum_type, widened


def _causal_forward(
    launch: Launch, x: Tensor, offsets: Tensor | None, keeps_final_state: bool, **given: Any
) -> Results:
    made = {"y": like(x, widened(x.dtype))}
    if keeps_final_state:
        typed = x if given["initial_state"] is None else given["initial_state"]
        made["final_state"] = typed.new_empty(
            (count_sequences(x, offsets), given["weight"].shape[1] - 1, x.shape[1])
        ).mT
    for_each_sequence(launch, offsets, 2, "", "y")("causal_conv1d", x, **given, **made)
    return made


def filter_gradients(x: Tensor, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor | None]:
    dtype = sum_type(x, weight)
    return {"dx": like(x, widened(x.dtype)), "dweight": like(weight, dtype), "dbias": like(bias, dtype)}


def _causal_backward(
    launch: Launch, x: Tensor, offsets: Tensor | None, keeps_final_state: bool, wanted: list[str], **given: Any
) -> Results:
    made = filter_gradients(x, given["weight"], given["bias"]) | {"dinitial_state": like(given["initial_state"])}
    for_each_sequence(launch, offsets, 2, "dy", "dx")("causal_conv1d_backward", x, **given, **made)
    return made


_causal = define(
    "causal_conv1d",
    "Tensor x, Tensor weight, Tensor? bias, Tensor? sequence_ids, Tensor? offsets, Tensor? initial_state, "
    "bool SILU, bool keeps_final_state",
    "y final_state",
    _causal_forward,
    _causal_backward,
    gradients="x weight bias initial_state",
)


@checked(may_be_integers="sequence_ids offsets")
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
    expect_rank("x", x, 3)
    expect_rank("weight", weight, 2)
    expect_packed(x, offsets, sequence_ids, initial_state)
    tensors = autocast(x), *in_one_type(weight, bias), sequence_ids, offsets, autocast(initial_state)
    y, state = _causal(*tensors, silu, return_final_state)
    return (y, state) if return_final_state else y


_causal_update = define(
    "causal_conv1d_update",
    "Tensor(a!) state, Tensor x, Tensor weight, Tensor? bias, Tensor? positions, Tensor? state_indices, bool SILU",
    "y",
    result_like_input("causal_conv1d_update", "x", "y", widens=True),
)


@checked(may_be_integers="positions state_indices")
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
    steps = autocast(x[..., None] if x.dim() == 2 else x, state.dtype)
    y: Tensor = _causal_update(state, steps, *in_one_type(weight, bias), positions, state_indices, silu)
    return y[..., 0] if x.dim() == 2 else y


def _depthwise_backward(
    launch: Launch, x: Tensor, weight: Tensor, bias: Tensor | None, dy: Tensor, **_: Any
) -> Results:
    made = filter_gradients(x, weight, bias)
    launch("depthwise_conv1d_backward", x, weight, dy, **made)
    return made


_depthwise = define(
    "depthwise_conv1d",
    "Tensor x, Tensor weight, Tensor? bias",
    "y",
    result_like_input("depthwise_conv1d", "x", "y", widens=True),
    _depthwise_backward,
    gradients="x weight bias",
)


@checked()
def depthwise_conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Centred filters of odd width, with zeros past both ends."""
    y: Tensor = _depthwise(autocast(x), *in_one_type(weight, bias))
    return y


def _fft_backward(launch: Launch, wanted: list[str], **given: Any) -> Results:
    made = {f"d{name}": like(given[name]) for name in ("u", "k", "pregate", "postgate")}
    launch("fft_conv_backward", given.pop("u"), **given, **made)
    return made


_fft = define(
    "fft_conv",
    "Tensor u, Tensor k, Tensor? pregate, Tensor? postgate, int N, bool CIRCULAR",
    "y",
    result_like_input("fft_conv", "u", "y"),
    _fft_backward,
    gradients="u k pregate postgate",
)


@checked()
def fft_conv(
    u: Tensor, k: Tensor, pregate: Tensor | None = None, postgate: Tensor | None = None, *, period: int | None = None
) -> Tensor:
    """A causal convolution with long filters or, with `period`, a circular one over that power of two."""
    expect_rank("u", u, 3)
    expect_rank("k", k, 2)
    size = 16 if period is None else period
    while period is None and size < max(u.shape[-1], 1) + max(k.shape[-1], 1) - 1:
        size *= 2
    y: Tensor = _fft(autocast(u), f32(k), autocast(pregate), autocast(postgate), size, period is not None)
    return y
