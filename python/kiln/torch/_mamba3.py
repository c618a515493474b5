"""Mamba-3: its rotary embedding, its scan and its step."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._autograd import Gradients
from kiln.torch._library import all_gradients, library
from kiln.torch._packed import count_sequences
from kiln.torch._plans import Values
from kiln.torch._tensors import autocast, expect_rank, sum_type, widened

_MODEL = "x log_decay dt trap B C D z x_up z_up y_down offsets initial_state"
_EMBEDDING = {f"rotary_{name}": name for name in ("B", "C", "angles", "dt", "B_bias", "C_bias", "initial_angle")}


def _through_embedding(wanted: list[str], offsets: Tensor | None, INTERLEAVED: bool, **call: Any) -> Gradients:
    """Goes on from the scan through the embedding, which needs the scan's `dturns` to be accurate."""
    embedding = {own: call.pop(name) for name, own in _EMBEDDING.items()}
    shared = {"offsets": offsets, "INTERLEAVED": INTERLEAVED}
    scan = all_gradients(_scan_backward, **call, **shared, dturns=True, ANGLES=embedding["angles"].shape[3])
    turned = {"dturned_B": scan["B"], "dturned_C": scan["C"], "dturns": scan["turns"]}
    rotary = all_gradients(_rotary_backward, **embedding, **shared, **turned)
    return {name: rotary[_EMBEDDING[name]] if name in _EMBEDDING else scan[name] for name in wanted}


_rotary_backward, _scan_backward = library("mamba3_rotary_backward"), library("mamba3_scan_backward")
_rotary = library("mamba3_rotary", _rotary_backward, autocasts=True)
# The scan also carries what its `B` and `C` were made from, and gives the gradients of that.
_CARRIED = " ".join([*_EMBEDDING, "INTERLEAVED"])
_scan = library("mamba3_scan", _through_embedding, takes=f"{_MODEL} {_CARRIED}", carries=_CARRIED, autocasts=True)
_update = library("mamba3_update", updates="state", autocasts=True)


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
    wide = widened(B, dt=dt, B_bias=B_bias, C_bias=C_bias, initial_angle=initial_angle)
    sequences = {"offsets": offsets, "final_angle": True, "FINAL": count_sequences(B, offsets)}
    results: tuple[Tensor, Tensor, Tensor] = _rotary(
        B=B, C=C, angles=angles, **wide, **sequences, INTERLEAVED=interleaved
    )
    return results


def _model(
    x: Tensor, B: Tensor, C: Tensor, z: Tensor | None, z_up: Tensor | None, **wide: Tensor | None
) -> dict[str, Any]:
    outputs = B.shape[-3] if wide["y_down"] is None else 1
    return {"x": x, "B": B, "C": C, "z": z, **widened(x, z_up=None if z is None else z_up, **wide), "OUTPUTS": outputs}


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
    if tensor is not None:
        expect_rank(name, tensor)
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have {list(shape)}")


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
    wide = widened(B, dt=dt, B_bias=B_bias, C_bias=C_bias, initial_angle=angle)
    embedding: Values = {"B": autocast(B), "C": autocast(C), "angles": angles, **wide}
    B, C, final_angle = mamba3_rotary(**embedding, interleaved=interleaved, offsets=offsets)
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
    model = _model(
        x, B.detach(), C.detach(), z, z_up, log_decay=log_decay, dt=dt, trap=trap, D=D, x_up=x_up, y_down=y_down
    )
    model.update({name: embedding[own] for name, own in _EMBEDDING.items()}, INTERLEAVED=interleaved)
    if not return_final_states:
        return _scan(**model, offsets=offsets, initial_state=state)
    y, final_state = _scan(
        **model, offsets=offsets, initial_state=state, final_state=True, FINAL=count_sequences(x, offsets)
    )
    last = _at_end(B, offsets, last_B, is_last=True), _at_end(x, offsets, last_x, is_last=True)
    return y, (final_angle, final_state, *last)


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
    expect_rank("B", B, 4)
    model = _model(x, B, C, z, z_up, log_decay=log_decay, dt=dt, trap=trap, D=D, x_up=x_up, y_down=y_down)
    y: Tensor = _update(**model, state=state, last_B=last_B, last_x=last_x)
    return y
