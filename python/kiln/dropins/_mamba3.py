"""`import mamba_ssm` imports Mamba-3's Triton kernels. Kiln has none for it, and only lets that import succeed."""

from typing import NoReturn


def _refuse(*arguments: object, **named: object) -> NoReturn:
    raise NotImplementedError("Mamba-3 needs Triton; Kiln's drop-ins serve Mamba-1 and Mamba-2")


mamba3_siso_combined = apply_rotary_qk_inference_fwd = _refuse
