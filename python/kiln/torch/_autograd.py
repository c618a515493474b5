"""The node that an operator adds to autograd's graph, and the rules by which it finds gradients."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction

from kiln._gradients import Pairing, gradient_names
from kiln.torch._plans import Values

if TYPE_CHECKING:
    from kiln.torch._operator import Operator

Gradients: TypeAlias = Mapping[str, Tensor | None]
Compute: TypeAlias = Callable[["Operator", Values], list[Tensor]]


class Rule:
    """How a call is differentiated."""

    takes: Collection[str] = ()
    """The arguments and outputs of the call that it needs."""
    added: Mapping[str, Any] = {}
    """Arguments that it adds to the call, such as True for an optional output. The caller gets no such output."""
    needs_zeros: Collection[str] = ()
    """Results whose gradient it takes even if that is zeros."""
    borrowed: Sequence[tuple[str, str, int]] = ()
    """Its own name for a size of an input that it does not take, the input, and the axis, or -1 for the type."""

    def __init__(self, forward: "Operator") -> None:
        self.forward = forward
        """What runs the call."""
        self.gradient_names = gradient_names(forward.planner.kernel)
        self._recordings: dict[tuple[Any, ...], Recording] = {}

    def recording_of(self, values: Values) -> tuple["Recording", Values]:
        """The one that suits this call, and the call as the `forward` of its rule takes it."""
        kind = (*values, *map(type, values.values()))
        for name in self.forward.planner.optional_outputs:
            kind += (values.get(name) is True,)
        return self._recordings.get(kind) or self._recordings.setdefault(kind, Recording(self, values)), values

    def backward_pass(self, inputs: list[str], wanted: list[str], given: list[str]) -> Callable[[Values], Gradients]:
        """A function from what it takes, and the gradients of the `given` results, to those of the `wanted` inputs."""
        raise NotImplementedError


class NoRule(Rule):
    """Without a node the gradient would be dropped in silence."""

    def __init__(self, forward: "Operator", reason: str, error: type[Exception] = NotImplementedError) -> None:
        super().__init__(forward)
        self._reason, self._error = reason, error

    def backward_pass(self, inputs: list[str], wanted: list[str], given: list[str]) -> Callable[[Values], Gradients]:
        raise self._error(self._reason)


class KernelRule(Rule):
    """A backward kernel, whose parameters are matched by name."""

    def __init__(self, forward: "Operator", backward: "Operator", in_full: bool = False) -> None:
        """One that is run `in_full` gets each output that it names, and gives each gradient that it can.

        Few of its variants then serve all models. It must take None for zeros wherever a gradient is optional.
        """
        super().__init__(forward)
        ours, theirs = forward.planner.parameters, backward.planner.parameters
        self._pairing = pairing = Pairing(forward.planner.kernel, [*theirs.values()])
        self._backward, self._in_full = backward, in_full
        extras = forward.planner.extras & backward.planner.extras
        self.takes = {*pairing.inputs, *pairing.outputs, *pairing.settings, *extras}
        outputs = pairing.outputs if in_full else pairing.required_outputs
        self.added = {name: True for name in outputs if ours[name].optional}
        required = [name for name, one in pairing.incoming.items() if not one.optional]
        self.needs_zeros = required if in_full else pairing.needs_zeros
        # The kernel knows what its inputs bind, and what it works out for itself.
        known = set().union(*(one.binds for one in theirs.values() if one.kind != "out" and not one.optional))
        known |= {name for name, one in theirs.items() if one.optional and one.default is None and name not in ours}
        self.borrowed = [
            (own, name, axis)
            for name, one in pairing.outgoing.items()
            for axis, own in enumerate((one.type, *one.formulas), -1)
            if isinstance(own, str) and backward.planner.is_extent(own) and own not in known
            if name not in pairing.inputs or own not in theirs[name].binds
        ]

    def backward_pass(self, inputs: list[str], wanted: list[str], given: list[str]) -> Callable[[Values], Gradients]:
        pairing, backward, own = self._pairing, self._backward, self.gradient_names
        for name in (*wanted, *given):
            if name not in pairing.incoming and name not in pairing.outgoing:
                raise NotImplementedError(f"{self.forward.name}: {backward.name} has no gradient of `{name}`")
        asked = [name for name in (inputs if self._in_full else wanted) if name in pairing.outgoing]
        fixed = pairing.settings_of({}) | {own[name]: True for name in asked}
        results = backward.result_names(fixed | {own[name]: True for name in given})
        places = [(name, results.index(own[name])) for name in wanted]

        def differentiate(call: Values) -> Gradients:
            found = backward.run(fixed | call, purely=True)
            return {name: found[place] for name, place in places}

        return differentiate


class FunctionRule(Rule):
    """A function that takes `wanted`, `dy` for each output `y`, and what it `takes`: by default, what it names."""

    def __init__(self, forward: "Operator", function: Callable[..., Gradients], takes: Sequence[str] = ()) -> None:
        super().__init__(forward)
        self._function, self.takes = function, takes or [*inspect.signature(function).parameters]
        self.needs_zeros = forward.planner.output_names({})

    def backward_pass(self, inputs: list[str], wanted: list[str], given: list[str]) -> Callable[[Values], Gradients]:
        fixed = {**dict.fromkeys(self.takes), "wanted": wanted}
        return lambda call: self._function(**fixed | call)


class Recording:
    """What is the same for all calls with these names and these kinds of value, worked out once."""

    def __init__(self, rule: Rule, values: Values) -> None:
        self.rule = rule
        given = {name for name, value in values.items() if value is not None and value is not False}
        self.added = {name: value for name, value in rule.added.items() if name not in given}
        values = values | self.added
        self.inputs = [name for name, value in values.items() if isinstance(value, Tensor)]
        self.results = rule.forward.result_names(values)
        self.shown = [place for place, name in enumerate(self.results) if name not in self.added]
        self.zeroed = [place for place, name in enumerate(self.results) if name in rule.needs_zeros]
        tensors = [*self.inputs, *rule.forward.planner.output_names(values)]
        self.saved = {name: place for place, name in enumerate(tensors) if name in rule.takes}
        others = [name for name in values if name not in tensors and name not in rule.forward.planner.outputs]
        self.settings = [name for name in others if name in rule.takes and values[name] is not None]
        self.borrowed = [(own, name, axis) for own, name, axis in rule.borrowed if name in self.inputs]
        self.backward_pass = functools.cache(self._backward_pass)

    def _backward_pass(self, needs: tuple[bool, ...], *given: str) -> tuple[list[str], Callable[[Values], Gradients]]:
        """The names of the saved tensors and of the `given` results' gradients, and the function that takes them."""
        wanted = [name for name, is_wanted in zip(self.inputs, needs[1:], strict=True) if is_wanted]
        differentiate = self.rule.backward_pass(self.inputs, wanted, [*given])
        return [*self.saved, *(self.rule.gradient_names[name] for name in given)], differentiate


