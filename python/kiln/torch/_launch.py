"""Where the library's kernels come from, and how any operator's kernel is launched."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kiln
from kiln._kiln import WarmCalls

OPTIONS = ("tf32", "debug", "threads", "batch_invariant")

_jit: kiln.Jit | None = None
_bundle: kiln.Bundle | None = None
_is_batch_invariant = False
_launchers: dict[object, "Launcher"] = {}
_warm_calls: list[WarmCalls] = []
_SOME_SCRATCH = torch.empty(1, device="cpu")  # Told of any, `prepare` sets none aside in Kiln's own pool.
# Once PyTorch's newer setting has been used, the older one raises.
_precision_of = getattr(torch._C, "_get_fp32_precision_getter", None)


def use(jit: kiln.Jit | None = None, bundle: kiln.Bundle | None = None, *, batch_invariant: bool = False) -> None:
    """From now on the library's operators take their code from `bundle`, and have `jit` compile what it lacks.

    With `batch_invariant`, a row of any operator's result has the same bits in any batch.
    """
    global _jit, _bundle, _is_batch_invariant
    _jit, _bundle, _is_batch_invariant = jit, bundle, batch_invariant
    _launchers.clear()
    for warm in _warm_calls:
        warm.forget()


def _allows_tf32() -> bool:
    if _precision_of is None:
        return torch.get_float32_matmul_precision() != "highest"
    return bool(_precision_of("cuda", "matmul") == "tf32")


class Ambient(NamedTuple):
    """A setting of a launch that follows one of PyTorch's."""

    name: str
    read: Callable[[], bool]


TF32 = Ambient("tf32", _allows_tf32)


def new_warm_calls(free_scalars: set[str]) -> WarmCalls:
    _warm_calls.append(WarmCalls((Tensor, torch.nn.Parameter), free_scalars))
    return _warm_calls[-1]


class Launcher:
    def __init__(self, kernel: kiln.Kernel) -> None:
        self.kernel = kernel
        self._names = [one.name for one in kernel.parameters if one.kind != "constant"]
        self._indices = [one.name for one in kernel.parameters if (one.kind, one.type) == ("in", "i32")]

    def launch(self, anchor: Tensor, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """`anchor` is on the tensors' device. A named input that must hold `i32` may hold any integers."""
        narrowed = {name: _as_i32(name, named[name]) for name in self._wide_indices(named)}
        self.kernel(*arguments, **self._options(anchor) | named | narrowed)

    def remember(
        self,
        warm: WarmCalls,
        call: dict[str, Any],
        outputs: dict[str, Tensor],
        zeroed: Collection[str],
        named: dict[str, Any],
        guard: Callable[[], bool] | None,
    ) -> None:
        """Has `warm` serve calls like this one, which made `outputs` and launched with `named`."""
        if self._wide_indices(named):
            return
        places = {name: place for place, name in enumerate([*call, *outputs]) if name in named}
        settings = self._options(next(value for value in named.values() if isinstance(value, Tensor)))
        if "scratch" in settings and self.kernel.prepare(**settings | named | {"scratch": _SOME_SCRATCH}) == 0:
            del settings["scratch"]
        settings |= {name: value for name, value in named.items() if name not in self._names}
        makers = [_maker(output, name in zeroed) for name, output in outputs.items()]
        warm.remember(
            call,
            self.kernel,
            makers,
            [places.get(name, -1) for name in self._names],
            settings,
            guard,
            guard() if guard else None,
        )

    def _wide_indices(self, named: dict[str, Any]) -> list[str]:
        given = [name for name in self._indices if isinstance(named.get(name), Tensor)]
        return [name for name in given if named[name].dtype != torch.int32 and not named[name].is_floating_point()]

    def _options(self, anchor: Tensor) -> dict[str, Any]:
        options: dict[str, Any] = {"batch_invariant": True} if _is_batch_invariant else {}
        if anchor.is_cuda and "scratch" not in self._names:
            # Scratch comes from PyTorch, whose allocator keeps all the memory that it has ever had.
            options["scratch"] = functools.partial(torch.empty, dtype=torch.uint8, device=anchor.device)
        return options


def _maker(tensor: Tensor, is_zeroed: bool) -> Callable[[], Tensor]:
    """Makes others like it, and does not keep it alive."""
    named: dict[str, Any] = {"dtype": tensor.dtype, "device": tensor.device}
    make = functools.partial(torch.empty_strided, tuple(tensor.shape), tensor.stride(), **named)
    dense = tuple(math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.dim()))
    if dense and tensor.stride() == dense:  # PyTorch parses this form sooner.
        make = functools.partial(torch.empty, *tensor.shape, **named)
    return (lambda: make().zero_()) if is_zeroed else make


def _as_i32(name: str, indices: Tensor) -> Tensor:
    """A value that does not fit is an error."""
    if indices.is_cuda:  # Here a look at the values would wait for the GPU.
        narrow = indices.new_empty(indices.shape, dtype=torch.int32)
        launch("narrow_indices", indices.reshape(-1), narrow.view(-1))
        return narrow
    narrow = indices.to(torch.int32)
    if not torch.equal(narrow.double(), indices.double()):
        raise kiln.Error(f"`{name}` holds a value that does not fit in 32 bits")
    return narrow


def load(name: str, bundle: kiln.Bundle | None = None) -> kiln.Kernel:
    global _jit
    _jit = _jit or kiln.Jit()
    return _jit.load(bundle if bundle is not None and name in bundle.kernel_names else f"lib:{name}", name)


def launcher_of(name: str, functions: Mapping[str, str] | None) -> Launcher:
    key = (name, *functions.items()) if functions else name
    if key not in _launchers:
        kernel = load(name, _bundle)
        _launchers[key] = Launcher(kernel.specialize(**functions) if functions else kernel)
    return _launchers[key]


def launch(
    name: str, first: Tensor, /, *rest: object, functions: Mapping[str, str] | None = None, **named: object
) -> None:
    """Runs `lib:NAME`, with text for its `fn` parameters."""
    launcher_of(name, functions).launch(first, (first, *rest), named)
