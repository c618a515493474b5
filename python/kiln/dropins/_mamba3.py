"""The functions that Mamba's `Mamba3` calls. They name `C`, `B` and `x` as attention does: `Q`, `K` and `V`."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch import mamba3, mamba3_rotary, mamba3_update, norm
from kiln.torch._tensors import MaybeTensor, converted, sum_type

__all__ = ["apply_rotary_qk_inference_fwd", "mamba3_mimo", "mamba3_siso_combined", "mamba3_siso_step", "mamba3_step_fn"]


def _rates(ADT: Tensor, DT: Tensor, Trap: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return ADT.mT, DT.mT, torch.sigmoid(Trap.to(sum_type(Trap))).mT


def _by_head(weights: MaybeTensor) -> MaybeTensor:
    return None if weights is None else weights.transpose(0, 1)


def mamba3_siso_combined(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    ADT: Tensor,
    DT: Tensor,
    Trap: Tensor,
    Q_bias: Tensor,
    K_bias: Tensor,
    Angles: Tensor,
    D: Tensor | None = None,
    Z: Tensor | None = None,
    Input_States: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
    chunk_size: int = 64,
    return_final_states: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Any:
    states = None
    if Input_States is not None and any(state is not None for state in Input_States):
        angle, state, last_K, last_V = Input_States
        states = angle, state, None if last_K is None else last_K[:, None], last_V
    results = mamba3(
        V,
        *_rates(ADT, DT, Trap),
        K[:, :, None].to(V.dtype),
        Q[:, :, None].to(V.dtype),
        Angles,
        D,
        converted(Z, V.dtype),
        B_bias=K_bias[:, None],
        C_bias=Q_bias[:, None],
        offsets=cu_seqlens,
        initial_states=states,
        return_final_states=return_final_states,
    )
    if not return_final_states:
        return results.squeeze(2)
    y, (angle, state, last_K, last_V) = results
    return y.squeeze(2), angle, state, last_K.squeeze(1), last_V


def mamba3_mimo(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    ADT: Tensor,
    DT: Tensor,
    Trap: Tensor,
    Q_bias: Tensor,
    K_bias: Tensor,
    MIMO_V: Tensor,
    MIMO_Z: Tensor | None,
    MIMO_Out: Tensor | None,
    Angles: Tensor,
    D: Tensor | None,
    Z: Tensor | None,
    chunk_size: int,
    rotary_dim_divisor: int,
    dtype: torch.dtype,
    return_state: bool = False,
    cu_seqlens: Tensor | None = None,
    fuse_pregate_headwise_rms_norm: bool = False,
    outproj_norm_weight: Tensor | None = None,
    outproj_norm_eps: float = 1e-5,
) -> Any:
    if Angles.shape[-1] != Q.shape[-1] // rotary_dim_divisor:
        raise ValueError(f"{Angles.shape[-1]} angles are not 1/{rotary_dim_divisor} of {Q.shape[-1]} states")
    has_norm = fuse_pregate_headwise_rms_norm
    results = mamba3(
        V.to(dtype),
        *_rates(ADT, DT, Trap),
        K.to(dtype),
        Q.to(dtype),
        Angles,
        D,
        None if has_norm else converted(Z, dtype),
        B_bias=K_bias,
        C_bias=Q_bias,
        x_up=MIMO_V,
        z_up=MIMO_Z,
        y_down=None if has_norm else MIMO_Out,
        interleaved=False,
        offsets=cu_seqlens,
        return_final_states=return_state,
    )
    y, states = results if return_state else (results, ())
    if has_norm:
        if Z is None or MIMO_Z is None or MIMO_Out is None:
            raise ValueError("the fused norm needs `Z`, `MIMO_Z` and `MIMO_Out`")
        weight = y.new_ones(y.shape[-2:]) if outproj_norm_weight is None else outproj_norm_weight
        gates = (Z[:, :, None] * _by_head(MIMO_Z)).to(y.dtype).flatten(-2)
        normed = norm(y.flatten(-2), weight.flatten(), eps=outproj_norm_eps, rms=True, group=y.shape[-1], z=gates)
        y = (normed.view(y.shape) * _by_head(MIMO_Out)).sum(2).to(y.dtype)
    elif MIMO_Out is not None:
        y = y.squeeze(2)
    return (y, *states) if return_state else y


def apply_rotary_qk_inference_fwd(
    q: Tensor,
    k: Tensor,
    angle_state: Tensor,
    angle_proj: Tensor,
    dt: Tensor,
    bias_q: Tensor | None = None,
    bias_k: Tensor | None = None,
    inplace: bool = False,
    conjugate: bool = False,
    rotate_pairwise: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    turned_k, turned_q, angle = mamba3_rotary(
        k[:, None],
        q[:, None],
        angle_proj[:, None],
        (-dt if conjugate else dt)[:, None],
        _by_head(bias_k),
        _by_head(bias_q),
        interleaved=rotate_pairwise,
        initial_angle=-angle_state if conjugate else angle_state,
    )
    angle = (-angle if conjugate else angle).to(angle_state.dtype)
    if inplace:
        return q.copy_(turned_q[:, 0]), k.copy_(turned_k[:, 0]), angle_state.copy_(angle)
    return turned_q[:, 0], turned_k[:, 0], angle


@torch.no_grad()
def mamba3_step_fn(
    state: Tensor,
    Bstate: Tensor,
    Xstate: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    x: Tensor,
    dt: Tensor,
    trap: Tensor,
    xproj: Tensor,
    outproj: Tensor | None = None,
    state_out: Tensor | None = None,
    out: Tensor | None = None,
    z: Tensor | None = None,
    zproj: Tensor | None = None,
    tile_D: int = 64,
    num_warps: int = 2,
) -> None:
    shape = x.shape if outproj is not None else (*B.shape[:-1], x.shape[-1])
    if out is None or out.shape != shape:
        raise ValueError(f"`out` must be a tensor of shape {list(shape)}")
    y = mamba3_update(
        state if state_out is None else state_out.copy_(state),
        Bstate,
        Xstate,
        x,
        A.to(sum_type(x)) * dt,
        dt,
        trap,
        B.to(x.dtype),
        C.to(x.dtype),
        D,
        z,
        x_up=_by_head(xproj),
        z_up=_by_head(zproj),
        y_down=_by_head(outproj),
    )
    out.copy_(y.view(shape))


@torch.no_grad()
def mamba3_siso_step(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    ADT: Tensor,
    DT: Tensor,
    Trap: Tensor,
    Q_bias: Tensor,
    K_bias: Tensor,
    Angles: Tensor,
    D: Tensor | None = None,
    Z: Tensor | None = None,
    Input_States: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, list[Tensor]]:
    if Input_States is None:
        raise ValueError("a step needs `Input_States`")
    angle, state, last_K, last_V = Input_States
    C, B, angle = apply_rotary_qk_inference_fwd(Q[:, None], K[:, None], angle, Angles, DT, Q_bias[None], K_bias[None])
    state, trap = state.clone(), torch.sigmoid(Trap.to(sum_type(Trap)))
    y = mamba3_update(state, last_K[:, None], last_V, V, ADT, DT, trap, B, C, D, Z)
    return y[:, 0], [angle, state, B[:, 0], V]
