"""Refuses the arguments that an operator's conversions would trip over, or hide from its kernel's own checks."""

# `torch.compile` in PyTorch 2.7 takes any `strict` of a `zip` for true.
# ruff: noqa: B905

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def checked(
    may_be_integers: str = "", may_be_complex: str = ""
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Checks the parameters that are annotated as tensors. Those that it does not name must hold real floats."""
    integers, complexes = may_be_integers.split(), may_be_complex.split()

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        parameters = inspect.signature(function).parameters
        names = list(parameters)
        is_required = {
            name: one.annotation is Tensor
            for name, one in parameters.items()
            if one.annotation in (Tensor, Tensor | None)
        }

        @functools.wraps(function)
        def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            for name, value in [*zip(names, arguments), *named.items()] if named else zip(names, arguments):
                if isinstance(value, Tensor):
                    if value.is_floating_point() or name not in is_required:
                        continue
                    if name not in (complexes if value.is_complex() else integers):
                        raise TypeError(f"`{name}` cannot hold {value.dtype}")
                elif name in is_required and (value is not None or is_required[name]):
                    raise TypeError(f"`{name}` must be a PyTorch tensor, and not {type(value).__name__}")
            return function(*arguments, **named)

        return call

    return decorate


def expect_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dim() not in ranks:
        raise ValueError(f"`{name}` has shape {list(tensor.shape)}, and must have {' or '.join(map(str, ranks))} axes")


def expect_axes(name: str, tensor: Tensor) -> None:
    if tensor.dim() == 0:
        raise ValueError(f"`{name}` must have at least one axis")


def expect_broadcast(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    for own, theirs in zip(reversed(tensor.shape), reversed(other.shape)):
        if own != theirs and own != 1 and theirs != 1:
            shapes = f"{list(tensor.shape)} of `{name}` and {list(other.shape)} of `{other_name}`"
            raise ValueError(f"the shapes {shapes} do not broadcast together")
