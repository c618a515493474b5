"""The extension `causal_conv1d_cuda`. The number of arguments tells which release of its package is calling."""

from typing import Any

from torch import Tensor

from kiln.dropins._launch import writing
from kiln.torch._tensors import converted, like, sum_type

_launch = writing("y final_state state dx dweight dbias dinitial_state")

_FORWARD = (
    "weight bias SILU",
    "weight bias sequence_ids SILU",
    "weight bias sequence_ids initial_state final_state SILU",
    "weight bias sequence_ids initial_state y final_state SILU",
)
_BACKWARD = (
    "weight bias dy dx SILU",
    "weight bias dy sequence_ids dx SILU",
    "weight bias dy sequence_ids initial_state dfinal_state dx wants_dinitial_state SILU",
    "weight bias dy sequence_ids initial_state dfinal_state dx dweight dbias dinitial_state SILU",
)
_UPDATE = (
    "state weight bias SILU",
    "state weight bias SILU positions",
    "state weight bias SILU positions state_indices",
    "state weight bias y SILU positions state_indices",
)


def _by_name(forms: tuple[str, ...], arguments: tuple[Any, ...]) -> dict[str, Any]:
    for form in forms:
        if len(names := form.split()) == len(arguments):
            return dict(zip(names, arguments, strict=True))
    raise TypeError(f"no release of causal_conv1d that Kiln knows passes {len(arguments) + 1} arguments here")


def causal_conv1d_fwd(x: Tensor, *arguments: Any) -> Tensor | None:
    given = _by_name(_FORWARD, arguments)
    made = {} if "y" in given else {"y": like(x)}
    _launch("causal_conv1d", x=x, **given, **made)
    return made.get("y")


def causal_conv1d_bwd(x: Tensor, *arguments: Any) -> list[Tensor | None] | None:
    given = _by_name(_BACKWARD, arguments)
    if "dweight" in given:
        _launch("causal_conv1d_backward", x=x, **given)
        return None
    weight, bias, dx = given["weight"], given["bias"], given.pop("dx")
    dtype = sum_type(x, weight)
    made = {"dx": like(x) if dx is None else dx, "dweight": like(weight, dtype), "dbias": like(bias, dtype)}
    if "wants_dinitial_state" in given:
        shape = (x.shape[0], weight.shape[1] - 1, x.shape[1])
        typed = x if given["initial_state"] is None else given["initial_state"]
        made["dinitial_state"] = typed.new_empty(shape).mT if given.pop("wants_dinitial_state") else None
    _launch("causal_conv1d_backward", x=x, **given, **made)
    made.update({name: converted(made[name], weight.dtype) for name in ("dweight", "dbias")})
    return list(made.values())


def causal_conv1d_update(x: Tensor, *arguments: Any) -> Tensor | None:
    given = _by_name(_UPDATE, arguments)
    if "y" in given:
        _launch("causal_conv1d_update", x=x, **given)
        return None
    y = like(x)
    steps = (..., None) if x.dim() == 2 else (...,)
    _launch("causal_conv1d_update", x=x[steps], y=y[steps], **given)
    return y
