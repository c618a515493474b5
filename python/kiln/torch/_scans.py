"""Running sums and linear recurrences along one axis."""

from collections.abc import Callable

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_broadcast
from kiln.torch._library import Gradients, with_backward, with_twin
from kiln.torch._tensors import autocast, converted, rows, sum_type


def _along(dim: int, scan: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    if dim in (-1, 1) and tensors[0].dim() == 2 and tensors[0].shape == tensors[-1].shape:
        return scan(*tensors)
    moved = [tensor.movedim(dim, -1) for tensor in torch.broadcast_tensors(*tensors)]  # type: ignore[no-untyped-call]
    return scan(*map(rows, moved)).view(moved[0].shape).movedim(-1, dim)


def _cumsum_backward(dy: Tensor, REVERSE: bool, wanted: list[str], starts: Tensor | None = None) -> Gradients:
    if starts is None:
        return {"x": _plain_cumsum(x=dy, REVERSE=not REVERSE)}
    # The gradient runs the other way, and so starts where each segment ended.
    return {"x": _plain_segmented(x=dy, starts=starts.roll(1 if REVERSE else -1, 1), REVERSE=not REVERSE)}


_cumsum, _plain_cumsum = with_twin("cumsum", _cumsum_backward)
_segmented, _plain_segmented = with_twin("segmented_cumsum", _cumsum_backward)
_recurrence = with_backward("recurrence")


@checked(may_be_integers="x starts")
def cumsum(x: Tensor, dim: int = -1, *, starts: Tensor | None = None, reverse: bool = False) -> Tensor:
    """Running sums, which begin again wherever `starts` is true. Narrow integers and 8-bit floats are widened."""
    x = autocast(x, torch.float32)
    if starts is None:
        return _along(dim, lambda x: _cumsum(x=x, REVERSE=reverse), x)
    expect_broadcast("starts", starts, "x", x)
    return _along(dim, lambda x, starts: _segmented(x=x, starts=starts, REVERSE=reverse), x, starts)


@checked()
def recurrence(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """`h[t] = a[t] h[t - 1] + b[t]`, from 0. It is worked out in f32, also for floats of 16 bits."""
    expect_broadcast("a", a, "b", b)
    a, b = autocast(a, torch.float32), autocast(b, torch.float32)
    h = _along(dim, lambda a, b: _recurrence(a=a, b=b), converted(a, sum_type(a)), converted(b, sum_type(b)))
    return converted(h, torch.promote_types(a.dtype, b.dtype))
