"""Any kernel as a differentiable JAX function, which XLA calls through its foreign-function interface.

>>> gemm = kiln.jax.operator(kiln.Jit().load("lib:gemm"))
>>> da = jax.jit(jax.grad(lambda a, b: gemm(a, b).sum()))(a, b)
"""

import atexit
import hashlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

import kiln
from kiln._frameworks import plain_value, source_text
from kiln._gradients import Pairing
from kiln._kiln import issue_warnings, register_with_xla, survey, xla_handlers
from kiln._tapes import Taped

__all__ = ["Operator", "operator"]

_Arrays: TypeAlias = dict[str, jax.Array]
_Settings: TypeAlias = tuple[tuple[str, Any, str], ...]
"""Each name, value and text. JAX's caches compare these, and the text tells 1 from 1.0, and 0.0 from -0.0."""

_TARGET = "kiln"
_OPTIONS = ("tf32", "debug", "threads", "batch_invariant")
_PACKED = ("i4", "u4", "f4e2m1")
_DTYPES = {
    plain_value(dtype): dtype
    for names in (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64",
        "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu",
    )
    for dtype in map(jnp.dtype, names.split())
}

for _platform, _handler in xla_handlers.items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)
atexit.register(issue_warnings)  # XLA's threads cannot issue them, and a compiled program may never call Kiln again.


def _varying(arrays: Iterable[jax.Array]) -> frozenset[Any]:
    """Inside `shard_map`, the axes of the mesh along which any of them differs."""
    return frozenset().union(*(jax.typeof(array).manual_axis_type.varying for array in arrays))


def _as_operand(array: jax.Array, axes: frozenset[Any]) -> jax.Array:
    """Whole, and varying along `axes`. JAX transposes both steps, so a gradient is sharded or summed as it must be."""
    sharding = jax.typeof(array).sharding
    if any(sharding.spec):
        array = jax.reshard(array, sharding.update(spec=jax.P()))
    return jax.lax.pcast(array, tuple(sorted(axes - _varying([array]), key=str)), to="varying")


def _result_type(shape: tuple[int, ...], dtype: Any, operands: Iterable[jax.Array]) -> jax.ShapeDtypeStruct:
    if not (axes := _varying(operands)):
        return jax.ShapeDtypeStruct(shape, dtype)
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    varying = jax.sharding.ManualAxisType(varying=axes)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, manual_axis_type=varying)


