"""The package `mamba_ssm` and its folders, for those who need only its functions and have not installed it."""

from kiln.dropins._finder import VERSIONS
from kiln.dropins._selective_scan_interface import mamba_inner_fn, selective_scan_fn

__all__ = ["mamba_inner_fn", "selective_scan_fn"]
__version__ = VERSIONS["mamba_ssm"]


def __getattr__(name: str) -> None:
    if name in ("Mamba", "Mamba2", "Mamba3", "MambaLMHeadModel", "models", "modules", "utils"):
        raise ModuleNotFoundError(
            f"`mamba_ssm.{name}` needs the package mamba-ssm, of which Kiln has only the kernels. To install it "
            "with nothing to compile, run `pip install einops transformers wheel`, set MAMBA_FORCE_BUILD=TRUE and "
            "MAMBA_SKIP_CUDA_BUILD=TRUE, and run `pip install --no-deps --no-build-isolation mamba-ssm`"
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
