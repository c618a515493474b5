"""A kernel of the library as an operator. It is loaded when first needed, from wherever `use` last said."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from torch import Tensor

from kiln.torch import _launch
from kiln.torch._autograd import FunctionRule, KernelRule, NoRule, Rule
from kiln.torch._operator import Operator, packed
from kiln.torch._plans import Plan, Planner, Values

Launch: TypeAlias = Callable[..., None]
Gradients: TypeAlias = Mapping[str, Tensor | None]


class Library(Operator):
    """Takes the kernel's arguments by name, and gives what `operator` would."""

    def __init__(
        self,
        name: str,
        backward: "Library | Callable[..., Gradients] | None" = None,
        *,
        updates: str = "",
        launch: Launch | None = None,
        extras: str = "",
        keeps: str = "",
        variant: str = "",
    ) -> None:
        """`launch` stands in for `_launch.launch`, and also takes the `extras`. It must see that every element is written.

        A `backward` that is a function takes what it `keeps` of the call, or by default what it names. `updates`, `extras`
        and `keeps` are names split by spaces. `variant` tells apart operators that share a kernel.
        """
        super().__init__(f"lib:{name} {variant}".strip(), name, tuple(updates.split()), backward is not None)
        self.extras, self._backward, self._launch, self._kept = tuple(extras.split()), backward, launch, keeps.split()

    def __call__(self, **values: Any) -> Any:
        return packed(self.run(values))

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

    def launch(self, plan: Plan, named: Values) -> None:
        named = plan.arguments(named)
        (self._launch or _launch.launch)(self.name, named.pop(plan.anchor), **named)


class _LibraryRule(KernelRule):
    """The library's backward kernels choose the types of their gradients, and take None for zeros.

    They are always asked for every gradient, so that few variants serve all models.
    """

    def __init__(self, forward: Library, backward: Library) -> None:
        super().__init__(forward, backward)
        self.needs_zeros = [name for name, one in self.pairing.incoming.items() if not one.optional]
        self._settings = [*self.pairing.settings, *self._extras]
        self.kept_outputs = tuple(name for name in self.pairing.outputs if forward.planner.parameters[name].optional)

    def settings(self, values: Values) -> Values:
        given = [name for name in self.pairing.outgoing if values.get(name) is not None]
        return {name: values[name] for name in self._settings if name in values} | {"given": given}

    def differentiate(self, named: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Mapping[str, Tensor]:
        return super().differentiate(named, gradients, [*dict.fromkeys(named.pop("given") + wanted)])


def with_backward(name: str, **options: Any) -> Library:
    """`lib:NAME`, whose gradient is `lib:NAME_backward`."""
    return Library(name, Library(f"{name}_backward", **options), **options)


def with_twin(name: str, backward: Callable[..., Gradients], **options: Any) -> tuple[Library, Library]:
    """The operator, and a twin with no gradient, from which `backward` and others may make theirs."""
    return Library(name, backward, **options), Library(name, variant="plain", **options)


def clearing(names: str, launch: Launch | None = None) -> Launch:
    """For a kernel that may leave parts of these outputs alone."""

    def launch_on_zeros(kernel: str, first: Tensor, /, **named: Any) -> None:
        for name in names.split():
            if name in named:
                named[name].zero_()
        (launch or _launch.launch)(kernel, first, **named)

    return launch_on_zeros
