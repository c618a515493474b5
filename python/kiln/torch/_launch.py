"""Where the operators' kernels come from, and how they are launched."""

import torch

import kiln

_jit: kiln.Jit | None = None
_bundle: kiln.Bundle | None = None
_kernels: dict[str, kiln.Kernel] = {}
_SOME_SCRATCH = torch.empty(1, device="cpu")  # Told of any, `prepare` sets none aside in Kiln's own pool.


def use(jit: kiln.Jit | None = None, bundle: kiln.Bundle | None = None) -> None:
    """From now on the operators take their code from `bundle`, and have `jit` compile what it lacks."""
    global _jit, _bundle
    _jit, _bundle = jit, bundle
    _kernels.clear()


def _load(name: str) -> kiln.Kernel:
    global _jit
    _jit = _jit or kiln.Jit()
    if _bundle is not None and name in _bundle.kernel_names:
        return _jit.load(_bundle, name)
    return _jit.load(f"lib:{name}", name)


def launch(name: str, first: torch.Tensor, /, *arguments: object, **named: object) -> None:
    """Runs `lib:NAME`."""
    kernel = _kernels.get(name) or _kernels.setdefault(name, _load(name))
    # Scratch comes from PyTorch, whose allocator keeps all the memory that it has ever had.
    if first.is_cuda and (size := kernel.prepare(first, *arguments, **named, scratch=_SOME_SCRATCH)):
        named["scratch"] = torch.empty(size, dtype=torch.uint8, device=first.device)
    kernel(first, *arguments, **named)
