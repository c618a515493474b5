"""Element types, and small conversions. What is no tensor of floats passes, for the operator to refuse by name."""

import functools
from collections.abc import Callable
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


def maker(tensor: Tensor, fill: float | None) -> Callable[[], Tensor]:
    """Makes others like it, and does not keep it alive."""
    shape, index = tuple(tensor.shape), tensor.get_device()
    make = functools.partial(torch.empty_strided, shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    if fill is not None:
        return lambda: make().fill_(fill)
    # Inductor's own allocators pass by the dispatcher. They use the current GPU.
    guards = torch._C._dynamo.guards
    allocate = guards._empty_strided_cuda if tensor.is_cuda else guards._empty_strided_cpu  # type: ignore[attr-defined]
    quick = functools.partial(allocate, shape, tensor.stride(), tensor.dtype)
    return (lambda: quick() if torch._C._cuda_getDevice() == index else make()) if tensor.is_cuda else quick


def expect_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    """For a tensor that must be looked at before the operator checks it. With no `ranks`, any will do."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"`{name}` must be a PyTorch tensor, and not {type(tensor).__name__}")
    if ranks and tensor.dim() not in ranks:
        raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have {' or '.join(map(str, ranks))} axes")


def expect_axes(name: str, tensor: Tensor) -> None:
    expect_rank(name, tensor)
    if tensor.dim() == 0:
        raise ValueError(f"`{name}` must have at least one axis")


def broadcast(name: str, tensor: Tensor, other_name: str, other: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank(name, tensor)
    expect_rank(other_name, other)
    if tensor.shape == other.shape:
        return tensor, other
    # `torch.compile` in PyTorch 2.7 takes any `strict` of a `zip` for true.
    for own, theirs in zip(reversed(tensor.shape), reversed(other.shape)):  # noqa: B905
        if own != theirs and own != 1 and theirs != 1:
            shapes = f"{list(tensor.shape)} of `{name}` and {list(other.shape)} of `{other_name}`"
            raise ValueError(f"the shapes {shapes} do not broadcast together")
    return torch.broadcast_tensors(tensor, other)  # type: ignore[no-untyped-call, no-any-return]


def like(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """New memory, with the axes in the same order of strides."""
    return None if tensor is None else torch.empty_like(tensor, dtype=dtype)


def converted(tensor: MaybeTensor, dtype: torch.dtype) -> MaybeTensor:
    if isinstance(tensor, Tensor) and tensor.dtype != dtype and tensor.is_floating_point():
        return tensor.to(dtype)
    return tensor


def in_one_type(first: Tensor, second: MaybeTensor) -> tuple[Tensor, MaybeTensor]:
    """In a type that holds both."""
    if not (isinstance(second, Tensor) and isinstance(first, Tensor)) or first.dtype == second.dtype:
        return first, second
    dtype = torch.promote_types(first.dtype, second.dtype)
    return (converted(first, dtype), converted(second, dtype)) if dtype.is_floating_point else (first, second)


def f32(tensor: MaybeTensor) -> MaybeTensor:
    return converted(tensor, torch.float32)


def sum_type(*tensors: Tensor | None) -> torch.dtype:
    """The type in which the library works on these."""
    for tensor in tensors:
        if isinstance(tensor, Tensor) and tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32


def widened(data: Tensor, /, **tensors: Tensor | None) -> dict[str, Tensor | None]:
    """In the type in which the library works on `data`."""
    dtype = sum_type(data)
    return {name: converted(tensor, dtype) for name, tensor in tensors.items()}


def autocast(tensor: MaybeTensor, dtype: torch.dtype | None = None) -> MaybeTensor:
    """Under autocast, a float of 16 or 32 bits in `dtype`, or by default in autocast's own."""
    if not torch._C._is_any_autocast_enabled() or not isinstance(tensor, Tensor) or tensor.dtype not in AUTOCAST_TYPES:
        return tensor
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensor
    return tensor.to(dtype or torch.get_autocast_dtype(device))


def reals(tensor: MaybeTensor) -> MaybeTensor:
    """A complex tensor as a view in which real and imaginary parts alternate along the last axis."""
    if not isinstance(tensor, Tensor) or not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.resolve_conj()).flatten(-2)


def complexes(tensor: Tensor) -> Tensor:
    return torch.view_as_complex(torch.unflatten(tensor, -1, (-1, 2)))


def rows(tensor: MaybeTensor) -> MaybeTensor:
    """With all axes but the last made one."""
    if not isinstance(tensor, Tensor) or tensor.dim() in (0, 2):
        return tensor
    return tensor.flatten(0, -2) if tensor.dim() > 2 else tensor[None]


def unrows(result: Tensor, source: Tensor) -> Tensor:
    """With the leading axes that `source` had before `rows`."""
    return result if source.dim() == 2 else result.view(*source.shape[:-1], result.shape[1])
