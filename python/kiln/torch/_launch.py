"""Where the operators' kernels come from, and how they are launched."""

from collections.abc import Mapping

import torch

import kiln

_jit: kiln.Jit | None = None
_bundle: kiln.Bundle | None = None
_options: dict[str, object] = {}
_kernels: dict[tuple[object, ...], kiln.Kernel] = {}
_SOME_SCRATCH = torch.empty(1, device="cpu")  # Told of any, `prepare` sets none aside in Kiln's own pool.
_INDICES = frozenset(
    ("offsets", "query_offsets", "key_offsets", "pages", "lengths", "positions", "sequence_ids", "state_indices")
)


def use(jit: kiln.Jit | None = None, bundle: kiln.Bundle | None = None, *, batch_invariant: bool = False) -> None:
    """From now on the operators take their code from `bundle`, and have `jit` compile what it lacks.

    With `batch_invariant`, a row of a result has the same bits in any batch.
    """
    global _jit, _bundle, _options
    _jit, _bundle, _options = jit, bundle, {"batch_invariant": True} if batch_invariant else {}
    _kernels.clear()


def _load(name: str) -> kiln.Kernel:
    global _jit
    _jit = _jit or kiln.Jit()
    if _bundle is not None and name in _bundle.kernel_names:
        return _jit.load(_bundle, name)
    return _jit.load(f"lib:{name}", name)


def _as_i32(name: str, indices: object) -> object:
    """A value that does not fit is an error. Whatever holds no integers is left for the kernel to refuse."""
    if not isinstance(indices, torch.Tensor) or indices.dtype == torch.int32 or indices.is_floating_point():
        return indices
    if indices.is_cuda:  # Here a look at the values would wait for the GPU.
        narrow = indices.new_empty(indices.shape, dtype=torch.int32)
        launch("narrow_indices", indices.reshape(-1), narrow.view(-1))
        return narrow
    narrow = indices.to(torch.int32)
    if not torch.equal(narrow.double(), indices.double()):
        raise kiln.Error(f"`{name}` holds a value that does not fit in 32 bits")
    return narrow


def _specialized(name: str, functions: Mapping[str, str]) -> kiln.Kernel:
    key = (name, *functions.items())
    if key not in _kernels:
        _kernels[key] = _specialized(name, {}).specialize(**functions) if functions else _load(name)
    return _kernels[key]


def launch(
    name: str, first: torch.Tensor, /, *arguments: object, functions: Mapping[str, str] | None = None, **named: object
) -> None:
    """Runs `lib:NAME`, with text for its `fn` parameters. Indices that are given by name may have any integer type."""
    for key in _INDICES.intersection(named):
        named[key] = _as_i32(key, named[key])
    named |= _options
    kernel = _specialized(name, functions or {})
    # Scratch comes from PyTorch, whose allocator keeps all the memory that it has ever had.
    if first.is_cuda and (size := kernel.prepare(first, *arguments, **named, scratch=_SOME_SCRATCH)):
        named["scratch"] = torch.empty(size, dtype=torch.uint8, device=first.device)
    kernel(first, *arguments, **named)
