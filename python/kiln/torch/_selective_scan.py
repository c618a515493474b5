"""Mamba's selective scan."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._tensors import autocast, complexes, f32, like, reals

CHECKPOINT = 64  # steps between the states that the forward pass keeps
_GRADIENTS = "u delta A B C D z delta_bias initial_state"


def coefficients(name: str, tensor: Tensor, is_complex: bool) -> Tensor:
    """B or C, in any of Mamba's forms, with the kernel's four axes."""
    expect_rank(name, tensor, 2, 3, 4)
    if tensor.dim() == 2:
        return reals(tensor.to(torch.complex64)[None, ..., None]) if is_complex else tensor[None, ..., None]
    return reals(tensor if tensor.dim() == 4 else tensor[:, None])


def _forward(launch: Launch, keeps_final_state: bool, keeps_checkpoints: bool, **given: Any) -> Results:
    u, A, offsets, initial_state = given["u"], given["A"], given["offsets"], given["initial_state"]
    made = {"y": like(u) if offsets is None else torch.zeros_like(u)}
    if keeps_final_state:
        sequences = u.shape[0] if offsets is None else offsets.shape[0] - 1
        made["final_state"] = (A if initial_state is None else initial_state).new_empty((sequences, *A.shape))
    if keeps_checkpoints:
        made["checkpoints"] = (A.new_empty if offsets is None else A.new_zeros)(
            (u.shape[0], u.shape[2] // CHECKPOINT, *A.shape)
        )
    launch("selective_scan", given.pop("u"), **given, **made)
    return made


def find_gradients(launch: Launch, dz: Tensor | None = None, y: Tensor | None = None, **given: Any) -> Results:
    """Takes the arguments of `lib:selective_scan_backward` but the gradients that it makes."""
    new = like if given.get("offsets") is None else lambda tensor: None if tensor is None else torch.zeros_like(tensor)
    made = {"du": new(given["u"]), "ddelta": new(given["delta"]), "dz": new(given["z"]) if dz is None else dz}
    made.update({f"d{name}": like(given.get(name)) for name in ("A", "D", "delta_bias", "initial_state")})
    made.update({f"d{name}": like(given[name], torch.float32) for name in "BC"})
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    launch("selective_scan_backward", given.pop("u"), y=y, DETERMINISTIC=is_deterministic, **given, **made)
    return made


def _backward(
    launch: Launch,
    keeps_final_state: bool,
    keeps_checkpoints: bool,
    dcheckpoints: None,
    wanted: list[str],
    **given: Any,
) -> Results:
    return find_gradients(launch, **given)


_scan = define(
    "selective_scan",
    "Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? delta_bias, Tensor? offsets, "
    "Tensor? initial_state, bool SOFTPLUS, bool COMPLEX, bool FIXED_B, bool FIXED_C, bool keeps_final_state, "
    "bool keeps_checkpoints",
    "y final_state checkpoints",
    _forward,
    _backward,
    gradients=_GRADIENTS,
    saved="checkpoints",
)


@checked(may_be_integers="offsets", may_be_complex="A B C initial_state")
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
    expect_rank("A", A, 2)
    is_complex = A.is_complex()
    tensors = (
        autocast(u),
        autocast(delta),
        f32(reals(A)),
        coefficients("B", B, is_complex),
        coefficients("C", C, is_complex),
        f32(D),
        autocast(z),
        f32(delta_bias),
        offsets,
        reals(initial_state),
    )
    is_training = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
    y, state, _ = _scan(
        *tensors, delta_softplus, is_complex, B.dim() == 2, C.dim() == 2, return_final_state, is_training
    )
    if not return_final_state:
        return y
    return y, complexes(state) if is_complex else state


_update = define(
    "selective_scan_update",
    "Tensor(a!) state, Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? delta_bias, "
    "Tensor? state_indices, bool SOFTPLUS, bool COMPLEX",
    "y",
    result_like_input("selective_scan_update", "u", "y"),
)


@checked(may_be_integers="state_indices", may_be_complex="state A B C")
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
    B, C = (reals(tensor[:, None] if tensor.dim() == 2 else tensor) for tensor in (B, C))
    if state.is_complex():
        state = torch.view_as_real(state).view(*state.shape[:-1], -1)  # never a copy
    y: Tensor = _update(
        state,
        autocast(u),
        autocast(delta),
        f32(reals(A)),
        B,
        C,
        f32(D),
        autocast(z),
        f32(delta_bias),
        state_indices,
        delta_softplus,
        A.is_complex(),
    )
    return y
