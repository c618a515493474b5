"""A kernel as a function from tensors to tensors.

A plain eager call allocates and launches at once, since PyTorch's dispatcher would cost several times as much. A call
that something traces or transforms goes through the custom operators of `_dispatch`, which come back to `compute`.
"""

import functools
import hashlib
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

import kiln
from kiln._kiln import WarmCalls
from kiln.torch import _dispatch
from kiln.torch._autograd import KernelRule, NoRule, Rule, needs_gradient, recorded
from kiln.torch._launch import OPTIONS, TF32, Ambient, Launcher, new_warm_calls
from kiln.torch._plans import ANCHOR, Plan, Planner, Values


class Operator:
    """A call is a dict by parameter name, in which True asks for an optional output. Its results are in a list."""

    extras: tuple[str, ...] = OPTIONS
    """What a call may name beyond the kernel's parameters and sizes."""
    follows_autocast = False

    def __init__(self, key: str, name: str, updates: tuple[str, ...], has_gradient: bool) -> None:
        """`key` names it in traced graphs, and `updates` are its `inout` tensors. Tracing reads nothing else of it."""
        self.key, self.name, self.updates, self.has_gradient = key, name, updates, has_gradient
        _dispatch.OPERATORS[key] = self

    @functools.cached_property
    def planner(self) -> Planner:
        raise NotImplementedError

    @functools.cached_property
    def rule(self) -> Rule:
        """How it is differentiated."""
        raise NotImplementedError

    @functools.cached_property
    def warm(self) -> WarmCalls:
        return new_warm_calls(self.planner.free_scalars)

    def ambient(self, plan: Plan, anchor: Tensor) -> Ambient | None:
        return TF32 if plan.may_use_tf32 and anchor.is_cuda and "tf32" in self.extras else None

    def start(self, anchor: Tensor, named: Values) -> Launcher | None:
        """Launches. If that was all, it gives the launcher, and leaves in `named` just what the kernel took."""
        raise NotImplementedError

    def allocate(self, values: Values) -> tuple[Plan, dict[str, Tensor]]:
        return self.planner.allocate(values)

    def launch(self, plan: Plan, values: Values, outputs: dict[str, Tensor], remembers: bool = False) -> None:
        anchor, named = values[plan.anchor], plan.arguments(values | outputs)
        ambient = self.ambient(plan, anchor)
        if ambient is not None:
            named.setdefault(ambient.name, ambient.read())
        launcher = self.start(anchor, named)
        if remembers and launcher is not None:
            zeroed = [one.name for one in plan.outputs if not one.is_filled]
            launcher.remember(self.warm, values, outputs, zeroed, named, ambient.read if ambient else None)

    def compute(self, values: Values) -> list[Tensor]:
        results = self.warm.run(values)
        if results is not None:
            return results
        plan, outputs = self.allocate(values)
        self.launch(plan, values, outputs, remembers=True)
        return [*outputs.values()]

    def compute_purely(self, values: Values) -> list[Tensor]:
        """Leaves the `inout` tensors as they are, and gives their final values after the outputs."""
        copies = self._copies(values)
        return [*self.compute(values | copies), *copies.values()]

    def result_names(self, values: Values) -> list[str]:
        """Those of `compute_purely`."""
        return self.planner.output_names(values) + self.updated(values)

    def updated(self, values: Values) -> list[str]:
        return [name for name in self.updates if values.get(name) is not None]

    def run(self, values: Values, purely: bool = False) -> list[Tensor]:
        if (
            self.updates
            and not purely
            and ((self.has_gradient and needs_gradient(values)) or _dispatch.needs_pure_operators())
        ):
            # Autograd and the transforms follow PyTorch's own writes. A backward kernel reads the values before them.
            copies = self._copies(values)
            results = self.run({**values, **copies}, purely=True)
            count = len(results) - len(copies)
            for index, name in enumerate(copies):
                values[name].copy_(results[count + index])
            return results[:count]

        if not (is_dynamo_compiling() or _dispatch.is_watched()):
            try:
                if self.follows_autocast and _is_any_autocast_enabled():
                    values = self.planner.autocast(values)
                compute = self.compute_purely if purely and self.updates else self.compute
                if needs_gradient(values):
                    return recorded(self, self.rule, compute, values)
                return compute(values)
            except (RuntimeError, TypeError):
                # A kernel refuses a tensor that is not plain memory, so only now need that be asked of each.
                if all(_dispatch.is_memory(value) for value in values.values() if isinstance(value, Tensor)):
                    raise
        return _dispatch.run(self, values, purely)

    def _copies(self, values: Values) -> dict[str, Tensor]:
        return {name: values[name].clone() for name in self.updates if isinstance(values.get(name), Tensor)}


