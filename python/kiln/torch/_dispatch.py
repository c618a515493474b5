"""The custom operators through which PyTorch's tracers and transforms see every kernel.

A graph holds a call as the key of its `Operator`, a text with the names and the fixed values, and lists of the rest:

    kiln::run("norm 5f1c…", "x weight\\n\\neps\\nRMS=True", [x, weight], [], [1e-5])

`kiln::run` is pure. A kernel that updates tensors in place is `kiln::allocate` and then `kiln::launch_into`, since
PyTorch cannot trace an operator that both changes its arguments and gives a list.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

import kiln
from kiln._frameworks import is_tracing, plain_value
from kiln.torch._autograd import NoRule, needs_gradient, recorded
from kiln.torch._plans import ANCHOR, Values
from kiln.torch._tensors import TYPE_NAMES

if TYPE_CHECKING:
    from kiln.torch._operator import Operator

OPERATORS: dict[str, "Operator"] = {}
BACKWARD, TAPED = " backward", " taped"
"""These end the keys of an operator's backward kernel, and of its twin that fills a tape."""

_CALL = "str key, str form, Tensor[] tensors, SymInt[] integers, float[] reals"
_library: Any = torch.library.Library("kiln", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(f"run({_CALL}) -> Tensor[]")
_library.define(f"allocate({_CALL}) -> Tensor[]")
_library.define(f"launch_into({_CALL}, Tensor(a!)[] written) -> ()")
_RUN, _ALLOCATE, _LAUNCH = (getattr(torch.ops.kiln, name).default for name in ("run", "allocate", "launch_into"))


def needs_pure_operators() -> bool:
    """The transforms cannot follow `launch_into`, and `torch.jit.trace` would drop it as dead code."""
    return (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (not torch.compiler.is_dynamo_compiling() and _is_tracing())
    )


def is_watched() -> bool:
    """Whether anything but autograd must see this thread's operations. A default device, which is a mode, need not."""
    return bool(
        _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
        or (_is_torch_function_mode_enabled() and is_tracing())
    )


def is_memory(tensor: Tensor) -> bool:
    """Whether its value is what lies at its address."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or not torch._C._has_storage(tensor):
        return False
    return not (tensor.is_meta or tensor.is_neg() or tensor._is_zerotensor() or torch._is_functional_tensor(tensor))


# `torch.compile` traces these two.


def run(operator: "Operator", values: Values, purely: bool) -> list[Tensor]:
    updated = [] if purely else operator.updated(values)
    results: list[Tensor] = (_ALLOCATE if updated else _RUN)(*_encode(operator, values))
    if updated:
        rest = {name: True if name in updated else value for name, value in values.items()}
        _LAUNCH(*_encode(operator, rest), [*results, *[values[name] for name in updated]])
    return results


def _encode(operator: "Operator", values: Values) -> tuple[str, str, list[Tensor], list[Any], list[Any]]:
    tensors, integers, reals, fixed = {}, {}, {}, []
    for name, value in values.items():
        if value is None:
            continue
        if isinstance(value, Tensor):
            tensors[name] = value
        elif isinstance(value, (float, torch.SymFloat)):
            reals[name] = value
        elif isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool) and _fits(value):
            integers[name] = value
        elif isinstance(value, (bool, int, str, torch.dtype)):
            fixed.append(f"{name}={TYPE_NAMES.get(value, value)!r}")
        else:
            return _encode(operator, {**values, name: plain_value(value)})
    form = "\n".join([" ".join([*tensors]), " ".join([*integers]), " ".join([*reals]), *fixed])
    return operator.key, form, [*tensors.values()], [*integers.values()], [*reals.values()]


def _fits(integer: Any) -> bool:
    return isinstance(integer, torch.SymInt) or -(2**62) < integer < 2**63


@functools.lru_cache(maxsize=1024)
def _parse(form: str) -> tuple[list[str], Values]:
    lines = form.split("\n")
    fixed = {name: ast.literal_eval(text) for name, _, text in (line.partition("=") for line in lines[3:])}
    return " ".join(lines[:3]).split(), fixed


def _operator_of(key: str) -> "Operator":
    if key not in OPERATORS and key.endswith((BACKWARD, TAPED)):  # A graph from a cache needs it before any call did.
        _operator_of(key.rpartition(" ")[0]).rule  # noqa: B018
    if key not in OPERATORS:
        raise kiln.Error(f"this graph calls `{key}`; first make that operator, from the same kernel and `Jit` options")
    return OPERATORS[key]


def _decode(
    key: str, form: str, tensors: list[Tensor], integers: list[int], reals: list[float], written: Sequence[Tensor] = ()
) -> tuple["Operator", Values]:
    """Of `written` it takes the `inout` tensors."""
    operator, (names, fixed) = _operator_of(key), _parse(form)
    values = dict(zip(names, [*tensors, *integers, *reals], strict=True)) | fixed
    for name, tensor in zip(names, tensors, strict=False):
        if tensor.dim() == 0 and type(tensor) is Tensor and operator.planner.is_extent(name):
            values[name] = tensor.item()  # Under `torch.jit.trace`, extents are tensors.
    if written:
        values |= zip(reversed(operator.updated(values)), reversed(written), strict=False)
    return operator, values


def _run(*call: Any) -> list[Tensor]:
    operator, values = _decode(*call)
    return operator.compute_purely(values)


def _allocate(*call: Any) -> list[Tensor]:
    operator, values = _decode(*call)
    return [*operator.allocate(values).values()]


def _launch(*call: Any) -> None:
    operator, values = _decode(*call)
    outputs = dict(zip(operator.planner.output_names(values), call[-1], strict=False))
    operator.launch(values, outputs)


def _allocate_fake(*call: Any, purely: bool = False) -> list[Tensor]:
    """PyTorch also calls this if any tensor is on the meta device."""
    operator, values = _decode(*call)
    devices = {value.device: name for name, value in values.items() if isinstance(value, Tensor) and name != ANCHOR}
    if len(devices) > 1:
        tensors = [f"`{name}` is on {value.device}" for name, value in values.items() if isinstance(value, Tensor)]
        raise kiln.Error(f"{operator.name}: the tensors must be on one device, but {', '.join(tensors)}")
    finals = [torch.empty_like(values[name]) for name in operator.updated(values) if purely]
    return [*operator.allocate(operator.planner.specialised(values)).values(), *finals]


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _with_autograd(op: Any, keys: DispatchKeySet, *call: Any) -> list[Tensor]:
    operator, values = _decode(*call)
    # PyTorch would drop the tangents, which gives a wrong derivative.
    if forward_ad._current_level >= 0 and any(map(_has_tangent, call[2])):
        raise NotImplementedError(f"{operator.name} has no forward-mode derivative")
    has_gradients, has_tangents = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def compute(operator: "Operator", values: Values) -> list[Tensor]:
        # A node turns both modes off, and an outer transform needs them.
        with (
            torch.set_grad_enabled(has_gradients),
            forward_ad._set_fwd_grad_enabled(has_tangents),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            results: list[Tensor] = op.redispatch(keys & torch._C._after_autograd_keyset, *_encode(operator, values))
            return results

    if not needs_gradient(values):
        return compute(operator, values)
    rule = operator.rule
    if op is _ALLOCATE and operator.new_rule is not None:
        rule = NoRule(operator, f"{operator.name} updates tensors in place, and was traced with no gradient")
    with enable_single_level_autograd_function():
        return recorded(rule, compute, operator.planner.specialised(values))


_AUTOCAST_KEYS = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def _with_autocast(op: Any, key: str, form: str, tensors: list[Tensor], *rest: Any) -> Any:
    if _operator_of(key).follows_autocast:
        operator, values = _decode(key, form, tensors, *rest)
        values = operator.planner.autocast(operator.planner.specialised(values))
        tensors = [values[name] for name in _parse(form)[0][: len(tensors)]]
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS):
        return op(key, form, tensors, *rest)


def _run_batched(info: Any, axes: Any, key: str, form: str, tensors: list[Tensor], *numbers: Any) -> Any:
    """One launch for each item, since nothing says that a kernel treats any of its own axes as a batch."""
    count, pairs = int(info.batch_size), [*zip(tensors, axes[2], strict=True)]
    if count == 0:
        item = [one if axis is None else one.new_empty(one.shape[:axis] + one.shape[axis + 1 :]) for one, axis in pairs]
        results = [one.new_empty(0, *one.shape) for one in _allocate_fake(key, form, item, *numbers, purely=True)]
    else:
        items = zip(*([one] * count if axis is None else one.unbind(axis) for one, axis in pairs), strict=True)
        results = [*map(torch.stack, zip(*(_RUN(key, form, [*item], *numbers) for item in items), strict=True))]
    return results, [0] * len(results)


def _register(op: Any, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    _library.impl(op, real, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_library)
    for key in ("AutocastCPU", "AutocastCUDA"):
        _library.impl(op, functools.partial(_with_autocast, op), key)
    if op is _LAUNCH:
        _library.impl(op, torch.library.fallthrough_kernel, "Autograd")
    else:
        _library.impl(op, functools.partial(_with_autograd, op), "Autograd", with_keyset=True)


_register(_RUN, _run, functools.partial(_allocate_fake, purely=True))
_register(_ALLOCATE, _allocate, _allocate_fake)
_register(_LAUNCH, _launch, lambda *call: None)
torch.library.register_vmap(_RUN, _run_batched, lib=_library)
