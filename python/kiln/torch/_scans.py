"""Running sums and linear recurrences along one axis."""

from collections.abc import Callable

import torch
from torch import Tensor

from kiln.torch._autograd import Gradients
from kiln.torch._library import library, with_backward
from kiln.torch._tensors import autocast, broadcast, converted, expect_axes, rows, sum_type


def _along(dim: int, scan: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    if dim in (-1, 1) and tensors[0].dim() == 2:
        return scan(*tensors)
    moved = [tensor.movedim(dim, -1) for tensor in tensors]
    return scan(*map(rows, moved)).view(moved[0].shape).movedim(-1, dim)


def _cumsum_backward(dy: Tensor, REVERSE: bool, wanted: list[str], starts: Tensor | None) -> Gradients:
    """A derived gradient would keep `x` and `y`, which then could not be changed in place."""
    if starts is None:
        return {"x": _plain_cumsum(x=dy, REVERSE=not REVERSE)}
    # The gradient runs the other way, and so starts where each segment ended.
    return {"x": _plain_segmented(x=dy, starts=starts.roll(1 if REVERSE else -1, 1), REVERSE=not REVERSE)}


_cumsum, _plain_cumsum = library("cumsum", _cumsum_backward, takes_integers=True), library("cumsum plain")
_segmented = library("segmented_cumsum", _cumsum_backward, takes_integers=True)
_plain_segmented = library("segmented_cumsum plain")
_recurrence = with_backward("recurrence")


def cumsum(x: Tensor, dim: int = -1, *, starts: Tensor | None = None, reverse: bool = False) -> Tensor:
    """Running sums, which begin again wherever `starts` is true. Narrow integers and 8-bit floats are widened."""
    x = autocast(x, torch.float32)
    if starts is None:
        expect_axes("x", x)
        return _along(dim, lambda x: _cumsum(x=x, REVERSE=reverse), x)
    starts, x = broadcast("starts", starts, "x", x)
    return _along(dim, lambda x, starts: _segmented(x=x, starts=starts, REVERSE=reverse), x, starts)


def recurrence(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """`h[t] = a[t] h[t - 1] + b[t]`, from 0. It is worked out in f32, also for floats of 16 bits."""
    a, b = broadcast("a", autocast(a, torch.float32), "b", autocast(b, torch.float32))
    h = _along(dim, lambda a, b: _recurrence(a=a, b=b), converted(a, sum_type(a)), converted(b, sum_type(b)))
    return converted(h, torch.promote_types(a.dtype, b.dtype))
