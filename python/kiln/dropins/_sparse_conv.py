"""`flashfftconv.sparse_conv`: convolutions whose filters are cut short, in time or in frequency."""

import torch
from torch import Tensor

import kiln.torch


def _convolved(x: Tensor, k: Tensor) -> Tensor:
    """A circular convolution over twice the length of `x`, which need not be a power of two."""
    length = x.shape[-1]
    if k.shape[-1] <= length:
        return kiln.torch.fft_conv(x, k)
    period = max(1 << (2 * length - 1).bit_length(), 16)
    # The second half of the filter reaches back from later steps, so it goes at the end of the longer period.
    k = torch.nn.functional.pad(k, (0, 2 * length - k.shape[-1]))
    gap = k.new_zeros((*k.shape[:-1], period - 2 * length))
    return kiln.torch.fft_conv(x, torch.cat([k[..., :length], gap, k[..., length:]], -1), period=period)


class _SparseConv(torch.nn.Module):
    def __init__(self, N_partial: int) -> None:
        super().__init__()
        self.N_partial = N_partial


class PartialFFTConv(_SparseConv):
    """Uses the first `N_partial` steps of each filter."""

    def forward(self, x: Tensor, k: Tensor) -> Tensor:
        return _convolved(x, k[..., : self.N_partial])


class FrequencySparseFFTConv(_SparseConv):
    """Uses the lowest `N_partial / 2` frequencies of each filter."""

    def forward(self, x: Tensor, k: Tensor) -> Tensor:
        period = 2 * x.shape[-1]
        spectrum = torch.fft.rfft(k.float(), period)
        is_kept = torch.arange(spectrum.shape[-1], device=k.device) < self.N_partial // 2
        return _convolved(x, torch.fft.irfft(spectrum * is_kept, period))
