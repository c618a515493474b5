"""All that the mixers of `transformers` call, in one module."""

from kiln.dropins._causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from kiln.dropins._selective_scan_interface import mamba_inner_fn, selective_scan_fn
from kiln.dropins._selective_state_update import selective_state_update
from kiln.dropins._ssd_combined import mamba_chunk_scan_combined, mamba_split_conv1d_scan_combined

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "falcon_mamba_inner_fn",
    "mamba_chunk_scan_combined",
    "mamba_inner_fn",
    "mamba_split_conv1d_scan_combined",
    "selective_scan_fn",
    "selective_state_update",
]

falcon_mamba_inner_fn = mamba_inner_fn
