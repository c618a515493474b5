"""The package `mamba_ssm` and its folders, for those who need only its functions and have not installed it."""

from kiln.dropins._finder import VERSIONS, needs_mamba
from kiln.dropins._selective_scan_interface import mamba_inner_fn, selective_scan_fn

__all__ = ["mamba_inner_fn", "selective_scan_fn"]
__version__ = VERSIONS["mamba_ssm"]


def __getattr__(name: str) -> None:
    if name in ("Mamba", "Mamba2", "Mamba3", "MambaLMHeadModel"):
        raise needs_mamba(f"mamba_ssm.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