# Unlike `Function`, this works at one level of `torch.func`'s transforms, as the nodes of PyTorch's own operators do.
class KilnOperator(_SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, work: tuple[Recording, Compute, Values], *inputs: Tensor) -> tuple[Tensor, ...]:
        recording, compute, values = work
        results = (*compute(recording.rule.forward, values),)
        ctx.save_for_backward(*map((inputs + results).__getitem__, recording.saved.values()))
        ctx.set_materialize_grads(False)
        settings, forms = {}, {}
        for name in recording.settings:
            settings[name] = values[name]
        for own, name, axis in recording.borrowed:
            settings[own] = values[name].dtype if axis < 0 else values[name].shape[axis]
        if len(results) > 1:
            for place in recording.zeroed:
                forms[recording.results[place]] = results[place].shape, results[place].dtype, results[place].device
        ctx.work = recording, settings, forms
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        recording, settings, forms = ctx.work
        given = {recording.results[place]: one for place, one in enumerate(gradients) if one is not None}
        if not given:
            return (None,) * (1 + len(recording.inputs))
        for name, (shape, dtype, device) in forms.items():
            if name not in given:
                given[name] = torch.zeros(shape, dtype=dtype, device=device)
        names, differentiate = recording.backward_pass(ctx.needs_input_grad, *given)
        call = settings.copy()
        call.update(zip(names, (*ctx.saved_tensors, *given.values())))  # noqa: B905
        return None, *map(differentiate(call).get, recording.inputs)


def needs_gradient(values: Values) -> bool:
    if torch.is_grad_enabled():
        for value in values.values():
            if isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def recorded(rule: Rule, compute: Compute, values: Values) -> list[Tensor]:
    """The results of `compute`, with a node behind them."""
    recording, values = rule.recording_of(values)
    if recording.added:
        values = values | recording.added
    work = recording, compute, values
    results = KilnOperator.apply(work, *map(values.__getitem__, recording.inputs))  # type: ignore[attr-defined]
    return [results[place] for place in recording.shown] if recording.added else [*results]
