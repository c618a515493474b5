"""Allocates a kernel's outputs from its signature, for real sizes and for the symbolic ones of `torch.compile`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

import kiln
from kiln._kiln import survey
from kiln._signatures import Formula, names_in
from kiln.torch._settings import TF32, Ambient, code_of
from kiln.torch._tensors import AUTOCAST_TYPES, DTYPES

Values: TypeAlias = dict[str, Any]
Reader: TypeAlias = Callable[[Values], Any]

ANCHOR = "@"
"""In a call that may have no tensor, the name of an empty one that says where it runs."""

_PACKED = "f4e2m1"
_SOME_SIZE = 256  # stands in for a size that depends on data
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le")},
    "div": lambda a, b: a // b if b != 0 else 0,
    "cdiv": lambda a, b: -(-a // b) if b <= 0 else (a + b - 1) // b,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "shl": lambda a, b: a * 2**b,
    "shr": lambda a, b: a // 2**b,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
    "convert": lambda a: a + 0,
}


def _example(value: Any) -> Any:
    """A value that a symbolic number may have. Taking it does not tie the graph to it."""
    if not isinstance(value, (torch.SymInt, torch.SymFloat)):
        return value
    return _SOME_SIZE if value.node.hint is None else value.node.hint


def _fixed(value: Any) -> Any:
    """This does tie the graph to it."""
    return int(value) if isinstance(value, torch.SymInt) else value


def reader(formula: Formula, names: dict[str, Reader]) -> Reader:
    """Raises `KeyError` for a formula that Python's integers would not work out as Kiln does."""
    if isinstance(formula, str):
        return names[formula]
    if not isinstance(formula, tuple):
        return lambda values: formula
    name, result, *operands = formula
    if result != "i64" and (result != "bool" or name == "convert"):
        raise KeyError(result)
    apply, readers = _OPERATIONS[name], [reader(operand, names) for operand in operands]
    return lambda values: apply(*[read(values) for read in readers])


class Output(NamedTuple):
    name: str
    dtype: torch.dtype
    like: str | None
    """An input that has its shape. It takes that one's order of strides, as PyTorch's own results do."""
    extents: list[Reader]
    fill: float | None
    """What it starts as, if the kernel may not store every element."""


class Traits(NamedTuple):
    """What the library says of one of its kernels. Of any other, the compiler is asked."""

    fills: Mapping[str, float]
    """The outputs that are not stored in full."""
    follows: Ambient | None
    takes_integers: bool
    """For type parameters that are floats by default."""
    functions: Sequence[str]
    """Its `fn` parameters, which a call gives as text."""


class Plan(NamedTuple):
    """What calls share if they agree in types, in compile-time values and in which arguments they have."""

    anchor: str
    """One of the tensors."""
    outputs: list[Output]
    left_out: list[str]
    """What the call names and the kernel does not take."""
    packed_types: dict[str, str]
    """An output's bytes do not tell that they hold 4-bit elements."""
    ambient: Ambient | None
    example: Values
    """The first such call, with a `Placeholder` for each tensor."""
    readers: dict[str, Reader]

    def arguments(self, named: Values) -> Values:
        """Changes a call, with its outputs, into the kernel's arguments."""
        for name in self.left_out:
            del named[name]
        return named | self.packed_types if self.packed_types else named


