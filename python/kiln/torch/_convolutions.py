"""Convolutions with one filter for each channel. Data are `[batch, channels, length]`, with any strides."""

from typing import Any

from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._library import Library, with_backward
from kiln.torch._packed import Packed, expect_packed
from kiln.torch._plans import Plan, Values
from kiln.torch._tensors import autocast, f32, in_one_type


class _Causal(Packed):
    """Its final state has the channels last, as the original's has."""

    def allocate(self, values: Values) -> tuple[Plan, dict[str, Tensor]]:
        plan, outputs = super().allocate(values)
        if "final_state" in outputs:
            outputs["final_state"] = outputs["final_state"].new_empty(outputs["final_state"].mT.shape).mT
        return plan, outputs


_causal = _Causal("causal_conv1d", 2, "", "y", Packed("causal_conv1d_backward", 2, "dy", "dx"))
_causal_update = Library("causal_conv1d_update", updates="state")
_depthwise, _fft = with_backward("depthwise_conv1d"), with_backward("fft_conv")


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
    weight, bias = in_one_type(weight, bias)
    sequences = {"sequence_ids": sequence_ids, "offsets": offsets, "initial_state": autocast(initial_state)}
    return _causal(
        x=autocast(x), weight=weight, bias=bias, **sequences, SILU=silu, final_state=bool(return_final_state)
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
    weight, bias = in_one_type(weight, bias)
    places = {"positions": positions, "state_indices": state_indices}
    y: Tensor = _causal_update(x=steps, weight=weight, bias=bias, state=state, **places, SILU=silu)
    return y[..., 0] if x.dim() == 2 else y


@checked()
def depthwise_conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Centred filters of odd width, with zeros past both ends."""
    weight, bias = in_one_type(weight, bias)
    y: Tensor = _depthwise(x=autocast(x), weight=weight, bias=bias)
    return y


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
    gates = {"pregate": autocast(pregate), "postgate": autocast(postgate)}
    y: Tensor = _fft(u=autocast(u), k=f32(k), **gates, N=size, CIRCULAR=period is not None)
    return y
