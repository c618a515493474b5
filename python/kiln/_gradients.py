"""Matches the parameters of a backward kernel with those of its forward kernel, by name. It imports no framework."""

from collections.abc import Mapping, Sequence
from typing import Any

from kiln._kiln import Error, Kernel
from kiln._signatures import Parameter


def gradient_names(kernel: Kernel) -> dict[str, str]:
    """For each tensor `x`: `dx`, with `_` appended for as long as the kernel's signature has that name."""
    parameters = kernel.parameters
    taken = {*kernel.sizes, *(parameter.name for parameter in parameters)}
    names = {}
    for parameter in parameters:
        if parameter.is_tensor:
            names[parameter.name] = f"d{parameter.name}"
            while names[parameter.name] in taken:
                names[parameter.name] += "_"
    return names


class Pairing:
    """What a backward kernel takes from a forward call, and what it gives. All keys are the forward kernel's names."""

    def __init__(self, forward: Kernel, backward: Sequence[Parameter]) -> None:
        """`backward` holds the backward kernel's `parameters`."""
        ours = {parameter.name: parameter for parameter in forward.parameters}
        theirs = {parameter.name: parameter for parameter in backward}
        gradients = {name: theirs[own] for name, own in gradient_names(forward).items() if own in theirs}
        shared = [ours[name] for name in ours if name in theirs and theirs[name].kind != "out"]

        self.inputs = tuple(one.name for one in shared if one.kind in ("in", "inout"))
        """Tensors that it takes as they were before the forward call."""
        self.outputs = tuple(one.name for one in shared if one.kind == "out")
        """Outputs that it takes as the forward call left them."""
        self.required_outputs = tuple(name for name in self.outputs if not theirs[name].optional)
        """Those of them that the forward call must make, even if its caller has no use for them."""
        self.settings = tuple(one.name for one in shared if not one.is_tensor)
        """Scalars and compile-time parameters that have the same value in both."""
        self.incoming = {name: one for name, one in gradients.items() if ours[name].kind != "in"}
        """The parameter that takes the gradient of each `out` and `inout` tensor. That of an `inout` is one too."""
        self.outgoing = {name: one for name, one in gradients.items() if ours[name].kind == "in"}
        """The `out` parameter that gives the gradient of each input."""

        implied = set().union(*(one.binds for one in ours.values() if one.is_tensor))
        self._defaults = {name: None if name in implied else ours[name].default for name in self.settings}
        # An output that is left out takes with it the sizes and types that only it has.
        from_inputs = set().union(*(ours[name].binds for name in self.inputs if not ours[name].optional))
        names = {*forward.sizes, *(name for name in ours if ours[name].kind == "constant")}
        self.needs_zeros = frozenset(
            name
            for name, one in self.incoming.items()
            if not one.optional or one.kind == "inout" or ours[name].optional or ours[name].binds & names - from_inputs
        )
        """Tensors whose gradient must be given whenever they were, if only as zeros. For others None means zeros."""

        matched = {*self.inputs, *self.outputs, *self.settings, *(one.name for one in gradients.values())}
        for one in backward:
            if one.name not in matched and not one.optional:
                raise Error(
                    f"{forward.name}: `{one.name}` of the backward kernel is neither a parameter of this kernel nor "
                    "the gradient of one"
                )
        for name, one in gradients.items():
            if one.kind != (kind := {"in": "out", "out": "in", "inout": "inout"}[ours[name].kind]):
                wanted = "an input" if kind == "in" else f"`{kind}`"
                raise Error(f"{forward.name}: `{one.name}` is the gradient of `{name}`, so it must be {wanted}")

    def settings_of(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The values of `settings`, for a forward call with these named arguments. Tensors imply the rest."""
        values = {name: default if given.get(name) is None else given[name] for name, default in self._defaults.items()}
        return {name: value for name, value in values.items() if value is not None}
