"""A kernel of the library as an operator. It is loaded when first needed, from wherever `use` last said."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from kiln.torch import _launch
from kiln.torch._autograd import FunctionRule, Gradients, KernelRule, NoRule, Rule
from kiln.torch._launch import TF32, Ambient, Launcher
from kiln.torch._operator import Operator
from kiln.torch._plans import Plan, Planner, Values

Launch: TypeAlias = Callable[..., None]


class Library(Operator):
    """Takes the kernel's arguments by name, and gives what `operator` would."""

    def __init__(
        self,
        name: str,
        backward: "Library | Callable[..., Gradients] | None" = None,
        *,
        updates: str = "",
        with_offsets: Launch | None = None,
        functions: str = "",
        extras: str = "",
        follows: Ambient | None = None,
        keeps: str = "",
        variant: str = "",
    ) -> None:
        """The strings hold names, split by spaces.

        - `with_offsets` stands in for `_launch.launch` in a call that has offsets, and leaves no element unwritten.
        - `functions` are given as text. Other `extras` are only for `with_offsets` or for the backward kernel.
        - A `backward` that is a function takes what it `keeps` of the call, or by default what it names.
        - `variant` tells apart operators that share a kernel.
        """
        super().__init__(f"lib:{name} {variant}".strip(), name, tuple(updates.split()), backward is not None)
        self._backward, self._with_offsets, self._follows, self._kept = backward, with_offsets, follows, keeps.split()
        self._functions, self.extras = functions.split(), (*functions.split(), *extras.split())

    def __call__(self, **values: Any) -> Any:
        results = self.run(values)
        return results[0] if len(results) == 1 else tuple(results) or None

    def by_name(self, **values: Any) -> dict[str, Tensor]:
        return dict(zip(self.planner.output_names(values), self.run(values), strict=True))

    @functools.cached_property
    def planner(self) -> Planner:
        return Planner(_launch.load(self.name), self.extras, is_trusted=True)

    @functools.cached_property
    def rule(self) -> Rule:
        if self._backward is None:
            return NoRule(f"{self.name} has no gradient here, and Kiln's operators have no second derivatives")
        if isinstance(self._backward, Library):
            return _LibraryRule(self, self._backward)
        return FunctionRule(self, self._backward, self._kept or [*inspect.signature(self._backward).parameters])

    def ambient(self, plan: Plan, anchor: Tensor) -> Ambient | None:
        return (
            None if self._follows is TF32 and not (anchor.is_cuda and anchor.dtype == torch.float32) else self._follows
        )

    def start(self, anchor: Tensor, named: Values) -> Launcher | None:
        functions = {name: named.pop(name) for name in self._functions if name in named}
        for name in self.extras:
            if name != "offsets":
                named.pop(name, None)
        first = next(iter(self.planner.parameters))
        rest = {name: value for name, value in named.items() if name != first}
        if self._with_offsets is not None and ("offsets" in named or "query_offsets" in named):
            self._with_offsets(self.name, anchor, functions=functions, **rest)
            return None
        _launch.launch(self.name, anchor, functions=functions, **rest)
        return _launch.launcher_of(self.name, functions)


class _LibraryRule(KernelRule):
    """The library's backward kernels choose the types of their gradients, and take None for zeros.

    They are always asked for every gradient, so that few variants serve all models.
    """

    def __init__(self, forward: Library, backward: Library) -> None:
        super().__init__(forward, backward)
        self.needs_zeros = [name for name, one in self.pairing.incoming.items() if not one.optional]
        self.added_outputs = [name for name in self.saved_outputs if forward.planner.parameters[name].optional]
        self.saved_inputs = [*self.saved_inputs, *(name for name in self.extras if name == "offsets")]
        self.borrowed = ()

    def settings(self, call: Values) -> Values:
        return {name: call[name] for name in (*self.pairing.settings, *self.extras) if name in call}

    def differentiate(self, saved: Values, call: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Gradients:
        others = [name for name in self.pairing.outgoing if call.get(name) and name not in wanted]
        return super().differentiate(saved, call, gradients, wanted + others)


def with_backward(name: str, **options: Any) -> Library:
    """`lib:NAME`, whose gradient is `lib:NAME_backward`."""
    return Library(name, Library(f"{name}_backward", **options), **options)


def with_twin(name: str, backward: Callable[..., Gradients], **options: Any) -> tuple[Library, Library]:
    """The operator, and a twin with no gradient, from which `backward` and others may make theirs."""
    return Library(name, backward, **options), Library(name, variant="plain", **options)


def clearing(names: str, **fills: float) -> Launch:
    """For a kernel that may leave parts of these outputs alone. They start as zeros, or as their `fills`."""

    def launch_on_zeros(kernel: str, first: Tensor, /, **named: Any) -> None:
        for name, value in (dict.fromkeys(names.split(), 0) | fills).items():
            if name in named:
                named[name].fill_(value)
        _launch.launch(kernel, first, **named)

    return launch_on_zeros
