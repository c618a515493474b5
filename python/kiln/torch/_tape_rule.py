"""A derived gradient, whose forward call fills a tape wherever that pays."""

from typing import TYPE_CHECKING, Any, TypeAlias

from torch import Tensor

from kiln._tapes import Taped
from kiln.torch._autograd import KernelRule, Recording, Rule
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
        self._never_taped: dict[int, Recording] = {}  # by plan, since for small kernels the host's time counts most

    def recording_of(self, values: Values) -> tuple[Recording, Values]:
        try:
            plan = self.forward.planner.plan(values)
            if recording := self._never_taped.get(id(plan)):
                return recording, values
            taped_call = self._with_tape(plan, values)
        except (AttributeError, IndexError, RuntimeError, TypeError):
            taped_call = None  # The launch names a wrong argument. A size that depends on data cannot be compared.
        return super().recording_of(values) if taped_call is None else self._twin.recording_of(taped_call)

    def _with_tape(self, plan: Plan, values: Values) -> Values | None:
        """The call as the twin takes it, if a tape pays."""
        key = id(plan), values[plan.anchor].device, plan.ambient and plan.ambient.read()
        if key not in self._tapes:
            if self._taped.keeps_nothing(plan.example):
                self._never_taped[id(plan)] = Recording(self, values)
                return None
            self._tapes[key] = self._new_tape(plan, values[plan.anchor])
        tape = self._tapes[key]
        if tape is None or values.get("batch_invariant", is_batch_invariant()) or not (size := tape[1](values)):
            return None
        return {**values, **tape[0], self._taped.size_name: size}

    def _new_tape(self, plan: Plan, anchor: Tensor) -> _Tape | None:
        options = {plan.ambient.name: plan.ambient.read()} if plan.ambient and anchor.is_cuda else {}
        found = self._taped.plan(plan.example, options, anchor.get_device() if anchor.is_cuda else None)
        try:
            return found and (found.constants, reader(found.formula, plan.readers))
        except KeyError:
            return None
