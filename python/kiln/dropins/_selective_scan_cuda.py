"""Mamba's extension `selective_scan_cuda`."""

from typing import Any

import torch
from torch import Tensor

from kiln.dropins._launch import writing
from kiln.torch._selective_scan import coefficients
from kiln.torch._tensors import complexes, expect_rank, like, reals

CHECKPOINT = 64  # steps between the states that the forward pass keeps
_launch_forward = writing("y ungated final_state checkpoints")
_launch_backward = writing("du ddelta dA dB dC dD dz ddelta_bias y")


def _model(A: Tensor, B: Tensor, C: Tensor) -> dict[str, Any]:
    expect_rank("A", A, 2)
    tensors = {"A": reals(A), "B": coefficients("B", B, A.is_complex()), "C": coefficients("C", C, A.is_complex())}
    return {**tensors, "COMPLEX": A.is_complex(), "FIXED_B": B.dim() == 2, "FIXED_C": C.dim() == 2}


# `x` is [batch, channels, rows, 2 states]. Mamba reads only the final state, from the odd places of the last row. In
# memory the rows come before the channels, and each of the others holds two checkpoints.
def _checkpoints_in(x: Tensor, length: int) -> Tensor:
    batch, channels, rows, doubled = x.shape
    pairs = x.transpose(1, 2).contiguous().view(batch, 2 * rows, channels, doubled // 2)
    return reals(pairs[:, : length // CHECKPOINT])


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    expect_rank("u", u, 3)
    model = _model(A, B, C)
    batch, _, length = u.shape
    x = A.new_empty((batch, (length // CHECKPOINT + 1) // 2 + 1, A.shape[0], 2 * A.shape[1])).transpose(1, 2)
    x[:, :, length // CHECKPOINT // 2 :] = 0  # Checkpoints fill the rows before these.
    final_state = A.new_empty((batch, *A.shape))
    out, gated = like(delta), like(z)
    _launch_forward(
        "selective_scan",
        u=u,
        delta=delta,
        **model,
        **({"y": out} if z is None else {"y": gated, "ungated": out}),
        D=D,
        z=z,
        delta_bias=delta_bias,
        final_state=reals(final_state),
        checkpoints=_checkpoints_in(x, length),
        SOFTPLUS=bool(delta_softplus),
    )
    x[:, :, -1, 1::2] = final_state
    return [out, x] if gated is None else [out, x, gated]


def _as_given(gradient: Any, given: Tensor) -> Tensor:
    result: Tensor = complexes(gradient) if given.is_complex() else gradient
    return result.reshape(given.shape).to(given.dtype)


def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    out: Tensor | None,
    dz: Tensor | None,
    delta_softplus: bool,
    recompute_out_z: bool,
) -> list[Tensor | None]:
    gated = like(dout if out is None else out) if recompute_out_z else None
    model = _model(A, B, C)
    made = {
        "du": like(u),
        "ddelta": like(delta),
        "dA": like(model["A"]),
        "dD": like(D),
        "ddelta_bias": like(delta_bias),
    }
    made |= {"dB": like(model["B"], torch.float32), "dC": like(model["C"], torch.float32)}
    made["dz"] = like(z) if z is None or dz is None else dz
    _launch_backward(
        "selective_scan_backward",
        u=u,
        delta=delta,
        **model,
        **made,
        D=D,
        z=z,
        delta_bias=delta_bias,
        dy=dout,
        checkpoints=None if x is None else _checkpoints_in(x, u.shape[2]),
        y=gated,
        DETERMINISTIC=torch.are_deterministic_algorithms_enabled(),
        SOFTPLUS=bool(delta_softplus),
    )
    results = [made["du"], made["ddelta"], _as_given(made["dA"], A), _as_given(made["dB"], B), _as_given(made["dC"], C)]
    results += [made["dD"], made["ddelta_bias"]]
    return results + [tensor for tensor in (made["dz"], gated) if tensor is not None]
