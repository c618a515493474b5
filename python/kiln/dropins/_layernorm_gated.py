"""`mamba_ssm.ops.triton.layernorm_gated`: norms with a gate and groups."""

import torch
from torch import Tensor

import kiln.torch
from kiln.dropins._references import norms as references

rms_norm_ref = references.gated_rms_norm_ref


def layernorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    is_rms_norm: bool = False,
) -> Tensor:
    y: Tensor = kiln.torch.norm(
        x, weight, bias, eps=eps, rms=is_rms_norm, group=group_size, z=z, gate_first=not norm_before_gate
    )
    return y


def rmsnorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return layernorm_fn(x, weight, bias, z, eps, group_size, norm_before_gate, is_rms_norm=True)


class _GatedNorm(torch.nn.Module):
    _is_rms: bool
    bias: Tensor | None

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None if self._is_rms else torch.nn.Parameter(torch.zeros_like(self.weight)))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return layernorm_fn(
            x, self.weight, self.bias, z, self.eps, self.group_size, self.norm_before_gate, self._is_rms
        )


class LayerNorm(_GatedNorm):
    _is_rms = False


class RMSNorm(_GatedNorm):
    _is_rms = True
