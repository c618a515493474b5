"""Mamba-2's chunked scan."""

import math
from typing import Any

from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._library import Library
from kiln.torch._packed import Packed, expect_packed
from kiln.torch._tensors import autocast, converted, sum_type

_scan = Packed("chunked_scan", 1, "dt B C z", "y", Packed("chunked_scan_backward", 1, "dt B C z dy", "dx ddt dB dC dz"))
_update = Library("chunked_scan_update", updates="state")


def _model(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None, dt_bias: Tensor | None
) -> dict[str, Tensor | None]:
    wide, columns = sum_type(x), D[:, None] if D is not None and D.dim() == 1 else D
    weights = {"A": converted(A, wide), "D": converted(columns, wide), "dt_bias": converted(dt_bias, wide)}
    return {"x": autocast(x), "dt": dt, "B": autocast(B), "C": autocast(C), "z": autocast(z), **weights}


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
    sequences = {"sequence_ids": sequence_ids, "offsets": offsets, "initial_state": initial_state}
    steps = {"SOFTPLUS": dt_softplus, "dt_min": dt_limit[0], "dt_max": dt_limit[1]}
    return _scan(**_model(x, dt, A, B, C, D, z, dt_bias), **sequences, **steps, final_state=bool(return_final_state))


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
    steps = {"SOFTPLUS": dt_softplus, "dt_min": dt_limit[0], "dt_max": dt_limit[1]}
    y: Tensor = _update(**_model(x, dt, A, B, C, D, z, dt_bias), **steps, state=state, state_indices=state_indices)
    return y
