"""The node that an operator adds to autograd's graph, and the rules by which it finds gradients."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction

from kiln._gradients import Pairing
from kiln.torch._plans import Values

if TYPE_CHECKING:
    from kiln.torch._operator import Operator

Gradients: TypeAlias = Mapping[str, Tensor | None]


class Rule:
    saved_inputs: Sequence[str] = ()
    saved_outputs: Sequence[str] = ()
    added_outputs: Sequence[str] = ()
    """Optional outputs that the forward call must make for it."""
    borrowed: Sequence[tuple[str, str, int]] = ()
    """Its own name for a size of an input that it does not save, the input, and the axis, or -1 for the type."""
    needs_zeros: Collection[str] = ()
    """Results whose gradient it takes even if that is zeros."""

    def differentiate(self, saved: Values, call: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Gradients:
        """From the gradients of the results, gives those of the `wanted` inputs. `call` has True for each tensor."""
        raise NotImplementedError


class NoRule(Rule):
    """Without a node the gradient would be dropped in silence."""

    def __init__(self, reason: str, error: type[Exception] = NotImplementedError) -> None:
        self._reason, self._error = reason, error

    def differentiate(self, saved: Values, call: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Gradients:
        raise self._error(self._reason)


class KernelRule(Rule):
    """A backward kernel, whose parameters are matched by name."""

    def __init__(self, forward: "Operator", backward: "Operator") -> None:
        ours, theirs = forward.planner.parameters, backward.planner.parameters
        self.pairing = pairing = Pairing(forward.planner.kernel, [*theirs.values()])
        self.saved_inputs, self.saved_outputs, self.needs_zeros = pairing.inputs, pairing.outputs, pairing.needs_zeros
        self.added_outputs = [name for name in pairing.required_outputs if ours[name].optional]
        bound = set().union(*(one.binds for one in theirs.values() if one.kind != "out" and not one.optional))
        self.borrowed = [
            (own, name, axis)
            for name, one in pairing.outgoing.items()
            for axis, own in enumerate((one.type, *one.formulas), -1)
            if isinstance(own, str) and own not in bound and backward.planner.is_extent(own)
        ]
        self.own_names = {name: one.name for name, one in (pairing.incoming | pairing.outgoing).items()}
        self.extras = [name for name in forward.extras if name in backward.extras]
        self._forward, self._backward = forward, backward

    def settings(self, call: Values) -> Values:
        return self.pairing.settings_of(call) | {name: call[name] for name in self.extras if name in call}

    def differentiate(self, saved: Values, call: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Gradients:
        named, own = self.settings(call) | saved, self.own_names
        for name in (*wanted, *gradients):
            if name not in own:
                raise NotImplementedError(f"{self._forward.name}: {self._backward.name} has no gradient of `{name}`")
            named[own[name]] = gradients.get(name, True)
        results = self._backward.run(named, purely=True)
        names = self._backward.result_names(named)
        return {name: results[names.index(own[name])] for name in wanted}


class FunctionRule(Rule):
    """A function that takes what is `kept` of the call, `dy` for each output `y`, and `wanted`."""

    def __init__(self, forward: "Operator", function: Callable[..., Gradients], kept: Sequence[str]) -> None:
        ours = [one for one in forward.planner.parameters.values() if one.name in kept]
        self.saved_inputs = [one.name for one in ours if one.kind == "in"]
        self.saved_outputs = [one.name for one in ours if one.kind == "out"]
        self.needs_zeros = forward.planner.output_names({})
        self._function, self._settings = function, [one.name for one in ours if not one.is_tensor]

    def differentiate(self, saved: Values, call: Values, gradients: dict[str, Tensor], wanted: list[str]) -> Gradients:
        settings = {name: call.get(name) for name in self._settings}
        return self._function(**saved, **settings, **{f"d{name}": gradients[name] for name in gradients}, wanted=wanted)


# Unlike `Function`, this works at one level of `torch.func`'s transforms, as the nodes of PyTorch's own operators do.
# Whatever can wait is left to `backward`, which may never run.
class KilnOperator(_SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, work: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        operator, rule, compute, values, inputs = work
        results = compute(values)
        saved = [*map(values.get, rule.saved_inputs)]
        if rule.saved_outputs:
            saved += map(dict(zip(operator.result_names(values), results, strict=False)).get, rule.saved_outputs)
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        borrowed = {}
        for own, name, axis in rule.borrowed:
            if name in inputs:
                borrowed[own] = values[name].dtype if axis < 0 else values[name].shape[axis]
        forms = [(one.shape, one.dtype, one.device) for one in results] if len(results) > 1 else ()
        ctx.work = operator, rule, values | inputs, inputs, borrowed, forms
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        operator, rule, call, inputs, borrowed, forms = ctx.work
        names = operator.result_names(call)
        gradients = {names[index]: one for index, one in enumerate(given) if one is not None}
        if not gradients:
            return (None,) * (1 + len(inputs))
        for index, (shape, dtype, device) in enumerate(forms):
            if given[index] is None and names[index] in rule.needs_zeros:
                gradients[names[index]] = torch.zeros(shape, dtype=dtype, device=device)
        wanted = [name for name, is_wanted in zip(inputs, ctx.needs_input_grad[1:], strict=True) if is_wanted]
        saved = dict(zip((*rule.saved_inputs, *rule.saved_outputs), ctx.saved_tensors, strict=True))
        found = rule.differentiate(saved | borrowed, call, gradients, wanted)
        return None, *[found[name] if name in wanted else None for name in inputs]


def needs_gradient(values: Values) -> bool:
    if torch.is_grad_enabled():
        for value in values.values():
            if isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def recorded(
    operator: "Operator", rule: Rule, compute: Callable[[Values], list[Tensor]], values: Values
) -> list[Tensor]:
    """The results of `compute`, with a node behind them."""
    added = [name for name in rule.added_outputs if not values.get(name)] if rule.added_outputs else ()
    if added:
        values = values | dict.fromkeys(added, True)
    inputs, tensors = {}, []
    for name, value in values.items():
        if isinstance(value, Tensor):
            inputs[name] = True
            tensors.append(value)
    results = KilnOperator.apply((operator, rule, compute, values, inputs), *tensors)  # type: ignore[attr-defined]
    if added:
        return [one for name, one in zip(operator.result_names(values), results, strict=False) if name not in added]
    return [*results]
