"""Kiln compiles tile kernels for NVIDIA GPUs, AMD GPUs and the CPU, and runs them on any array that speaks DLPack.

>>> gemm = kiln.Jit().load("lib:gemm")
>>> gemm(a, b, c)
"""

from kiln._kiln import (
    Bundle,
    Error,
    InternalError,
    Jit,
    Kernel,
    KilnWarning,
    Placeholder,
    TuneResult,
    __version__,
    synchronize,
)
from kiln._signatures import Parameter

__all__ = [
    "Bundle",
    "Error",
    "InternalError",
    "Jit",
    "Kernel",
    "KilnWarning",
    "Parameter",
    "Placeholder",
    "TuneResult",
    "__version__",
    "synchronize",
]