class Planner:
    def __init__(
        self, kernel: kiln.Kernel, extras: Sequence[str], traits: Traits | None = None, tape: str = ""
    ) -> None:
        """`extras` are what a call may name beyond the kernel's parameters and sizes. A `tape` is never cleared."""
        self.kernel, self.extras, self._traits, self._tape = kernel, {*extras}, traits, tape
        self.parameters = {one.name: one for one in kernel.parameters}
        self._tensors = [one for one in self.parameters.values() if one.kind in ("in", "inout")]
        self.indices = [one.name for one in self._tensors if (one.kind, one.type) == ("in", "i32")]
        self.outputs = [name for name, one in self.parameters.items() if one.kind == "out"]
        self.optional_outputs = [name for name in self.outputs if self.parameters[name].optional]
        self._constants = {name for name, one in self.parameters.items() if one.kind == "constant"}
        scalars = {name for name, one in self.parameters.items() if one.kind == "scalar"}
        self._run_time = {*kernel.sizes, *extras, *scalars}
        in_shapes = {name for one in self.parameters.values() for formula in one.formulas for name in names_in(formula)}
        self.free_scalars = scalars - in_shapes
        self._compiled_axes: list[tuple[str, int]] = []
        seen = set()
        for one in self._tensors:
            for axis, formula in enumerate(one.formulas):
                if formula in self._constants and formula not in seen:
                    self._compiled_axes.append((one.name, axis))
                    seen.add(None if one.optional else formula)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._casts: dict[tuple[Any, ...], dict[str, torch.dtype]] = {}

    def output_names(self, values: Values) -> list[str]:
        return [name for name in self.outputs if name not in self.optional_outputs or values.get(name) is True]

    def code(self, named: Values) -> kiln.Kernel:
        """What runs a call with these arguments, from which it takes the functions."""
        if self._traits is None:
            return self.kernel
        return code_of(self.kernel.name, **{name: named.pop(name) for name in self._traits.functions if name in named})

    def is_extent(self, name: str) -> bool:
        return name in self._constants or name in self.kernel.sizes

    def allocate(self, values: Values) -> dict[str, Tensor]:
        try:
            plan = self.plan(values)
            outputs = {}
            for name, dtype, like, extents, fill in plan.outputs:
                if like is not None:
                    output = torch.empty_like(values[like], dtype=dtype)
                else:
                    shape = [read(values) for read in extents] or [()]
                    output = values[plan.anchor].new_empty(*shape, dtype=dtype)  # A list would take longer to parse.
                outputs[name] = output if fill is None else output.fill_(fill)
            return outputs
        except (ArithmeticError, AttributeError, IndexError, RuntimeError, TypeError) as error:
            failure = error
        self.kernel.outputs(**self._stand_ins(values, _example))  # It names the argument.
        raise failure

    def plan(self, values: Values) -> Plan:
        key = self._key(values)
        return self._plans.get(key) or self._plans.setdefault(key, self._new_plan(values))

    def specialised(self, values: Values) -> Values:
        """Each value of a compile-time parameter needs a graph of its own."""
        return {name: _fixed(value) if name in self._constants else value for name, value in values.items()}

    def _key(self, values: Values) -> tuple[Any, ...]:
        key: list[Any] = [*values]
        for name, value in values.items():
            key.append(value.dtype if isinstance(value, Tensor) else type(value) if name in self._run_time else value)
        for name, axis in self._compiled_axes:
            if values.get(name) is not None:
                key.append(int(values[name].shape[axis]))
        return tuple(key)

    def _stand_ins(self, values: Values, concrete: Callable[[Any], Any]) -> Values:
        """The call, as `Kernel.outputs` takes it."""
        named = {}
        for name, value in values.items():
            if value is None or name == ANCHOR or name in self.extras:
                continue
            one = self.parameters.get(name)
            if one is not None and one.kind == "out":
                if not isinstance(value, bool):
                    self._refuse(TypeError, name, "is an output, which the operator allocates; True asks for it")
            elif one is not None and one.is_tensor and not isinstance(value, Tensor):
                self._refuse(TypeError, name, f"must be a PyTorch tensor, and not {type(value).__name__}")
            elif one is None and name in ("stream", "scratch"):
                self._refuse(TypeError, name, "comes from PyTorch")
            elif isinstance(value, Tensor):
                named[name] = self._stand_in(name, value, [concrete(extent) for extent in value.shape])
            else:
                named[name] = concrete(value)
        return named

    def _stand_in(self, name: str, tensor: Tensor, shape: list[int]) -> kiln.Placeholder:
        if tensor.dtype == DTYPES.get(_PACKED):
            return kiln.Placeholder(_PACKED, [*shape[:-1], *(2 * extent for extent in shape[-1:])])
        if tensor.dtype not in DTYPES.values() or not (tensor.is_floating_point() or self._takes_integers(name)):
            self._refuse(TypeError, name, f"cannot hold {tensor.dtype}")
        is_narrowed = name in self.indices and not tensor.is_floating_point()
        return kiln.Placeholder("i32" if is_narrowed else tensor.dtype, shape)

    def _takes_integers(self, name: str) -> bool:
        """False for integers that a kernel would take, and then round its results to."""
        if self._traits is None or self._traits.takes_integers:
            return True
        declared = self.parameters.get(self.parameters[name].type)
        return declared is None or declared.default == "i32"

    def _refuse(self, error: type[Exception], name: str, reason: str) -> None:
        raise error(f"{self.kernel.name}: argument `{name}` {reason}")

    def _describe(self, named: Values, names: list[str]) -> dict[str, kiln.Placeholder]:
        found = self.kernel.outputs(**named)
        for name in names:
            if name not in found:
                given = {*named, *self.kernel.constants(**named)}.union(
                    *(one.binds for one in self._tensors if one.name in named)
                )
                open_names = [one for one in self.parameters[name].binds - given if self.is_extent(one)]
                advice = f"; give {' and '.join(sorted(open_names))} by name" if open_names else ""
                self._refuse(kiln.Error, name, f"has a type or a shape that the other arguments do not decide{advice}")
        return {name: found[name] for name in names}

    def _new_plan(self, values: Values) -> Plan:
        named = self._stand_ins(values, _example)
        described = self._describe(named, self.output_names(values))
        constants = self.kernel.constants(**named)
        given = [one for one in self._tensors if one.name in named]
        readers = self._readers(named, given, constants)
        if self._traits is None:
            found = survey(self.kernel, **named, **described)
            fills: Mapping[str, float] = {name: 0 for name in described if name not in (*found.filled, self._tape)}
            has_f32 = any(named[one.name].type == "f32" for one in given)
            ambient = TF32 if has_f32 and found.has_dot and "tf32" in self.extras else None
        else:
            fills, ambient = self._traits.fills, self._traits.follows
            ambient = None if ambient is TF32 and named[given[0].name].type != "f32" else ambient

        def is_packed(one: kiln.Parameter) -> bool:
            return constants.get(one.type, one.type) == _PACKED

        def shape_of(one: kiln.Parameter) -> list[Any]:
            return [is_packed(one), *(constants.get(extent, extent) for extent in one.extents)]

        outputs = []
        for name, output in described.items():
            one = self.parameters[name]
            alike = [other.name for other in given if shape_of(other) == shape_of(one) and not is_packed(one)]
            like = name[1:] if name[1:] in alike else alike[0] if alike else None  # `dx` is like `x`.
            extents = [self._extent(one, axis, readers, is_packed(one)) for axis in range(len(one.extents))]
            dtype = torch.uint8 if is_packed(one) else DTYPES[output.type]
            outputs.append(Output(name, dtype, like, extents, fills.get(name)))

        anchor = given[0].name if given else ANCHOR
        is_taken = {*self.parameters, *(self._traits.functions if self._traits else self.extras)} - {*self.outputs}
        left_out = [
            name for name, value in values.items() if name not in described and (value is None or name not in is_taken)
        ]
        types = [self.parameters[name].type for name in described if is_packed(self.parameters[name])]
        packed_types = {name: _PACKED for name in types if name in constants}
        return Plan(anchor, outputs, left_out, packed_types, ambient, named | described, readers)

    def _readers(self, named: Values, given: list[kiln.Parameter], constants: Values) -> dict[str, Reader]:
        """For each name that a shape may use, what gets its value from a call."""

        def constant(value: Any) -> Reader:
            return lambda values: value

        def extent(name: str, axis: int, holds_pairs: bool) -> Reader:
            return (
                (lambda values: 2 * values[name].shape[axis])
                if holds_pairs
                else lambda values: values[name].shape[axis]
            )

        readers = {name: constant(one.default) for name, one in self.parameters.items() if one.kind == "scalar"}
        readers |= {name: constant(0) for name in self.kernel.sizes}
        readers |= {name: operator.itemgetter(name) for name in named}
        for one in reversed(given):
            for axis, formula in enumerate(one.formulas):
                holds_pairs = constants.get(one.type, one.type) == _PACKED and axis == len(one.formulas) - 1
                if isinstance(formula, str):
                    readers[formula] = extent(one.name, axis, holds_pairs)
        for name, one in self.parameters.items():
            if one.kind == "scalar" and one.type.startswith(("f", "bf")):
                del readers[name]
        return readers | {name: constant(value) for name, value in constants.items() if not isinstance(value, float)}

    def _extent(self, output: kiln.Parameter, axis: int, readers: dict[str, Reader], is_packed: bool) -> Reader:
        def ask_kernel(values: Values) -> int:
            return self.kernel.outputs(**self._stand_ins(values, _fixed))[output.name].shape[axis]

        try:
            read = reader(output.formulas[axis], readers)
        except KeyError:
            read = ask_kernel
        return (lambda values: read(values) // 2) if is_packed and axis == len(output.formulas) - 1 else read

    def autocast(self, values: Values) -> Values:
        """Converts floats of 16 and 32 bits, if autocast is on for their device."""
        device = next((value.device.type for value in values.values() if isinstance(value, Tensor)), "meta")
        if device == "meta" or not torch.is_autocast_enabled(device):
            return values
        lower = torch.get_autocast_dtype(device)
        try:
            key = lower, self._key(values)
            casts = self._casts.get(key)
        except (AttributeError, IndexError, TypeError):
            return values  # `allocate` says what is wrong.
        if casts is None:
            casts = self._casts[key] = self._new_casts(values, lower)
        return values | {name: values[name].to(dtype) for name, dtype in casts.items()}

    def _new_casts(self, values: Values, lower: torch.dtype) -> dict[str, torch.dtype]:
        """As in PyTorch, matrix products take the `lower` type, and other work the widest of its operands'."""
        floats = [one for one in self._tensors if getattr(values.get(one.name), "dtype", None) in AUTOCAST_TYPES]
        widest: dict[str, torch.dtype] = {}
        for one in floats:
            dtype = values[one.name].dtype
            widest[one.type] = torch.promote_types(widest.get(one.type, dtype), dtype)
        settled = {one.type: values[one.name].dtype for one in floats if one.kind == "inout"}
        settled |= {name: values[name] for name in widest if values.get(name) is not None}
        settled = {name: DTYPES.get(value, value) for name, value in settled.items()} | DTYPES

        def casts_to(types: dict[str, torch.dtype]) -> dict[str, torch.dtype]:
            inputs = [one for one in floats if one.kind == "in" and types[one.type] in AUTOCAST_TYPES]
            return {one.name: types[one.type] for one in inputs if types[one.type] != values[one.name].dtype}

        if self._traits is not None:  # The library's first tensor is an activation.
            return casts_to(widest | settled | {self._tensors[0].type: lower})
        casts = casts_to(widest | settled)
        first = next((one.type for one in floats if one.type not in DTYPES), None)
        if first is None or first in settled:
            return casts
        named = self._stand_ins(values, _example)
        named |= {name: kiln.Placeholder(dtype, named[name].shape) for name, dtype in casts.items()}
        has_dot = survey(self.kernel, **named, **self._describe(named, self.output_names(values))).has_dot
        return casts_to(widest | settled | {first: lower}) if has_dot else casts
