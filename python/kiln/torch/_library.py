"""A kernel of the library as an operator."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from kiln.torch._autograd import FunctionRule, Gradients, KernelRule, Rule
from kiln.torch._operator import Operator
from kiln.torch._plans import Planner, Traits
from kiln.torch._settings import Ambient, load


def library(
    key: str,
    backward: Operator | Callable[..., Gradients] | None = None,
    *,
    takes: str = "",
    updates: str = "",
    autocasts: bool = False,
    takes_integers: bool = False,
    fills: Mapping[str, float] | None = None,
    follows: Ambient | None = None,
    functions: str = "",
    carries: str = "",
    kind: Callable[..., Operator] = Operator,
) -> Operator:
    """`operator` of `lib:NAME`, which is loaded when first needed. It takes its arguments by name.

    `key` is `NAME`, and more words if operators share a kernel. The other strings hold names, split by spaces. A call
    `carries` arguments that are not for this kernel. With `autocasts`, its first tensor takes autocast's type.
    """
    name = key.split()[0]
    traits = Traits(fills or {}, follows, takes_integers, functions.split())

    def new_planner() -> Planner:
        return Planner(load(name), [*functions.split(), *carries.split()], traits)

    def new_rule(forward: Operator) -> Rule:
        assert backward is not None
        if isinstance(backward, Operator):
            return KernelRule(forward, backward, in_full=True)
        return FunctionRule(forward, backward, takes.split())

    return kind(f"lib:{key}", name, new_planner, None if backward is None else new_rule, updates.split(), autocasts)


def with_backward(name: str, autocasts: bool = False) -> Operator:
    """`lib:NAME`, whose gradient is `lib:NAME_backward`."""
    return library(name, library(f"{name}_backward"), autocasts=autocasts)


def all_gradients(backward: Operator, **values: Any) -> dict[str, Tensor]:
    """Runs a backward kernel for each tensor that is given. Its output `dx` goes by the name `x`."""
    outputs = backward.planner.outputs
    values |= {f"d{name}": True for name, value in values.items() if value is not None and f"d{name}" in outputs}
    names = [name[1:] for name in backward.result_names(values)]
    return dict(zip(names, backward.run(values), strict=True))
