"""A kernel as a function from tensors to tensors.

A plain eager call allocates and launches at once, since PyTorch's dispatcher would cost several times as much. A call
that something traces or transforms goes through the custom operators of `_dispatch`, which come back to `compute`.
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

import kiln
from kiln._kiln import WarmCalls
from kiln._tapes import Taped
from kiln.torch import _dispatch, _settings
from kiln.torch._autograd import KernelRule, NoRule, Rule, needs_gradient, recorded
from kiln.torch._plans import ANCHOR, Plan, Planner, Values
from kiln.torch._tape_rule import TapeRule
from kiln.torch._tensors import maker

_OPTIONS = ("tf32", "debug", "threads", "batch_invariant")
_HAS_WARM_CALLS = hasattr(Tensor, "__dlpack_c_exchange_api__")
_SOME_SCRATCH = torch.empty(1, device="cpu")  # Told of any, `prepare` sets none aside in Kiln's own pool.


@dataclass(eq=False, repr=False)
class Operator:
    """Inside, a call is a dict by parameter name, in which True asks for an optional output. Its results are a list.

    Tracing reads only the fields. So the planner and the rule, and with them the kernels, are made when first needed.
    """

    key: str
    """Names it in traced graphs."""
    name: str
    new_planner: Callable[[], Planner]
    new_rule: Callable[["Operator"], Rule] | None
    updates: Sequence[str]
    """Its `inout` tensors."""
    follows_autocast: bool
    positional: Sequence[str] = ()
    takes_device: bool = False
    pickled: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        self.warm = WarmCalls((Tensor, torch.nn.Parameter))
        _dispatch.OPERATORS[self.key] = self
        _settings.ALIVE.add(self)

    @functools.cached_property
    def planner(self) -> Planner:
        return self.new_planner()

    @functools.cached_property
    def rule(self) -> Rule:
        reason = f"{self.name} has no gradient here, and Kiln's operators have no second derivatives"
        return NoRule(self, reason) if self.new_rule is None else self.new_rule(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator, self.pickled

    def __repr__(self) -> str:
        return f"<kiln.torch.operator {self.name}>"

    def __call__(self, /, *arguments: object, **values: Any) -> Any:
        if len(arguments) > len(self.positional):
            takes = f"{len(self.positional)} ({', '.join(self.positional)}), and allocates its outputs"
            raise TypeError(f"{self.name}: too many arguments: it takes {takes}")
        for place, argument in enumerate(arguments):
            if (name := self.positional[place]) in values:
                raise TypeError(f"{self.name}: argument `{name}` is given twice")
            values[name] = argument
        if self.takes_device:
            values[ANCHOR] = torch.empty(0, device=values.pop("device", None))
        results = self.run(values)
        return results[0] if len(results) == 1 else tuple(results) or None

    def run(self, values: Values, purely: bool = False) -> list[Tensor]:
        if (
            self.updates
            and not purely
            and ((self.new_rule is not None and needs_gradient(values)) or _dispatch.needs_pure_operators())
        ):
            # Autograd and the transforms follow PyTorch's own writes. A backward kernel reads the values before them.
            copies = self._copies(values)
            results = self.run({**values, **copies}, purely=True)
            count = len(results) - len(copies)
            for index, name in enumerate(copies):
                values[name].copy_(results[count + index])
            return results[:count]

        if not (is_dynamo_compiling() or _dispatch.is_watched()):
            try:
                if self.follows_autocast and _is_any_autocast_enabled():
                    values = self.planner.autocast(values)
                compute = Operator.compute_purely if purely and self.updates else Operator.compute
                return recorded(self.rule, compute, values) if needs_gradient(values) else compute(self, values)
            except (RuntimeError, TypeError):
                # A kernel refuses a tensor that is not plain memory, so only now need that be asked of each.
                if all(_dispatch.is_memory(value) for value in values.values() if isinstance(value, Tensor)):
                    raise
        return _dispatch.run(self, values, purely)

    def compute(self, values: Values) -> list[Tensor]:
        results = self.warm.run(values)
        if results is None:
            outputs = self.allocate(values)
            self.launch(values, outputs, remembers=True)
            return [*outputs.values()]
        if self.updates:
            torch.autograd.graph.increment_version([values[name] for name in self.updated(values)])
        return results

    def compute_purely(self, values: Values) -> list[Tensor]:
        """Leaves the `inout` tensors as they are, and gives their final values after the outputs."""
        copies = self._copies(values)
        return [*self.compute(values | copies), *copies.values()]

    def result_names(self, values: Values) -> list[str]:
        """Those of `compute_purely`."""
        return self.planner.output_names(values) + self.updated(values)

    def updated(self, values: Values) -> list[str]:
        return [name for name in self.updates if values.get(name) is not None]

    def _copies(self, values: Values) -> dict[str, Tensor]:
        return {name: values[name].clone() for name in self.updates if isinstance(values.get(name), Tensor)}

    def allocate(self, values: Values) -> dict[str, Tensor]:
        return self.planner.allocate(values)

    def launch(self, values: Values, outputs: dict[str, Tensor], remembers: bool = False) -> None:
        plan = self.planner.plan(values)
        named = plan.arguments(values | outputs)
        ambient = plan.ambient if plan.ambient is not _settings.TF32 or values[plan.anchor].is_cuda else None
        if ambient is not None:
            named.setdefault(ambient.name, ambient.read())
        kernel, named = self.start(named)
        is_narrowed = any(named[name] is not values[name] for name in self.planner.indices if name in named)
        if remembers and _HAS_WARM_CALLS and not is_narrowed:
            self._remember(plan, values, outputs, kernel, named, ambient and ambient.read)

    def start(self, named: Values) -> tuple[kiln.Kernel, Values]:
        """Launches on tensors that are all there. Gives the kernel, and what it was called with."""
        kernel = self.planner.code(named)
        options = _settings.launch_options(next(value for value in named.values() if isinstance(value, Tensor)))
        narrowed = {name: _as_i32(name, named[name]) for name in self.planner.indices if named.get(name) is not None}
        named = {name: one for name, one in options.items() if name not in self.planner.parameters} | named | narrowed
        kernel(**named)
        return kernel, named

    def _remember(
        self, plan: Plan, call: Values, outputs: Values, kernel: kiln.Kernel, named: Values, guard: Any
    ) -> None:
        """Has `warm` serve calls like this one, for as long as `guard` gives what it does now."""
        names = _argument_names(kernel)
        places = {name: place for place, name in enumerate([*call, *outputs]) if name in named}
        settings = {name: value for name, value in named.items() if name not in names}
        if callable(settings.get("scratch")) and kernel.prepare(**named | {"scratch": _SOME_SCRATCH}) == 0:
            del settings["scratch"]
        makers = [maker(outputs[one.name], one.fill) for one in plan.outputs]
        arguments = [places.get(name, -1) for name in names]
        self.warm.remember(call, self.planner.free_scalars, kernel, makers, arguments, settings, guard)


def operator(kernel: kiln.Kernel, backward: kiln.Kernel | None = None) -> Operator:
    """A differentiable function that takes the kernel's inputs and scalars, and gives its outputs.

    Compile-time parameters go by name, as does a size that only an output has. `NAME=True` asks for an optional output.
    The gradient comes from `backward`, or else is the kernel's own. It can be copied and pickled.
    """
    for name, one in (("kernel", kernel), ("backward", kernel if backward is None else backward)):
        if not isinstance(one, kiln.Kernel):
            raise TypeError(f"`{name}` must be a kiln.Kernel, and not {type(one).__name__}")
    # Compiled and exported graphs outlive the process, so the key follows from all that a pickle would hold.
    described = kiln.__version__, kernel.__reduce__()[1], None if backward is None else backward.__reduce__()[1]
    key = f"{kernel.name} {hashlib.sha256(repr(described).encode()).hexdigest()[:16]}"

    def new_rule(forward: Operator) -> Rule:
        try:
            plain = _operator(key + _dispatch.BACKWARD, backward or kernel.gradient())
            if backward is not None or (taped := Taped.of(kernel)) is None:
                return KernelRule(forward, plain)
            twin = _operator(key + _dispatch.TAPED, taped.kernel, tape=taped.name)
            twin_rule = KernelRule(twin, _operator(twin.key + _dispatch.BACKWARD, taped.backward))
            return TapeRule(forward, plain, taped, twin_rule)
        except kiln.Error as error:  # as from a bundle that lacks it. No gradient may ever be asked for.
            if backward is not None:
                raise
            return NoRule(forward, str(error), kiln.Error)

    result = _operator(key, kernel, new_rule)
    result.pickled = kernel, backward
    if backward is not None:
        result.rule  # noqa: B018  # A kernel that does not match is refused at once.
    return result


def _operator(
    key: str, kernel: kiln.Kernel, new_rule: Callable[[Operator], Rule] | None = None, tape: str = ""
) -> Operator:
    parameters = kernel.parameters
    names = {*kernel.sizes, *(one.name for one in parameters)}
    return Operator(
        key,
        kernel.name,
        lambda: Planner(kernel, [name for name in _OPTIONS if name not in names], tape=tape),
        new_rule,
        updates=[one.name for one in parameters if one.kind == "inout"],
        follows_autocast=new_rule is not None,
        positional=[one.name for one in parameters if one.kind in ("in", "inout", "scalar")],
        takes_device="device" not in names and all(one.optional for one in parameters if one.kind in ("in", "inout")),
    )


@functools.lru_cache(maxsize=256)
def _argument_names(kernel: kiln.Kernel) -> list[str]:
    """A bundle's kernel may have fewer than the planner's."""
    return [one.name for one in kernel.parameters if one.kind != "constant"]


def _as_i32(name: str, indices: Any) -> Any:
    """Takes any integers. A value that does not fit is an error."""
    if not isinstance(indices, Tensor) or indices.dtype == torch.int32 or indices.is_floating_point():
        return indices
    if indices.is_cuda:  # Here a look at the values would wait for the GPU.
        narrow = indices.new_empty(indices.shape, dtype=torch.int32)
        _settings.code_of("narrow_indices")(indices.reshape(-1), narrow.view(-1))
        return narrow
    narrow = indices.to(torch.int32)
    if not torch.equal(narrow.double(), indices.double()):
        raise kiln.Error(f"`{name}` holds a value that does not fit in 32 bits")
    return narrow
