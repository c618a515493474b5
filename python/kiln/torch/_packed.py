"""Gives each sequence that is packed into one row its own states, by launching a kernel once for each."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln.torch._library import library
from kiln.torch._operator import Operator
from kiln.torch._plans import Values
from kiln.torch._tensors import expect_rank

_STATES = ("initial_state", "final_state", "dinitial_state", "dfinal_state")


def count_sequences(x: Tensor, offsets: Tensor | None) -> int:
    if offsets is None:
        return x.shape[0]
    expect_rank("offsets", offsets, 1)
    return offsets.shape[0] - 1


class _Packed(Operator):
    """Also takes `offsets`. `timed` names the tensors that have a time axis. Other gradients are summed."""

    def __init__(self, *fields: Any, time_axis: int, timed: list[str]) -> None:
        super().__init__(*fields)
        self._time_axis, self._timed = time_axis, timed

    def allocate(self, values: Values) -> dict[str, Tensor]:
        x, offsets = values["x"], values["offsets"]
        expect_rank("x", x, 3, 4)
        count = count_sequences(x, offsets)
        if count < 0 or offsets.is_floating_point() or offsets.is_complex():
            raise ValueError("`offsets` must be a row of integers, with one more than there are sequences")
        if x.shape[:1] != (1,) or values.get("sequence_ids") is not None:
            raise ValueError("`offsets` needs a batch of one row, and no `sequence_ids`")
        first = {}
        for name in _STATES:
            if isinstance(state := values.get(name), Tensor):
                if state.shape[:1] != (count,):
                    raise ValueError(f"`{name}` has shape {list(state.shape)}, and there are {count} sequences")
                first[name] = state.new_empty((1, *state.shape[1:]))
        outputs = super().allocate(values | first)
        return {
            name: one.new_empty((count, *one.shape[1:])) if name in _STATES else one for name, one in outputs.items()
        }

    def launch(self, values: Values, outputs: dict[str, Tensor], remembers: bool = False) -> None:
        axis = self._time_axis
        bounds, length = values["offsets"].tolist(), values["x"].shape[axis]
        if sorted([0, *bounds, length]) != [0, *bounds, length]:
            raise kiln.Error("the offsets of the sequences must not fall, or lie outside 0 to the length")
        for name in self._timed:
            if isinstance(one := values.get(name), Tensor) and one.shape[axis : axis + 1] != (length,):
                raise kiln.Error(f"`{name}` has shape {list(one.shape)}, and there are {length} steps")

        def piece(named: Values, index: int, first: int, end: int) -> Values:
            tensors = {name: one for name, one in named.items() if isinstance(one, Tensor)}
            steps = {name: one.narrow(axis, first, end - first) for name, one in tensors.items() if name in self._timed}
            return named | steps | {name: one[index : index + 1] for name, one in tensors.items() if name in _STATES}

        for name, output in outputs.items():
            if name not in _STATES and (name not in self._timed or (bounds[0], bounds[-1]) != (0, length)):
                output.zero_()
        parts = {name: torch.empty_like(one) for name, one in outputs.items() if name not in (*self._timed, *_STATES)}
        for index, steps in enumerate(itertools.pairwise(bounds)):
            super().launch(piece(values, index, *steps), piece(outputs, index, *steps) | parts)
            for name, part in parts.items():
                outputs[name] += part


def packed(name: str, time_axis: int, timed: str) -> Operator:
    """`with_backward`, for calls that have `offsets`. `timed` names the tensors that have a time axis."""
    names = [*timed.split(), *(f"d{one}" for one in timed.split())]
    kind = functools.partial(_Packed, time_axis=time_axis, timed=names)
    backward = library(f"{name}_backward packed", carries="offsets", kind=kind)
    return library(f"{name} packed", backward, carries="offsets", kind=kind, autocasts=True)