class KernelOperator(Operator):
    """What `operator` gives. It can be copied and pickled."""

    def __init__(self, key: str, kernel: kiln.Kernel, backward: kiln.Kernel | None, is_backward: bool = False) -> None:
        parameters = kernel.parameters
        super().__init__(
            key, kernel.name, tuple(one.name for one in parameters if one.kind == "inout"), not is_backward
        )
        self.follows_autocast = not is_backward
        self.kernel, self._backward, self._launcher = kernel, backward, Launcher(kernel)
        self._positional = tuple(one.name for one in parameters if one.kind in ("in", "inout", "scalar"))
        names = {*kernel.sizes, *(one.name for one in parameters)}
        self.extras = tuple(name for name in OPTIONS if name not in names)
        self._takes_device = "device" not in names and all(
            one.optional for one in parameters if one.kind in ("in", "inout")
        )
        if backward is not None:
            self.rule = self._rule_of(backward)

    def __call__(self, /, *arguments: object, **named: Any) -> Any:
        values: Values = dict(zip(self._positional, arguments))  # noqa: B905
        values.update(named)
        if len(values) < len(arguments) + len(named):
            self._refuse(len(arguments), named)
        if self._takes_device:
            values[ANCHOR] = torch.empty(0, device=values.pop("device", None))
        results = self.run(values)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _refuse(self, count: int, named: Values) -> None:
        if count > len(self._positional):
            takes = f"{len(self._positional)} ({', '.join(self._positional)}), and allocates its outputs"
            raise TypeError(f"{self.name}: too many arguments: it takes {takes}")
        twice = next(name for name in self._positional if name in named)
        raise TypeError(f"{self.name}: argument `{twice}` is given twice")

    @functools.cached_property
    def planner(self) -> Planner:
        return Planner(self.kernel, self.extras, is_trusted=False)

    @functools.cached_property
    def rule(self) -> Rule:
        if not self.has_gradient:
            return NoRule(f"{self.name} has no gradient: Kiln's operators have no second derivatives")
        try:
            return self._rule_of(self.kernel.gradient())
        except kiln.Error as error:  # as from a bundle that lacks it. No gradient may ever be asked for.
            return NoRule(str(error), kiln.Error)

    def _rule_of(self, backward: kiln.Kernel) -> Rule:
        return KernelRule(self, KernelOperator(self.key + _dispatch.BACKWARD, backward, None, is_backward=True))

    def start(self, anchor: Tensor, named: Values) -> Launcher:
        self._launcher.launch(anchor, (), named)
        return self._launcher

    def __reduce__(self) -> tuple[Any, ...]:
        return operator, (self.kernel, self._backward)

    def __repr__(self) -> str:
        return f"<kiln.torch.operator {self.name}>"


def operator(kernel: kiln.Kernel, backward: kiln.Kernel | None = None) -> KernelOperator:
    """A differentiable function that takes the kernel's inputs and scalars, and gives its outputs.

    Compile-time parameters go by name, as does a size that only an output has. `NAME=True` asks for an optional output.
    The gradient comes from `backward`, or else from `kernel.gradient()`.
    """
    for name, one in (("kernel", kernel), ("backward", kernel if backward is None else backward)):
        if not isinstance(one, kiln.Kernel):
            raise TypeError(f"`{name}` must be a kiln.Kernel, and not {type(one).__name__}")
    # Compiled and exported graphs outlive the process, so the key follows from all that a pickle would hold.
    described = kiln.__version__, kernel.__reduce__()[1], None if backward is None else backward.__reduce__()[1]
    return KernelOperator(
        f"{kernel.name} {hashlib.sha256(repr(described).encode()).hexdigest()[:16]}", kernel, backward
    )
