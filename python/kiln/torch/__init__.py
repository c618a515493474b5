"""The library's kernels as PyTorch operators, with autograd, for autocast, `torch.compile` and CUDA graphs."""

from kiln.torch._attention import (
    attention,
    decode_attention,
    delta_step,
    latent_attention,
    packed_attention,
    paged_attention,
)
from kiln.torch._chunked_scan import chunked_scan, chunked_scan_update
from kiln.torch._convolutions import causal_conv1d, causal_conv1d_update, depthwise_conv1d, fft_conv
from kiln.torch._launch import use
from kiln.torch._norm import norm
from kiln.torch._products import gemm, grouped_gemm, linear, quantized_gemm
from kiln.torch._scans import cumsum, recurrence
from kiln.torch._selective_scan import selective_scan, selective_scan_update

__all__ = [
    "attention",
    "causal_conv1d",
    "causal_conv1d_update",
    "chunked_scan",
    "chunked_scan_update",
    "cumsum",
    "decode_attention",
    "delta_step",
    "depthwise_conv1d",
    "fft_conv",
    "gemm",
    "grouped_gemm",
    "latent_attention",
    "linear",
    "norm",
    "packed_attention",
    "paged_attention",
    "quantized_gemm",
    "recurrence",
    "selective_scan",
    "selective_scan_update",
    "use",
]
