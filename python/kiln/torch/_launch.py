"""Where the library's kernels come from, and how any operator's kernel is launched."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import kiln

OPTIONS = ("tf32", "debug", "threads", "batch_invariant")

_jit: kiln.Jit | None = None
_bundle: kiln.Bundle | None = None
_is_batch_invariant = False
_launchers: dict[object, "Launcher"] = {}


def use(jit: kiln.Jit | None = None, bundle: kiln.Bundle | None = None, *, batch_invariant: bool = False) -> None:
    """From now on the library's operators take their code from `bundle`, and have `jit` compile what it lacks.

    With `batch_invariant`, a row of any operator's result has the same bits in any batch.
    """
    global _jit, _bundle, _is_batch_invariant
    _jit, _bundle, _is_batch_invariant = jit, bundle, batch_invariant
    _launchers.clear()


def allows_tf32(tensor: Tensor) -> bool:
    if not tensor.is_cuda:
        return False
    # Once PyTorch's newer setting has been used, the older one raises.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return torch.get_float32_matmul_precision() != "highest" if precision is None else bool(precision == "tf32")


class Launcher:
    def __init__(self, kernel: kiln.Kernel) -> None:
        self.kernel = kernel
        self._indices = [one.name for one in kernel.parameters if (one.kind, one.type) == ("in", "i32")]
        self._takes_scratch = all(one.name != "scratch" for one in kernel.parameters)

    def launch(self, anchor: Tensor, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """`anchor` is on the tensors' device. A named input that must hold `i32` may hold any integers."""
        for name in self._indices:
            indices = named.get(name)
            if isinstance(indices, Tensor) and indices.dtype != torch.int32 and not indices.is_floating_point():
                named[name] = _as_i32(name, indices)
        if _is_batch_invariant:
            named.setdefault("batch_invariant", True)
        if anchor.is_cuda and self._takes_scratch:
            # Scratch comes from PyTorch, whose allocator keeps all the memory that it has ever had.
            named["scratch"] = lambda size: anchor.new_empty(size, dtype=torch.uint8)
        self.kernel(*arguments, **named)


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


def launch(
    name: str, first: Tensor, /, *rest: object, functions: Mapping[str, str] | None = None, **named: object
) -> None:
    """Runs `lib:NAME`, with text for its `fn` parameters."""
    key = (name, *functions.items()) if functions else name
    launcher = _launchers.get(key)
    if launcher is None:
        kernel = load(name, _bundle)
        launcher = _launchers[key] = Launcher(kernel.specialize(**functions) if functions else kernel)
    launcher.launch(first, (first, *rest), named)
