"""The gated delta rule: Gated DeltaNet and Kimi delta attention."""

from typing import Any

from torch import Tensor

from kiln.torch._attention import checked_scale
from kiln.torch._library import library, with_backward
from kiln.torch._packed import count_sequences
from kiln.torch._tensors import expect_rank, widened

_delta_rule = with_backward("delta_rule", autocasts=True)
_delta_step = library("delta_step", updates="state", autocasts=True)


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
    expect_rank("g", g, 3, 4)
    tokens = {"q": q, "k": k, "v": v, "g": g[..., None] if g.dim() == 3 else g, "beta": beta}
    sequences = {"offsets": offsets, **widened(q, initial_state=initial_state)}
    final = {"final_state": True, "N": count_sequences(q, offsets)} if return_final_state else {}
    return _delta_rule(**tokens, **sequences, **final, scale=checked_scale(scale), NORMALIZE=normalize)


def delta_step(
    state: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    normalize: bool = False,
    scale: float | None = None,
    state_indices: Tensor | None = None,
) -> Tensor:
    """One token of the gated delta rule, on `state` in place."""
    options = {"state_indices": state_indices, "scale": checked_scale(scale), "NORMALIZE": normalize}
    result: Tensor = _delta_step(state=state, q=q, k=k, v=v, **widened(q, g=g, beta=beta), **options)
    return result
