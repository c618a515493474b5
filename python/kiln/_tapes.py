"""Lets a forward call keep what its backward kernel would take long to work out again. It imports no framework."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kiln._gradients import Pairing
from kiln._kiln import Error, Kernel, Placeholder, price_candidates, tape_size, with_tape
from kiln._signatures import Formula


class TapePlan(NamedTuple):
    constants: dict[str, Any]
    """The two kernels agree on the tape's layout only if both are given these."""
    formula: Formula
    """Of the tape's size. Where that is 0, the kernel without a tape is the one to call."""
    size: int
    """For the call that was planned."""


class Taped:
    """A kernel's twin, whose last output is the tape. A call gives the size of that by name.

    Its tiles may differ from the kernel's, and so its rounding. So it is not for a call that is batch-invariant.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.backward = kernel, kernel.gradient()
        self.size_name = kernel.sizes[-1]
        self.name = [one.name for one in kernel.parameters if one.is_tensor][-1]

    @staticmethod
    def of(plain: Kernel) -> "Taped | None":
        try:
            kernel = with_tape(plain)
            return None if kernel is None else Taped(kernel)
        except Error:  # It has all the parameters that a kernel may.
            return None

    def keeps_nothing(self, call: Mapping[str, Any]) -> bool:
        """At any size and on any device, for these types and compile-time values. Such a call needs no `plan`."""
        try:
            return tape_size(self.kernel, **self._with_some_tape(call))[0] == 0
        except Error:  # The plain kernel reports it.
            return True

    def plan(self, call: Mapping[str, Any], options: Mapping[str, Any], gpu: int | None) -> TapePlan | None:
        """Serves every call of these types and compile-time values. `call` has a `Placeholder` for each tensor."""
        call = self._with_some_tape(call)
        try:
            forward = price_candidates(self.kernel, gpu, **call, **options)
            backward = price_candidates(self.backward, gpu, **self._backward_call(call), **options)
            prices = {values: forward[values] + backward[values] for values in forward if values in backward}
            if not prices:
                return None
            names = [one.name for one in self.kernel.parameters if one.kind == "constant"]
            cheapest, settled = min(prices, key=prices.__getitem__), self.kernel.constants(**call)
            constants = {name: value for name, value in zip(names, cheapest, strict=True) if name not in settled}
            return TapePlan(constants, *tape_size(self.kernel, **call | constants))
        except Error:  # The plain kernels report it, if it bears on the gradients that are wanted.
            return None

    def _with_some_tape(self, call: Mapping[str, Any]) -> dict[str, Any]:
        return {**call, self.name: Placeholder("i32", [64])}

    def _backward_call(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """One that asks for every gradient."""
        pairing = Pairing(self.kernel, self.backward.parameters)
        likes = {name: name for name in pairing.inputs + pairing.outputs if name in call}
        for name, one in (pairing.incoming | pairing.outgoing).items():
            if name in call and (name in pairing.incoming or call[name].type.startswith(("f", "bf"))):
                likes[one.name] = name
        tensors = {own: Placeholder(call[name].type, call[name].shape) for own, name in likes.items()}
        return tensors | pairing.settings_of(call)
