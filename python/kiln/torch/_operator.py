"""Makes a custom operator, with autograd, out of functions that allocate outputs and launch kernels.

Such a function takes `launch` and then the operator's arguments by name. With a `launch` that does nothing, the same
function tells `torch.compile` the shapes and strides of the results.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln.torch import _launch
from kiln.torch._tensors import widened

Launch: TypeAlias = Callable[..., None]
Results: TypeAlias = Mapping[str, Tensor | None]
Body: TypeAlias = Callable[..., Results]


def skip_launch(*arguments: object, **named: object) -> None:
    pass


def _register(name: str, parameters: Sequence[str], results: Sequence[str], body: Body) -> Any:
    names = [parameter.split()[-1] for parameter in parameters]
    mutated = [name for name, parameter in zip(names, parameters, strict=True) if "!" in parameter]

    def run(launch: Launch, *arguments: Any) -> Tensor | tuple[Tensor, ...]:
        made = body(launch, **dict(zip(names, arguments, strict=True)))
        # An operator cannot return None, so an empty tensor stands for a result that was not asked for.
        some = next(argument for argument in arguments if isinstance(argument, Tensor))
        tensors = tuple(some.new_empty(0) if (tensor := made.get(name)) is None else tensor for name in results)
        return tensors if len(tensors) > 1 else tensors[0]

    schema = f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * len(results))})"
    operator = torch.library.custom_op(
        f"kiln::{name}", lambda *arguments: run(_launch.launch, *arguments), mutates_args=mutated, schema=schema
    )
    operator.register_fake(functools.partial(run, skip_launch))
    return operator


def _has_tangent(argument: object) -> bool:
    if not isinstance(argument, Tensor):
        return False
    return forward_ad.unpack_dual(argument).tangent is not None  # type: ignore[no-untyped-call]


def _refusing_tangents(name: str, operator: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch would drop them in silence, which gives a wrong derivative."""

    def call(*arguments: object) -> Any:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise NotImplementedError(f"kiln::{name} has no forward-mode derivative")
        return operator(*arguments)

    return call


def define(
    name: str,
    schema: str,
    results: str,
    forward: Body,
    backward: Body | None = None,
    gradients: str = "",
    saved: str = "",
    unneeded: Callable[[dict[str, Any]], Sequence[str]] = lambda values: (),
) -> Any:
    """Defines `torch.ops.kiln.NAME` and, with a `backward`, `torch.ops.kiln.NAME_backward`.

    `results`, `gradients` and `saved` are names split by spaces. `backward` takes the arguments, the `saved` results,
    `dNAME` for each result, and the list `wanted` of arguments that need a gradient. It gives `dNAME` for each of
    `gradients`. None stands for what is `unneeded`, and for a gradient of zeros, unless that is the first result's.
    """
    parameters = schema.split(", ")
    names, result_names = [parameter.split()[-1] for parameter in parameters], results.split()
    operator = _register(name, parameters, result_names, forward)
    if backward is None:
        return _refusing_tangents(name, operator)

    gradient_names = [f"d{name}" for name in gradients.split()]
    backward_parameters = [parameter.replace("Tensor ", "Tensor? ") for parameter in parameters]
    backward_parameters += [f"Tensor? {name}" for name in saved.split() + [f"d{name}" for name in result_names]]
    backward_operator = _register(
        f"{name}_backward",
        [*backward_parameters, "str wanted"],
        gradient_names,
        lambda launch, wanted, **given: backward(launch, wanted=wanted.split(), **given),
    )

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, ...]) -> None:
        outputs = _by_name(result_names, output)
        values = dict(zip(names, inputs, strict=True)) | {name: _present(outputs[name]) for name in saved.split()}
        values |= dict.fromkeys(unneeded(values))
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values.values()))
        ctx.others = [None if isinstance(value, Tensor) else value for value in values.values()]
        ctx.set_materialize_grads(False)
        first = outputs[result_names[0]]
        ctx.zeros = functools.partial(torch.zeros, first.shape, dtype=first.dtype, device=first.device)

    def differentiate(ctx: Any, first: Tensor | None, *rest: Tensor | None) -> tuple[Tensor | None, ...]:
        values = [other if kept is None else kept for kept, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        wanted = [name for name, is_wanted in zip(names, ctx.needs_input_grad, strict=True) if is_wanted]
        made = backward_operator(
            *values, ctx.zeros() if first is None else first, *map(_present, rest), " ".join(wanted)
        )
        by_name = _by_name(gradient_names, made)
        return tuple(by_name.get(f"d{name}") if name in wanted else None for name in names)

    operator.register_autograd(differentiate, setup_context=remember)
    return _refusing_tangents(name, operator)


def result_like_input(kernel: str, source: str, result: str, widens: bool = False) -> Body:
    """The `forward` of a kernel whose one output has the shape of its first parameter, and its type or a wider one."""

    def forward(launch: Launch, **given: Any) -> Results:
        first = given.pop(source)
        made = {result: torch.empty_like(first, dtype=widened(first.dtype) if widens else None)}
        launch(kernel, first, **given, **made)
        return made

    return forward


def _by_name(names: Sequence[str], results: Tensor | tuple[Tensor, ...]) -> dict[str, Tensor]:
    return dict(zip(names, results if isinstance(results, tuple) else (results,), strict=True))


def _present(result: Tensor | None) -> Tensor | None:
    return None if result is None or result.shape == (0,) else result
