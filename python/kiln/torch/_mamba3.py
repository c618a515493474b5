"""Mamba-3: its rotary embedding, its scan and its step."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Launch, Results, define
from kiln.torch._packed import count_sequences, expect_packed
from kiln.torch._tensors import autocast, converted, like, sum_type

_ROTARY_GRADIENTS = "B C angles dt B_bias C_bias initial_angle"
_SCAN_GRADIENTS = "x log_decay dt trap B C D z x_up z_up y_down initial_state"
_MODEL = (
    "Tensor x, Tensor log_decay, Tensor dt, Tensor trap, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? x_up, "
    "Tensor? z_up, Tensor? y_down"
)


def _rotary_forward(launch: Launch, B: Tensor, **given: Any) -> Results:
    batch, length, ranks, _, states = B.shape
    heads, angles = given["angles"].shape[2:]
    made = {name: B.new_empty((batch, length, ranks, heads, states)) for name in ("turned_B", "turned_C")}
    made["final_angle"] = given["dt"].new_empty((count_sequences(B, given["offsets"]), heads, angles))
    launch("mamba3_rotary", B, **given, **made)
    return made


def _rotary_backward(launch: Launch, wanted: list[str], **given: Any) -> Results:
    made = {f"d{name}": like(given[name]) for name in _ROTARY_GRADIENTS.split()}
    if given["dturned_C"] is None:
        given["dturned_C"] = torch.zeros_like(given["dturned_B"])
    launch("mamba3_rotary_backward", given.pop("B"), **given, **made)
    return made


_rotary = define(
    "mamba3_rotary",
    "Tensor B, Tensor C, Tensor angles, Tensor dt, Tensor? B_bias, Tensor? C_bias, bool INTERLEAVED, Tensor? offsets, "
    "Tensor? initial_angle",
    "turned_B turned_C final_angle",
    _rotary_forward,
    _rotary_backward,
    gradients=_ROTARY_GRADIENTS,
)


@checked(may_be_integers="offsets")
def mamba3_rotary(
    B: Tensor,
    C: Tensor,
    angles: Tensor,
    dt: Tensor,
    B_bias: Tensor | None = None,
    C_bias: Tensor | None = None,
    *,
    interleaved: bool = True,
    offsets: Tensor | None = None,
    initial_angle: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each head's `B` and `C`, turned by the angle so far, and the final angle."""
    expect_rank("B", B, 5)
    expect_rank("angles", angles, 4)
    expect_packed(B, offsets, None, None)
    steps, *biases, initial = (converted(tensor, sum_type(B)) for tensor in (dt, B_bias, C_bias, initial_angle))
    results: tuple[Tensor, Tensor, Tensor] = _rotary(
        autocast(B), autocast(C), angles, steps, *biases, interleaved, offsets, initial
    )
    return results


def _model(
    x: Tensor,
    rates: tuple[Tensor, ...],
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    *weights: Tensor | None,
) -> tuple[Tensor | None, ...]:
    *wide_rates, skips, x_up, z_up, y_down = (converted(tensor, sum_type(x)) for tensor in (*rates, D, *weights))
    z_up = None if z is None else z_up
    return autocast(x), *wide_rates, autocast(B), autocast(C), skips, autocast(z), x_up, z_up, y_down


def _new_y(x: Tensor, B: Tensor, y_down: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-2], B.shape[-3] if y_down is None else 1, *x.shape[-2:]))


def _scan_forward(launch: Launch, x: Tensor, keeps_final_state: bool, **given: Any) -> Results:
    made = {"y": _new_y(x, given["B"], given["y_down"])}
    if keeps_final_state:
        shape = (count_sequences(x, given["offsets"]), *x.shape[2:], given["B"].shape[-1])
        made["final_state"] = given["dt"].new_empty(shape)
    launch("mamba3_scan", x, **given, **made)
    return made


def _scan_backward(launch: Launch, keeps_final_state: bool, wanted: list[str], **given: Any) -> Results:
    made = {f"d{name}": like(given[name]) for name in _SCAN_GRADIENTS.split()}
    launch("mamba3_scan_backward", given.pop("x"), **given, **made)
    return made


_scan = define(
    "mamba3_scan",
    f"{_MODEL}, Tensor? offsets, Tensor? initial_state, bool keeps_final_state",
    "y final_state",
    _scan_forward,
    _scan_backward,
    gradients=_SCAN_GRADIENTS,
)


