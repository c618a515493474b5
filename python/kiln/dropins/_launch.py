"""Launches for the drop-ins whose callers bring the outputs, in a way that PyTorch's tracers can follow."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln._frameworks import is_tracing
from kiln.torch._dispatch import OPERATORS, is_memory


def _launch(kernel: str, named: dict[str, Any]) -> None:
    OPERATORS[f"lib:{kernel}"].start(named)


@torch.library.custom_op("kiln::launch", mutates_args=())
def _launch_on_copies(kernel: str, read: list[Tensor], written: list[Tensor], names: str, flags: str) -> list[Tensor]:
    """Gives new values for `written`. `names` are those of all the tensors, and `flags` are set."""
    results = [torch.empty_like(tensor) for tensor in written]
    tensors = dict(zip(names.split(), read + results, strict=True))
    if "state" in tensors:  # the only one that is both read and written
        tensors["state"].copy_(dict(zip(names.split(), read + written, strict=True))["state"])
    _launch(kernel, tensors | dict.fromkeys(flags.split(), True))
    return results


@_launch_on_copies.register_fake
def _(kernel: str, read: list[Tensor], written: list[Tensor], names: str, flags: str) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor in written]


def _detached(values: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: value.detach() for name, value in values.items() if isinstance(value, Tensor)}


def writing(outputs: str) -> Callable[..., None]:
    """Gives a `launch` for kernels that write the tensors named in `outputs`, and whose other values are flags."""
    output_names = outputs.split()

    def launch_traceably(kernel: str, /, **named: Any) -> None:
        tensors = [value for value in named.values() if isinstance(value, Tensor)]
        if not torch.compiler.is_compiling() and not is_tracing() and all(map(is_memory, tensors)):
            return _launch(kernel, named)  # with no copy, and without the cost of an operator
        read = _detached({name: value for name, value in named.items() if name not in output_names})
        written = _detached({name: value for name, value in named.items() if name in output_names})
        flags = [name for name, value in named.items() if not isinstance(value, Tensor) and value]
        results = _launch_on_copies(
            kernel, [*read.values()], [*written.values()], " ".join([*read, *written]), " ".join(flags)
        )
        for tensor, result in zip(written.values(), results, strict=True):
            tensor.copy_(result)

    return launch_traceably
