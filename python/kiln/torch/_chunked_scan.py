"""Mamba-2's chunked scan."""

import math
from typing import Any

from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._packed import count_sequences, expect_packed, for_each_sequence
from kiln.torch._tensors import autocast, converted, like, sum_type

_GRADIENTS = "x dt A B C D z dt_bias initial_state"
_MODEL = (
    "Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? dt_bias, bool SOFTPLUS, "
    "float dt_min, float dt_max"
)


def _model(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None, dt_bias: Tensor | None
) -> tuple[Tensor | None, ...]:
    columns = D[:, None] if D is not None and D.dim() == 1 else D
    rates, skips, biases = (converted(tensor, sum_type(x)) for tensor in (A, columns, dt_bias))
    return autocast(x), dt, rates, autocast(B), autocast(C), skips, autocast(z), biases


def _forward(launch: Launch, x: Tensor, offsets: Tensor | None, keeps_final_state: bool, **given: Any) -> Results:
    made = {"y": like(x)}
    if keeps_final_state:
        typed = given["A"] if given["initial_state"] is None else given["initial_state"]
        made["final_state"] = typed.new_empty((count_sequences(x, offsets), *x.shape[2:], given["B"].shape[-1]))
    for_each_sequence(launch, offsets, 1, "dt B C z", "y")("chunked_scan", x, **given, **made)
    return made


def _backward(
    launch: Launch, offsets: Tensor | None, keeps_final_state: bool, wanted: list[str], **given: Any
) -> Results:
    made = {f"d{name}": like(given[name]) for name in _GRADIENTS.split()}
    launch = for_each_sequence(launch, offsets, 1, "dt B C z dy", "dx ddt dB dC dz")
    launch("chunked_scan_backward", given.pop("x"), **given, **made)
    return made


_scan = define(
    "chunked_scan",
    f"{_MODEL}, Tensor? sequence_ids, Tensor? offsets, Tensor? initial_state, bool keeps_final_state",
    "y final_state",
    _forward,
    _backward,
    gradients=_GRADIENTS,
)


@checked(may_be_integers="sequence_ids offsets")
def chunked_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    *,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    sequence_ids: Tensor | None = None,
    offsets: Tensor | None = None,
    initial_state: Tensor | None = None,
    return_final_state: bool = False,
) -> Any:
    """Gives `y`, or `(y, final_state)`. With `offsets`, each packed sequence has its own two states."""
    expect_rank("x", x, 4)
    expect_packed(x, offsets, sequence_ids, initial_state)
    model = _model(x, dt, A, B, C, D, z, dt_bias)
    y, state = _scan(*model, dt_softplus, *dt_limit, sequence_ids, offsets, initial_state, return_final_state)
    return (y, state) if return_final_state else y


_update = define(
    "chunked_scan_update",
    f"Tensor(a!) state, {_MODEL}, Tensor? state_indices",
    "y",
    result_like_input("chunked_scan_update", "x", "y"),
)


@checked(may_be_integers="state_indices")
def chunked_scan_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    *,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    state_indices: Tensor | None = None,
) -> Tensor:
    """One step, on `state` in place."""
    y: Tensor = _update(state, *_model(x, dt, A, B, C, D, z, dt_bias), dt_softplus, *dt_limit, state_indices)
    return y