def _at_end(tensor: Tensor, offsets: Tensor | None, if_empty: Tensor | None, is_last: bool) -> Tensor:
    """The first or the last step of each sequence. One that has none gives `if_empty`, or zeros."""
    if tensor.shape[1] == 0:
        found = tensor.new_zeros((count_sequences(tensor, offsets), *tensor.shape[2:]))
        return found if if_empty is None else if_empty.to(tensor.dtype, copy=True)
    if offsets is None:
        return tensor[:, -1 if is_last else 0].clone()
    steps = (offsets[1:] - 1 if is_last else offsets[:-1]).clamp(0, tensor.shape[1] - 1)
    has_steps = (offsets[1:] > offsets[:-1]).view(-1, *[1] * (tensor.dim() - 2))
    return torch.where(has_steps, tensor[0, steps.long()], 0 if if_empty is None else if_empty.to(tensor.dtype))


def _with_last_input(state: Tensor, last_B: Tensor, last_x: Tensor, weight: Tensor, x_up: Tensor | None) -> Tensor:
    """Adds what the first step of each sequence takes from the step before it."""
    inputs = (weight[..., None] * last_x)[:, None]
    if x_up is not None:
        inputs = inputs * x_up.transpose(0, 1)
    return state + (inputs[..., None] * last_B[..., None, :]).sum(1)


def _expect_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have {list(shape)}")


@checked(may_be_integers="offsets")
def mamba3(
    x: Tensor,
    log_decay: Tensor,
    dt: Tensor,
    trap: Tensor,
    B: Tensor,
    C: Tensor,
    angles: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    *,
    B_bias: Tensor | None = None,
    C_bias: Tensor | None = None,
    x_up: Tensor | None = None,
    z_up: Tensor | None = None,
    y_down: Tensor | None = None,
    interleaved: bool = True,
    offsets: Tensor | None = None,
    initial_states: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
    return_final_states: bool = False,
) -> Any:
    """Gives `y`, or `(y, final_states)`. Each sequence has the states `(angle, state, last_B, last_x)`."""
    expect_rank("x", x, 4)
    angle, state, last_B, last_x = initial_states or (None, None, None, None)
    B, C, final_angle = mamba3_rotary(
        B, C, angles, dt, B_bias, C_bias, interleaved=interleaved, offsets=offsets, initial_angle=angle
    )
    if initial_states is not None:
        if angle is None or state is None or last_B is None or last_x is None:
            raise ValueError("`initial_states` must hold all four states")
        count, (heads, channels), ranks = count_sequences(x, offsets), x.shape[2:], B.shape[2]
        _expect_shape("state", state, count, heads, channels, B.shape[-1])
        _expect_shape("last_B", last_B, count, *B.shape[2:])
        _expect_shape("last_x", last_x, count, heads, channels)
        _expect_shape("trap", trap, *x.shape[:3])
        _expect_shape("x_up", x_up, heads, ranks, channels)
        first_trap, first_dt = (_at_end(rate, offsets, None, is_last=False).to(sum_type(x)) for rate in (trap, dt))
        state = _with_last_input(state, last_B, last_x, (1 - first_trap) * first_dt, x_up).to(sum_type(x))
    model = _model(x, (log_decay, dt, trap), B, C, D, z, x_up, z_up, y_down)
    y, final_state = _scan(*model, offsets, state, return_final_states)
    if not return_final_states:
        return y
    last = _at_end(B, offsets, last_B, is_last=True), _at_end(x, offsets, last_x, is_last=True)
    return y, (final_angle, final_state, *last)


def _update_forward(launch: Launch, x: Tensor, **given: Any) -> Results:
    made = {"y": _new_y(x, given["B"], given["y_down"])}
    launch("mamba3_update", x, **given, **made)
    return made


_update = define("mamba3_update", f"Tensor(a!) state, Tensor last_B, Tensor last_x, {_MODEL}", "y", _update_forward)


@checked()
def mamba3_update(
    state: Tensor,
    last_B: Tensor,
    last_x: Tensor,
    x: Tensor,
    log_decay: Tensor,
    dt: Tensor,
    trap: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    *,
    x_up: Tensor | None = None,
    z_up: Tensor | None = None,
    y_down: Tensor | None = None,
) -> Tensor:
    """One step, on `state` in place. `B` and `C` come from `mamba3_rotary`, and so did `last_B`."""
    expect_rank("x", x, 3)
    expect_rank("B", B, 4)
    y: Tensor = _update(state, last_B, last_x, *_model(x, (log_decay, dt, trap), B, C, D, z, x_up, z_up, y_down))
    return y
