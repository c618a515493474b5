"""The gated delta rule over whole sequences: Gated DeltaNet and Kimi delta attention."""

from typing import Any

from torch import Tensor

from kiln.torch._attention import _scale
from kiln.torch._checks import checked, expect_rank
from kiln.torch._operator import Launch, Results, define
from kiln.torch._packed import count_sequences, expect_packed
from kiln.torch._tensors import autocast, converted, like, sum_type

_GRADIENTS = "q k v g beta initial_state"


def _forward(launch: Launch, q: Tensor, keeps_final_state: bool, **given: Any) -> Results:
    v = given["v"]
    made = {"o": v.new_empty(v.shape)}
    if keeps_final_state:
        shape = count_sequences(q, given["offsets"]), v.shape[2], q.shape[3], v.shape[3]
        made["final_state"] = q.new_empty(shape, dtype=sum_type(q))
    launch("delta_rule", q, **given, **made)
    return made


def _backward(launch: Launch, keeps_final_state: bool, wanted: list[str], **given: Any) -> Results:
    made = {f"d{name}": like(given[name]) for name in _GRADIENTS.split()}
    launch("delta_rule_backward", given.pop("q"), **given, **made)
    return made


_delta_rule = define(
    "delta_rule",
    "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? offsets, Tensor? initial_state, float scale, "
    "bool NORMALIZE, bool keeps_final_state",
    "o final_state",
    _forward,
    _backward,
    gradients=_GRADIENTS,
)


@checked(may_be_integers="offsets")
def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    normalize: bool = False,
    scale: float | None = None,
    offsets: Tensor | None = None,
    initial_state: Tensor | None = None,
    return_final_state: bool = False,
) -> Any:
    """Gives `o`, or `(o, final_state)`. `g` is the log of the decay, for each head or for each channel of its keys."""
    expect_rank("q", q, 4)
    expect_rank("v", v, 4)
    expect_rank("g", g, 3, 4)
    expect_packed(q, offsets, None, initial_state)
    gates, state = g[..., None] if g.dim() == 3 else g, converted(initial_state, sum_type(q))
    o, state = _delta_rule(
        autocast(q), autocast(k), autocast(v), gates, beta, offsets, state, _scale(scale), normalize, return_final_state
    )
    return (o, state) if return_final_state else o
