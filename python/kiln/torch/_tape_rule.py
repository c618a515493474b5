"""A derived gradient, whose forward call fills a tape wherever that pays."""

from typing import TYPE_CHECKING, Any, TypeAlias

from torch import Tensor

from kiln._tapes import Taped
from kiln.torch._autograd import KernelRule, Rule
from kiln.torch._plans import Plan, Reader, Values, reader
from kiln.torch._settings import is_batch_invariant

if TYPE_CHECKING:
    from kiln.torch._operator import Operator

_Tape: TypeAlias = tuple[Values, Reader]
"""The compile-time values to pin, and what gets its size from a call."""


class TapeRule(KernelRule):
    def __init__(self, forward: "Operator", backward: "Operator", taped: Taped, twin: Rule) -> None:
        """`twin` is the rule of the kernel that has the tape."""
        super().__init__(forward, backward)
        twin.added = {**twin.added, taped.name: True}
        self._taped, self._twin = taped, twin
        self._tapes: dict[tuple[Any, ...], _Tape | None] = {}

    def for_call(self, values: Values) -> tuple[Rule, Values]:
        try:
            plan = self.forward.planner.plan(values)
            key = id(plan), values[plan.anchor].device, plan.ambient and plan.ambient.read()
            if key not in self._tapes:
                self._tapes[key] = self._new_tape(plan, values[plan.anchor])
            tape = self._tapes[key]
            if tape is None or values.get("batch_invariant", is_batch_invariant()) or not (size := tape[1](values)):
                return self, values
        except (AttributeError, IndexError, RuntimeError, TypeError):
            return self, values  # It names a wrong argument. A size that depends on data cannot be compared.
        return self._twin, {**values, **tape[0], self._taped.size_name: size}

    def _new_tape(self, plan: Plan, anchor: Tensor) -> _Tape | None:
        options = {plan.ambient.name: plan.ambient.read()} if plan.ambient and anchor.is_cuda else {}
        found = self._taped.plan(plan.example, options, anchor.get_device() if anchor.is_cuda else None)
        try:
            return found and (found.constants, reader(found.formula, plan.readers))
        except KeyError:
            return None
