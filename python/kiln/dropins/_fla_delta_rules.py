"""The chunked and recurrent forms of `fla.ops.gated_delta_rule` and `fla.ops.kda`. One operator serves all four."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln.torch

# Without the original, this file is the package too. It lacks the layers, so no model should take it for a release.
__version__ = "0"

Result = tuple[Tensor, Tensor | None]

_UNSERVED = ("cp_context", "return_intermediate_states", "head_first", "gv")


def _log_decay(g: Tensor, A_log: Tensor | None, dt_bias: Tensor | None, lower_bound: float | None) -> Tensor:
    raw = g.to(torch.promote_types(g.dtype, torch.float32))
    if dt_bias is not None:
        raw = raw + dt_bias.reshape(g.shape[2:])
    rate = 1 if A_log is None else A_log.to(raw.dtype).exp().reshape(-1, *[1] * (g.dim() - 3))
    return -rate * F.softplus(raw) if lower_bound is None else lower_bound * torch.sigmoid(rate * raw)


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    gk: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **others: Any,
) -> Result:
    """As in the original, `others` may hold anything. Hints such as `chunk_size` change nothing."""
    for name in _UNSERVED:
        if others.get(name) is not None and others[name] is not False:
            raise NotImplementedError(f"Kiln's drop-ins for flash-linear-attention do not take `{name}`")
    if "transpose_state_layout" in others:
        if state_v_first:
            raise ValueError("`transpose_state_layout` is another name for `state_v_first`, so give only one")
        warnings.warn("`transpose_state_layout` is now called `state_v_first`", DeprecationWarning, stacklevel=2)
        state_v_first = others["transpose_state_layout"]
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ValueError("`allow_neg_eigval` needs `use_beta_sigmoid_in_kernel`")
    if g is None:
        g = v.new_zeros(v.shape[:3])
    elif use_gate_in_kernel:
        g = _log_decay(g, A_log, dt_bias, lower_bound)
    if gk is not None:
        g = gk + g[..., None].to(torch.promote_types(g.dtype, torch.float32))
    if beta is None:
        beta = v.new_ones(v.shape[:3])
    if use_beta_sigmoid_in_kernel:
        beta = beta.to(torch.promote_types(beta.dtype, torch.float32)).sigmoid() * (2 if allow_neg_eigval else 1)

    dtype = torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)
    result = kiln.torch.delta_rule(
        q.to(dtype),
        k.to(dtype),
        v.to(dtype),
        g,
        beta,
        normalize=use_qk_l2norm_in_kernel,
        scale=scale,
        offsets=cu_seqlens,
        initial_state=initial_state.mT if state_v_first and initial_state is not None else initial_state,
        return_final_state=output_final_state,
    )
    if not output_final_state:
        return result.to(v.dtype), None
    o, state = result
    return o.to(v.dtype), state.mT.contiguous() if state_v_first else state


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    *,
    cu_seqlens: Tensor | None = None,
    **options: Any,
) -> Result:
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel
    return chunk_gated_delta_rule(q, k, v, g, beta, *common, gk=gk, gv=gv, cu_seqlens=cu_seqlens, **options)


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    *,
    cu_seqlens: Tensor | None = None,
    **options: Any,
) -> Result:
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel
    return chunk_kda(q, k, v, g, beta, *common, A_log=A_log, dt_bias=dt_bias, cu_seqlens=cu_seqlens, **options)


chunk_kda = chunk_gdn = chunk_gated_delta_rule
fused_recurrent_gdn = fused_recurrent_gated_delta_rule
