"""The gated delta rule over whole sequences: Gated DeltaNet and Kimi delta attention."""

from typing import Any

from torch import Tensor

from kiln.torch._attention import checked_scale
from kiln.torch._checks import checked, expect_rank
from kiln.torch._library import with_backward
from kiln.torch._packed import count_sequences, expect_packed
from kiln.torch._tensors import autocast, converted, sum_type

_delta_rule = with_backward("delta_rule")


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
    tokens = {
        "q": autocast(q),
        "k": autocast(k),
        "v": autocast(v),
        "g": g[..., None] if g.dim() == 3 else g,
        "beta": beta,
    }
    sequences = {"offsets": offsets, "initial_state": converted(initial_state, sum_type(q))}
    final = {"final_state": True, "N": count_sequences(q, offsets)} if return_final_state else {}
    return _delta_rule(**tokens, **sequences, **final, scale=checked_scale(scale), NORMALIZE=normalize)
