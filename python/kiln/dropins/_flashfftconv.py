"""The package `flashfftconv`."""

from typing import Any

import torch
from torch import Tensor

import kiln.torch


class FlashFFTConv(torch.nn.Module):
    """A circular convolution over `seqlen` steps, of which `u` and `k` may fill only the first."""

    def __init__(self, seqlen: int, dtype: torch.dtype = torch.float16, use_32_butterfly: bool = True) -> None:
        super().__init__()
        if not 16 <= seqlen <= 1 << 22 or seqlen & (seqlen - 1):
            raise NotImplementedError(f"`seqlen` is a power of two from 16 to 4194304, and not {seqlen}")
        self.seqlen = seqlen
        self.dtype = dtype

    def forward(self, u: Tensor, k: Tensor, pregate: Tensor | None = None, postgate: Tensor | None = None) -> Tensor:
        return kiln.torch.fft_conv(u, k[..., : self.seqlen], pregate, postgate, period=self.seqlen)

    def _load_from_state_dict(self, *arguments: Any, **named: Any) -> None:
        """The original saves its tables of twiddle factors in checkpoints. They are not needed, and are no error."""


class FlashDepthWiseConv1d(torch.nn.Module):
    """On `[batch, channels, length]` or, without `is_bhl`, `[batch, length, channels]`."""

    def __init__(
        self,
        channels: int,
        kernel_size: int,
        padding: int,
        weights: Tensor,
        bias: Tensor,
        is_bhl: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.d, self.k, self.padding, self.is_bhl = channels, kernel_size, padding, is_bhl
        filters = weights.detach().reshape(channels, kernel_size)
        self.weights = torch.nn.Parameter(filters if is_bhl else filters.T.clone(memory_format=torch.contiguous_format))
        self.bias = torch.nn.Parameter(bias.detach().clone())

    def forward(self, input: Tensor) -> Tensor:
        x, filters = (input, self.weights) if self.is_bhl else (input.mT, self.weights.T)
        extra = self.padding - self.k // 2
        if extra > 0:
            x = torch.nn.functional.pad(x, (extra, extra))
        y = kiln.torch.depthwise_conv1d(x, filters, self.bias)
        if extra < 0:
            y = y[..., -extra:extra]
        return y if self.is_bhl else y.mT
