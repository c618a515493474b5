"""Small conversions that let None pass."""

from typing import TypeVar

import torch
from torch import Tensor

MaybeTensor = TypeVar("MaybeTensor", Tensor, Tensor | None)

_WIDER = {
    **dict.fromkeys((torch.bool, torch.int8, torch.uint8), torch.int32),
    **dict.fromkeys((torch.int16, torch.uint16), torch.int64),
    **dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2), torch.float32),
}


def like(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """New memory, with the axes in the same order of strides."""
    return None if tensor is None else torch.empty_like(tensor, dtype=dtype)


def converted(tensor: MaybeTensor, dtype: torch.dtype) -> MaybeTensor:
    return None if tensor is None else tensor.to(dtype)


def in_one_type(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """In a type that holds both."""
    if bias is None or bias.dtype == weight.dtype:
        return weight, bias
    dtype = torch.promote_types(weight.dtype, bias.dtype)
    return weight.to(dtype), bias.to(dtype)


def f32(tensor: MaybeTensor) -> MaybeTensor:
    return converted(tensor, torch.float32)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which the library gives sums and products of `dtype`."""
    return _WIDER.get(dtype, dtype)


def sum_type(*tensors: Tensor | None) -> torch.dtype:
    """The type in which the library works on these."""
    has_f64 = any(tensor is not None and tensor.dtype == torch.float64 for tensor in tensors)
    return torch.float64 if has_f64 else torch.float32


def autocast(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """Under autocast, a float of 16 or 32 bits in `dtype`, or by default in autocast's own."""
    if tensor is None or tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return tensor
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensor
    return tensor.to(dtype or torch.get_autocast_dtype(device))


def reals(tensor: MaybeTensor) -> MaybeTensor:
    """A complex tensor as a view in which real and imaginary parts alternate along the last axis."""
    if tensor is None or not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.resolve_conj()).flatten(-2)


def complexes(tensor: Tensor) -> Tensor:
    return torch.view_as_complex(torch.unflatten(tensor, -1, (-1, 2)))


def rows(tensor: MaybeTensor) -> MaybeTensor:
    """With all axes but the last made one."""
    return None if tensor is None else tensor[None].flatten(0, -2)
