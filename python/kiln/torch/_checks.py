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
        required = [name for name in names if parameters[name].annotation is Tensor]
        optional = [name for name in names if parameters[name].annotation == Tensor | None]

        @functools.wraps(function)
        def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            meta, real = "", ""
            for name, value in [*zip(names, arguments), *named.items()]:
                if name not in required and (name not in optional or value is None):
                    continue
                if not isinstance(value, Tensor):
                    raise TypeError(f"`{name}` must be a PyTorch tensor, and not {type(value).__name__}")
                if not value.is_floating_point() and name not in (complexes if value.is_complex() else integers):
                    raise TypeError(f"`{name}` cannot hold {value.dtype}")
                meta, real = (name, real) if value.is_meta else (meta, name)
            if meta and real:  # PyTorch would run no kernel, and give uninitialised memory.
                raise ValueError(f"`{meta}` is on the meta device, and `{real}` is not")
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
