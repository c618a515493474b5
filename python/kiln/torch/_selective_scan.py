"""Mamba's selective scan."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._library import library
from kiln.torch._packed import count_sequences
from kiln.torch._settings import Ambient
from kiln.torch._tensors import complexes, expect_rank, f32, reals

_DETERMINISTIC = Ambient("DETERMINISTIC", torch.are_deterministic_algorithms_enabled)
_scan = library("selective_scan", library("selective_scan_backward", follows=_DETERMINISTIC), autocasts=True)
# The kernels leave the steps of no sequence alone.
_backward = library("selective_scan_backward packed", follows=_DETERMINISTIC, fills={"du": 0, "ddelta": 0, "dz": 0})
_packed = library("selective_scan packed", _backward, fills={"y": 0, "checkpoints": 0}, autocasts=True)
_update = library("selective_scan_update", updates="state", autocasts=True)


def coefficients(name: str, tensor: Tensor, is_complex: bool) -> Tensor:
    """B or C, in any of Mamba's forms, with the kernel's four axes."""
    expect_rank(name, tensor, 2, 3, 4)
    if tensor.dim() == 2:
        return reals(tensor.to(torch.complex64)[None, ..., None]) if is_complex else tensor[None, ..., None]
    return reals(tensor if tensor.dim() == 4 else tensor[:, None])


def _model(
    u: Tensor, delta: Tensor, A: Tensor, D: Tensor | None, z: Tensor | None, delta_bias: Tensor | None, softplus: bool
) -> dict[str, Any]:
    expect_rank("A", A, 2)
    weights = {"A": f32(reals(A)), "D": f32(D), "delta_bias": f32(delta_bias)}
    return {"u": u, "delta": delta, "z": z, **weights, "SOFTPLUS": softplus, "COMPLEX": A.is_complex()}


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_final_state: bool = False,
    *,
    initial_state: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Any:
    """Takes what Mamba's `selective_scan_fn` takes, an initial state, and the offsets of packed sequences.

    Gives `y`, or `(y, final_state)`. Gradients flow through both states.
    """
    expect_rank("u", u, 3)
    results = (_scan if offsets is None else _packed)(
        **_model(u, delta, A, D, z, delta_bias, delta_softplus),
        B=coefficients("B", B, A.is_complex()),
        C=coefficients("C", C, A.is_complex()),
        FIXED_B=B.dim() == 2,
        FIXED_C=C.dim() == 2,
        offsets=offsets,
        initial_state=reals(initial_state),
        final_state=bool(return_final_state),
        S=count_sequences(u, offsets) if return_final_state else None,
    )
    return (results[0], complexes(results[1])) if return_final_state and A.is_complex() else results


def selective_scan_update(
    state: Tensor,
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    *,
    state_indices: Tensor | None = None,
) -> Tensor:
    """One step, on `state` in place. `B` and `C` are `[batch, states]` or `[batch, groups, states]`."""
    for name, tensor in (("state", state), ("B", B), ("C", C)):
        expect_rank(name, tensor)
    B, C = (reals(tensor[:, None] if tensor.dim() == 2 else tensor) for tensor in (B, C))
    if state.is_complex():
        state = torch.view_as_real(state).view(*state.shape[:-1], -1)  # never a copy
    model = _model(u, delta, A, D, z, delta_bias, delta_softplus)
    y: Tensor = _update(state=state, B=B, C=C, state_indices=state_indices, **model)
    return y
