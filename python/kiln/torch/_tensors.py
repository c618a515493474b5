"""Element types, and small conversions that let None pass."""

from typing import TypeVar

import torch
from torch import Tensor

from kiln._frameworks import plain_value

MaybeTensor = TypeVar("MaybeTensor", Tensor, Tensor | None)

_TORCH_NAMES = (
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 "
    "float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"
)
TYPE_NAMES = {dtype: str(plain_value(dtype)) for name in _TORCH_NAMES.split() if (dtype := getattr(torch, name, None))}
DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def like(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """New memory, with the axes in the same order of strides."""
    return None if tensor is None else torch.empty_like(tensor, dtype=dtype)


def converted(tensor: MaybeTensor, dtype: torch.dtype) -> MaybeTensor:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def in_one_type(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """In a type that holds both."""
    if bias is None or bias.dtype == weight.dtype:
        return weight, bias
    dtype = torch.promote_types(weight.dtype, bias.dtype)
    return weight.to(dtype), bias.to(dtype)


def f32(tensor: MaybeTensor) -> MaybeTensor:
    return converted(tensor, torch.float32)


def sum_type(*tensors: Tensor | None) -> torch.dtype:
    """The type in which the library works on these."""
    for tensor in tensors:
        if tensor is not None and tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32


def autocast(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """Under autocast, a float of 16 or 32 bits in `dtype`, or by default in autocast's own."""
    if not torch._C._is_any_autocast_enabled() or tensor is None or tensor.dtype not in AUTOCAST_TYPES:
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
    if tensor is None or tensor.dim() == 2:
        return tensor
    return tensor.flatten(0, -2) if tensor.dim() > 2 else tensor[None].flatten(0, -2)


def unrows(result: Tensor, source: Tensor) -> Tensor:
    """With the leading axes that `source` had before `rows`."""
    return result if source.dim() == 2 else result.view(*source.shape[:-1], result.shape[1])
