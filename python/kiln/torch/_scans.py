"""Running sums and linear recurrences along one axis."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln.torch._checks import checked, expect_broadcast
from kiln.torch._operator import Launch, Results, define, result_like_input
from kiln.torch._tensors import autocast, like, rows, sum_type, widened


def _along(dim: int, scan: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    moved = [tensor.movedim(dim, -1) for tensor in torch.broadcast_tensors(*tensors)]  # type: ignore[no-untyped-call]
    return scan(*map(rows, moved)).view(moved[0].shape).movedim(-1, dim)


def _summed(launch: Launch, x: Tensor, starts: Tensor | None, REVERSE: bool) -> Tensor:
    y = like(x, widened(x.dtype))
    if starts is None:
        launch("cumsum", x, y, REVERSE=REVERSE)
    else:
        launch("segmented_cumsum", x, starts, y, REVERSE=REVERSE)
    return y


def _cumsum_backward(launch: Launch, starts: Tensor | None, REVERSE: bool, dy: Tensor, **_: Any) -> Results:
    # The gradient runs the other way, and so starts where each segment ended.
    ends = None if starts is None else starts.roll(1 if REVERSE else -1, 1)
    return {"dx": _summed(launch, dy, ends, not REVERSE)}


_cumsum = define(
    "cumsum",
    "Tensor x, Tensor? starts, bool REVERSE",
    "y",
    lambda launch, **given: {"y": _summed(launch, **given)},
    _cumsum_backward,
    gradients="x",
    unneeded=lambda values: ["x"],
)


@checked(may_be_integers="x starts")
def cumsum(x: Tensor, dim: int = -1, *, starts: Tensor | None = None, reverse: bool = False) -> Tensor:
    """Running sums, which begin again wherever `starts` is true. Narrow integers and 8-bit floats are widened."""
    if starts is not None:
        expect_broadcast("starts", starts, "x", x)
    tensors = [autocast(x, torch.float32)] + ([] if starts is None else [starts])
    return _along(dim, lambda x, starts=None: _cumsum(x, starts, reverse), *tensors)


def _recurrence_backward(launch: Launch, a: Tensor, h: Tensor, dh: Tensor, **_: Any) -> Results:
    made = {"da": like(h), "db": like(h)}
    launch("recurrence_backward", a, h, dh, **made)
    return made


_recurrence = define(
    "recurrence",
    "Tensor a, Tensor b",
    "h",
    result_like_input("recurrence", "a", "h"),
    _recurrence_backward,
    gradients="a b",
    saved="h",
    unneeded=lambda values: ["b"],
)


@checked()
def recurrence(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """`h[t] = a[t] h[t - 1] + b[t]`, from 0. It is worked out in f32, also for floats of 16 bits."""
    expect_broadcast("a", a, "b", b)
    a, b = autocast(a, torch.float32), autocast(b, torch.float32)
    h = _along(dim, _recurrence, a.to(sum_type(a)), b.to(sum_type(b)))
    return h.to(torch.promote_types(a.dtype, b.dtype))
