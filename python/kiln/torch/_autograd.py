"""The node that an operator adds to autograd's graph, and the rules by which it finds gradients."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction

from kiln._gradients import Pairing
from kiln.torch._plans import Values

if TYPE_CHECKING:
    from kiln.torch._operator import Operator


class Rule:
    saved: tuple[str, ...] = ()
    """The forward call's tensors that it reads."""
    kept_outputs: tuple[str, ...] = ()
    """Optional outputs that the forward call must make for it."""
    needs_zeros: Collection[str] = ()
    """Results whose gradient it takes even if that is zeros."""

    def settings(self, values: Values) -> Values:
        """The rest of what it needs of the forward call."""
        return {}

    def differentiate(
        self, named: Values, gradients: dict[str, Tensor], wanted: list[str]
    ) -> Mapping[str, Tensor | None]:
        """From the `saved` tensors and the `settings`, and the gradients of results, gives those of `wanted`."""
        raise NotImplementedError


class NoRule(Rule):
    """Without a node the gradient would be dropped in silence."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def differentiate(self, named: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Mapping[str, Tensor]:
        raise NotImplementedError(self._reason)


class KernelRule(Rule):
    """A backward kernel, whose parameters are matched by name."""

    def __init__(self, forward: "Operator", backward: "Operator") -> None:
        theirs = backward.planner.parameters
        self.pairing = pairing = Pairing(forward.planner.kernel, [*theirs.values()])
        self._forward, self._backward = forward, backward
        self.saved, self.needs_zeros = pairing.inputs + pairing.outputs, pairing.needs_zeros
        self.kept_outputs = tuple(
            name for name in pairing.required_outputs if forward.planner.parameters[name].optional
        )
        self._extras = [name for name in forward.extras if name in backward.extras]
        # A gradient has the type and the shape of its input, which the backward kernel need not take.
        bound = set().union(*(one.binds for one in theirs.values() if one.kind != "out" and not one.optional))
        self._unbound = [
            (own, name, axis)
            for name, one in pairing.outgoing.items()
            for axis, own in enumerate((one.type, *one.formulas), -1)
            if isinstance(own, str) and own not in bound and backward.planner.is_extent(own)
        ]

    def settings(self, values: Values) -> Values:
        settings = self.pairing.settings_of(values)
        for name in self._extras:
            if name in values:
                settings[name] = values[name]
        for own, name, axis in self._unbound:
            if values.get(name) is not None:
                settings[own] = values[name].dtype if axis < 0 else values[name].shape[axis]
        return settings

    def differentiate(self, named: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Mapping[str, Tensor]:
        own = self.pairing.incoming | self.pairing.outgoing
        for name in (*gradients, *wanted):
            if name not in own:
                raise NotImplementedError(f"{self._forward.name}: {self._backward.name} has no gradient of `{name}`")
        named |= {own[name].name: True for name in wanted} | {own[name].name: gradients[name] for name in gradients}
        results = self._backward.run(named, purely=True)
        found = dict(zip(self._backward.result_names(named), results, strict=True))
        return {name: found[own[name].name] for name in wanted}


class FunctionRule(Rule):
    """A function that takes what is `kept` of the call, `dy` for an output `y`, and `wanted`. It gives those gradients."""

    def __init__(
        self, forward: "Operator", function: Callable[..., Mapping[str, Tensor | None]], kept: list[str]
    ) -> None:
        ours = forward.planner.parameters
        self._function = function
        self.saved = tuple(name for name in kept if name in ours and ours[name].is_tensor)
        self._settings = [name for name in kept if name in ours and not ours[name].is_tensor]
        self.needs_zeros = [name for name, one in ours.items() if one.kind == "out" and not one.optional]

    def settings(self, values: Values) -> Values:
        return {name: values.get(name) for name in self._settings}

    def differentiate(
        self, named: Values, gradients: dict[str, Tensor], wanted: list[str]
    ) -> Mapping[str, Tensor | None]:
        return self._function(**named, **{f"d{name}": one for name, one in gradients.items()}, wanted=wanted)


# Unlike `Function`, this works at one level of `torch.func`'s transforms, as the nodes of PyTorch's own operators do.
class KilnOperator(_SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        operator, rule, compute, values, inputs = call
        results = compute(values)
        names = operator.result_names(values)
        # An `inout` tensor is both, and is saved as it was.
        ctx.save_for_backward(
            *[
                values[name] if name in inputs else results[names.index(name)] if name in names else None
                for name in rule.saved
            ]
        )
        ctx.set_materialize_grads(False)
        forms = [(one.shape, one.dtype, one.device) for one in results] if len(results) > 1 else ()
        ctx.call = rule, rule.settings(values), inputs, names, forms
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        rule, settings, inputs, names, forms = ctx.call
        gradients = {names[index]: one for index, one in enumerate(given) if one is not None}
        if not gradients:
            return (None,) * (1 + len(inputs))
        for index, (shape, dtype, device) in enumerate(forms):
            if given[index] is None and names[index] in rule.needs_zeros:
                gradients[names[index]] = torch.zeros(shape, dtype=dtype, device=device)
        wanted = [name for name, is_wanted in zip(inputs, ctx.needs_input_grad[1:], strict=True) if is_wanted]
        found = rule.differentiate(settings | dict(zip(rule.saved, ctx.saved_tensors, strict=True)), gradients, wanted)
        return None, *[found[name] if name in wanted else None for name in inputs]


def recorded(
    operator: "Operator", rule: Rule, compute: Callable[[Values], list[Tensor]], values: Values
) -> list[Tensor]:
    """The results of `compute`, with a node behind them."""
    added = [name for name in rule.kept_outputs if not values.get(name)] if rule.kept_outputs else ()
    if added:
        values = values | dict.fromkeys(added, True)
    inputs = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    results = KilnOperator.apply((operator, rule, compute, values, [*inputs]), *inputs.values())
    if added:
        return [one for name, one in zip(operator.result_names(values), results, strict=True) if name not in added]
    return [*results]
