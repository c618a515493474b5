"""Any kernel as a PyTorch operator, and the library's ready made: with autograd, tracers, transforms and autocast."""

from kiln.torch._attention import attention, decode_attention, latent_attention, packed_attention, paged_attention
from kiln.torch._chunked_scan import chunked_scan, chunked_scan_update
from kiln.torch._convolutions import causal_conv1d, causal_conv1d_update, depthwise_conv1d, fft_conv
from kiln.torch._decoder import append_to_cache, embedding, gguf_embedding, rope, sample, swiglu
from kiln.torch._delta_rule import delta_rule, delta_step
from kiln.torch._mamba3 import mamba3, mamba3_rotary, mamba3_update
from kiln.torch._norm import norm
from kiln.torch._operator import operator
from kiln.torch._products import gemm, grouped_gemm, linear
from kiln.torch._quantized import block_scaled_gemm, gguf_dequantize, gguf_linear, quantized_gemm, scaled_gemm
from kiln.torch._scans import cumsum, recurrence
from kiln.torch._selective_scan import selective_scan, selective_scan_update
from kiln.torch._settings import use

__all__ = [
    "append_to_cache",
    "attention",
    "block_scaled_gemm",
    "causal_conv1d",
    "causal_conv1d_update",
    "chunked_scan",
    "chunked_scan_update",
    "cumsum",
    "decode_attention",
    "delta_rule",
    "delta_step",
    "depthwise_conv1d",
    "embedding",
    "fft_conv",
    "gemm",
    "gguf_dequantize",
    "gguf_embedding",
    "gguf_linear",
    "grouped_gemm",
    "latent_attention",
    "linear",
    "mamba3",
    "mamba3_rotary",
    "mamba3_update",
    "norm",
    "operator",
    "packed_attention",
    "paged_attention",
    "quantized_gemm",
    "recurrence",
    "rope",
    "sample",
    "scaled_gemm",
    "selective_scan",
    "selective_scan_update",
    "swiglu",
    "use",
]
