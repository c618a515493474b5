"""Where the library's kernels come from, and the settings that every launch follows."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

import kiln

if TYPE_CHECKING:
    from kiln.torch._operator import Operator

ALIVE: "weakref.WeakSet[Operator]" = weakref.WeakSet()
"""Their warm calls hold on to the settings."""

_jit: kiln.Jit | None = None
_bundle: kiln.Bundle | None = None
_is_batch_invariant = False
# Once PyTorch's newer setting has been used, the older one raises.
_precision_of = getattr(torch._C, "_get_fp32_precision_getter", None)


def use(jit: kiln.Jit | None = None, bundle: kiln.Bundle | None = None, *, batch_invariant: bool = False) -> None:
    """From now on the library's operators take their code from `bundle`, and have `jit` compile what it lacks.

    With `batch_invariant`, a row of any operator's result has the same bits in any batch.
    """
    global _jit, _bundle, _is_batch_invariant
    _jit, _bundle, _is_batch_invariant = jit, bundle, batch_invariant
    code_of.cache_clear()
    for operator in ALIVE:
        operator.warm.forget()


def load(name: str, bundle: kiln.Bundle | None = None) -> kiln.Kernel:
    global _jit
    _jit = _jit or kiln.Jit()
    return _jit.load(bundle if bundle is not None and name in bundle.kernel_names else f"lib:{name}", name)


@functools.cache
def code_of(name: str, /, **functions: str) -> kiln.Kernel:
    """What runs `lib:NAME`, with this text for its `fn` parameters."""
    return load(name).specialize(**functions) if functions else load(name, _bundle)


def is_batch_invariant() -> bool:
    return _is_batch_invariant


def launch_options(tensor: Tensor) -> dict[str, Any]:
    options: dict[str, Any] = {"batch_invariant": True} if _is_batch_invariant else {}
    if tensor.is_cuda:  # Scratch comes from PyTorch, whose allocator keeps all the memory that it has ever had.
        options["scratch"] = functools.partial(torch.empty, dtype=torch.uint8, device=tensor.device)
    return options


def _allows_tf32() -> bool:
    if _precision_of is None:
        return torch.get_float32_matmul_precision() != "highest"
    return bool(_precision_of("cuda", "matmul") == "tf32")


class Ambient(NamedTuple):
    """An argument that follows a setting of PyTorch's."""

    name: str
    read: Callable[[], bool]


TF32 = Ambient("tf32", _allows_tf32)