class _Launcher:
    """Adds a kernel's launch to the program that JAX is tracing. python/xla_handler.h says how that is written."""

    def __init__(self, kernel: kiln.Kernel, tape: str = "") -> None:
        self.kernel, self._tape = kernel, tape
        self.parameters = {one.name: one for one in kernel.parameters}
        self.options = [name for name in _OPTIONS if name not in (*self.parameters, *kernel.sizes)]
        # Compiled and exported programs outlive the process, so the key follows from all that a pickle would hold.
        self._key = f"{kernel.name}@{hashlib.sha256(repr(kernel.__reduce__()[1]).encode()).hexdigest()[:32]}"
        register_with_xla(self._key, kernel)

    def about(self, name: str, complaint: str) -> str:
        return f"{self.kernel.name}: argument `{name}` {complaint}"

    def placeholder(self, name: str, array: jax.Array | jax.ShapeDtypeStruct) -> kiln.Placeholder:
        if array.dtype not in _DTYPES.values():
            advice = "; pass its bytes as uint8" if array.dtype in (jnp.int4, jnp.uint4, jnp.float4_e2m1fn) else ""
            raise TypeError(self.about(name, f"cannot hold {array.dtype}{advice}"))
        if any(map(jax.export.is_symbolic_dim, array.shape)):
            raise TypeError(self.about(name, f"cannot have the symbolic shape {array.shape}"))
        return kiln.Placeholder(array.dtype, array.shape)

    def result_names(self, arrays: _Arrays, named: dict[str, Any]) -> list[str]:
        """The `out` tensors, and then the `inout` ones."""
        ours = self.parameters.values()
        outputs = [one.name for one in ours if one.kind == "out" and (not one.optional or named.get(one.name))]
        return outputs + [one.name for one in ours if one.kind == "inout" and one.name in arrays]

    def describe(self, arrays: _Arrays, named: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The kernel's arguments, with a `Placeholder` for each tensor, and the options."""
        options = {name: value for name, value in named.items() if name in self.options}
        call: dict[str, Any] = {name: self.placeholder(name, array) for name, array in arrays.items()}
        is_request = {name for name, one in self.parameters.items() if one.kind == "out" and named.get(name) is True}
        call |= {name: value for name, value in named.items() if name not in (*options, *is_request)}
        outputs = [name for name in self.result_names(arrays, named) if name not in arrays]
        return call | self._outputs(call, outputs), options

    def __call__(self, arrays: _Arrays, named: dict[str, Any]) -> _Arrays:
        """In `named`, True asks for an optional output, as does a `Placeholder`, which also decides its shape."""
        names, (call, options) = self.result_names(arrays, named), self.describe(arrays, named)
        values = {name: call[name] for name, one in self.parameters.items() if name in call and not one.is_tensor}

        constants, results = self.kernel.constants(**call), []
        for name in names:
            declared, shape = self.parameters[name].type, call[name].shape
            if call[name].type in _PACKED:
                shape = (*shape[:-1], shape[-1] // 2)
                values |= {declared: call[name].type} if declared in constants else {}  # Bytes do not tell it.
            results.append(_result_type(shape, self._dtype(name, call[name].type), arrays.values()))

        filled = survey(self.kernel, **call, **options).filled
        aliases = {index: names.index(name) for index, name in enumerate(arrays) if name in names}
        # The handler walks a batch itself, but an `inout` tensor that the items share needs a copy for each.
        method = "sequential" if aliases else "expand_dims"
        found = jax.ffi.ffi_call(_TARGET, results, vmap_method=method, input_output_aliases=aliases)(
            *arrays.values(),
            kernel=self._key,
            operands=" ".join(arrays),
            results=" ".join(names),
            cleared=" ".join(name for name in names if name not in (*arrays, *filled, self._tape)),
            values=" ".join(f"{name}={source_text(value)}" for name, value in values.items()),
            options=" ".join(f"{name}={source_text(value)}" for name, value in options.items()),
        )
        return dict(zip(names, found, strict=True))

    def _outputs(self, call: dict[str, Any], names: list[str]) -> dict[str, kiln.Placeholder]:
        found = self.kernel.outputs(**call)
        for name in names:
            if name not in found:
                raise kiln.Error(self.about(name, "has a type or a size that no argument decides; give it by name"))
        return {name: found[name] for name in names}

    def _dtype(self, name: str, type_name: str) -> Any:
        dtype = _DTYPES["u8" if type_name in _PACKED else type_name]
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise kiln.Error(self.about(name, f"holds {type_name}, which JAX has only with `jax_enable_x64`"))
        return dtype


@jax.tree_util.register_static
class _Outline:
    """What the backward rule knows of a forward call, besides the arrays that are saved."""

    def __init__(self, primals: dict[str, Any], results: _Arrays) -> None:
        arrays = {name: primal.value for name, primal in primals.items()} | results
        self.types = {name: jax.ShapeDtypeStruct(one.shape, one.dtype) for name, one in arrays.items()}
        self.inputs = [*primals]
        self.for_tape: dict[str, Any] = {}
        """What the call was given besides, if it filled a tape."""
        self.wanted = [name for name in primals if primals[name].perturbed and self.is_float(name)]

    def is_float(self, name: str) -> bool:
        return bool(jnp.issubdtype(self.types[name].dtype, jnp.floating))


class _Differentiable:
    """The rules of a `custom_vjp`, from a backward kernel whose parameters are matched by name."""

    def __init__(self, forward: _Launcher, backward: kiln.Kernel | None) -> None:
        self._forward = forward
        self._backward: _Launcher | str  # or why there is none
        try:
            kernel = backward or forward.kernel.gradient()
            self._pairing, self._backward = Pairing(forward.kernel, kernel.parameters), _Launcher(kernel)
        except kiln.Error as error:
            if backward is not None:
                raise
            self._pairing, self._backward = Pairing(forward.kernel, ()), str(error)  # No gradient may ever be wanted.
        self._twin: tuple[Taped, _Differentiable] | None = None
        if backward is None and (taped := Taped.of(forward.kernel)):
            self._twin = taped, _Differentiable(_Launcher(taped.kernel, taped.name), taped.backward)
        self.function = jax.custom_vjp(lambda named, arrays: forward(arrays, named), nondiff_argnums=(0,))
        self.function.defvjp(self._run_forward, self._run_backward, symbolic_zeros=True)

    def _run_forward(self, named: dict[str, Any], primals: dict[str, Any]) -> tuple[_Arrays, tuple[_Arrays, _Outline]]:
        arrays = {name: primal.value for name, primal in primals.items()}
        if self._twin and (for_tape := self._for_tape(self._twin[0], arrays, named)):
            results, (saved, outline) = self._twin[1]._run_forward(named | for_tape, primals)
            outline.for_tape = for_tape
            del results[self._twin[0].name]
            return results, (saved, outline)
        results = self._forward(arrays, named | dict.fromkeys(self._pairing.required_outputs, True))
        known = results | arrays  # An `inout` tensor is read as it was.
        saved = {name: known[name] for name in self._pairing.inputs + self._pairing.outputs if name in known}
        asked_for = {name: results[name] for name in self._forward.result_names(arrays, named)}
        return asked_for, (saved, _Outline(primals, results))

    def _for_tape(self, taped: Taped, arrays: _Arrays, named: dict[str, Any]) -> dict[str, Any]:
        call, options = self._forward.describe(arrays, named)
        if options.get("batch_invariant") or taped.keeps_nothing(call):
            return {}
        plan = taped.plan(call, options, None if jax.default_backend() == "cpu" else 0)
        return plan.constants | {taped.size_name: plan.size} if plan and plan.size else {}

    def _run_backward(
        self, named: dict[str, Any], residuals: tuple[_Arrays, _Outline], cotangents: dict[str, Any]
    ) -> tuple[dict[str, jax.Array | None]]:
        (saved, outline), pairing = residuals, self._pairing
        if self._twin and outline.for_tape:
            return self._twin[1]._run_backward(named | outline.for_tape, residuals, cotangents)
        given = {name: one for name, one in cotangents.items() if not isinstance(one, SymbolicZero)}
        given = {name: one for name, one in given.items() if outline.is_float(name)}
        if not given or not outline.wanted:
            return (dict.fromkeys(outline.inputs),)
        if isinstance(self._backward, str):
            raise kiln.Error(self._backward)
        own = pairing.incoming | pairing.outgoing
        for name in (*given, *outline.wanted):
            if name not in own:
                raise kiln.Error(self._forward.about(name, f"has no gradient in {self._backward.kernel.name}"))

        call = pairing.settings_of(named)
        call |= {name: named[name] for name in self._backward.options if name in named.keys() & self._forward.options}
        for name, like in outline.types.items():
            if name in pairing.needs_zeros and name not in given:
                given[name] = jnp.zeros(like.shape, like.dtype)
            elif name in pairing.outgoing and (name in outline.wanted or not own[name].optional):
                call[own[name].name] = self._forward.placeholder(name, like)
        found = self._backward(saved | {own[name].name: one for name, one in given.items()}, call)
        return (dict.fromkeys(outline.inputs) | {name: found[own[name].name] for name in outline.wanted},)


class Operator:
    """What `operator` gives. It can be copied and pickled."""

    def __init__(self, kernel: kiln.Kernel, backward: kiln.Kernel | None) -> None:
        self.__name__, self._kernels = kernel.name, (kernel, backward)
        self._launcher = _Launcher(kernel)
        self._positional = [one.name for one in kernel.parameters if one.kind in ("in", "inout", "scalar")]
        if all(one.kind not in ("out", "inout") for one in kernel.parameters):
            raise kiln.Error(f"{kernel.name} has no `out` or `inout` tensor, so JAX would never run it")
        self._differentiable = _Differentiable(self._launcher, backward).function
        self._compiled = jax.jit(self._trace, static_argnums=0, inline=True)  # so that an eager call is traced once

    def __call__(self, /, *arguments: object, **named: object) -> Any:
        if len(arguments) > len(self._positional):
            takes = f"{len(self._positional)} ({', '.join(self._positional)}), and allocates its outputs"
            raise TypeError(f"{self.__name__}: too many arguments: it takes {takes}")
        for name, argument in zip(self._positional, arguments, strict=False):
            if name in named:
                raise TypeError(self._launcher.about(name, "is given twice"))
            named[name] = argument
        arrays: _Arrays = {}
        settings: dict[str, object] = {}
        for name, value in named.items():
            one = self._launcher.parameters.get(name)
            if one is not None and one.kind in ("in", "inout"):
                arrays |= {} if value is None else {name: self._array(name, value)}
            elif one is not None and one.kind == "out":
                if not isinstance(value, bool | None):
                    raise TypeError(self._launcher.about(name, "is an output, which JAX allocates; True asks for it"))
                settings |= {name: True} if value else {}
            elif value is not None:
                settings[name] = self._static(name, value)
        results = self._compiled(tuple((name, value, repr(value)) for name, value in settings.items()), arrays)
        issue_warnings()
        return results[0] if len(results) == 1 else tuple(results) or None

    def _array(self, name: str, value: Any) -> Any:
        try:
            jax.typeof(value)
        except TypeError:
            complaint = f"must be an array of JAX or NumPy, and not {type(value).__name__}"
            raise TypeError(self._launcher.about(name, complaint)) from None
        return value

    def _static(self, name: str, value: Any) -> bool | int | float | str:
        if name in ("stream", "scratch") and name not in self._launcher.parameters:
            raise TypeError(self._launcher.about(name, "comes from XLA"))
        if isinstance(value, jax.core.Tracer):
            advice = "make it static, or have the kernel take a tensor of rank 0"
            raise TypeError(self._launcher.about(name, f"is traced, and must be known when JAX compiles; {advice}"))
        if name in self._launcher.options and name != "threads":
            return bool(value)
        if not isinstance(value, type) and hasattr(value, "item") and value.ndim == 0:
            value = value.item()
        try:
            return value if isinstance(value, bool | str) else plain_value(value)
        except TypeError:
            raise TypeError(self._launcher.about(name, f"cannot be a {type(value).__name__}")) from None

    def _trace(self, settings: _Settings, arrays: _Arrays) -> list[jax.Array]:
        axes = _varying(arrays.values())
        arrays = {name: _as_operand(array, axes) for name, array in arrays.items()}
        named = {name: value for name, value, _ in settings}
        results = self._differentiable(named, arrays)
        return [results[name] for name in self._launcher.result_names(arrays, named)]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator, self._kernels

    def __repr__(self) -> str:
        return f"<kiln.jax.operator {self.__name__}>"


def operator(kernel: kiln.Kernel, backward: kiln.Kernel | None = None) -> Operator:
    """A differentiable function that takes the kernel's inputs and scalars, and gives its outputs.

    Compile-time parameters go by name, as does a size that only an output has. `NAME=True` asks for an optional output.
    The final values of `inout` tensors follow the outputs. The gradient comes from `backward`, or else is the
    kernel's own.
    """
    for name, one in (("kernel", kernel), ("backward", kernel if backward is None else backward)):
        if not isinstance(one, kiln.Kernel):
            raise TypeError(f"`{name}` must be a kiln.Kernel, and not {type(one).__name__}")
    return Operator(kernel, backward)
