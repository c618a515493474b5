"""Mamba-2's chunked scan."""

import math
from typing import Any

from torch import Tensor

from kiln.torch._library import library, with_backward
from kiln.torch._packed import packed
from kiln.torch._tensors import widened

_scan, _packed = with_backward("chunked_scan", autocasts=True), packed("chunked_scan", 1, "x dt B C z y")
_update = library("chunked_scan_update", updates="state", autocasts=True)


def _weights(
    x: Tensor, A: Tensor, D: Tensor | None, dt_bias: Tensor | None, softplus: bool, limit: tuple[float, float]
) -> dict[str, Any]:
    columns = D[:, None] if isinstance(D, Tensor) and D.dim() == 1 else D
    return {**widened(x, A=A, D=columns, dt_bias=dt_bias), "SOFTPLUS": softplus, "dt_min": limit[0], "dt_max": limit[1]}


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
    weights = _weights(x, A, D, dt_bias, dt_softplus, dt_limit)
    states = {"sequence_ids": sequence_ids, "initial_state": initial_state, "final_state": bool(return_final_state)}
    if offsets is None:
        return _scan(x=x, dt=dt, B=B, C=C, z=z, **weights, **states)
    return _packed(x=x, dt=dt, B=B, C=C, z=z, **weights, **states, offsets=offsets)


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
    weights = _weights(x, A, D, dt_bias, dt_softplus, dt_limit)
    y: Tensor = _update(state=state, x=x, dt=dt, B=B, C=C, z=z, **weights, state_indices=state_indices)
    return y
