"""Gives each sequence that is packed into one row its own states, by launching a kernel once for each."""

import itertools
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln.torch import _launch
from kiln.torch._library import Library
from kiln.torch._plans import Plan, Values

_STATES = ("initial_state", "final_state", "dinitial_state", "dfinal_state")


def count_sequences(x: Tensor, offsets: Tensor | None) -> int:
    return x.shape[0] if offsets is None else offsets.shape[0] - 1


def expect_packed(x: Tensor, offsets: Tensor | None, sequence_ids: Tensor | None, initial_state: Tensor | None) -> None:
    if offsets is None:
        return
    if offsets.dim() != 1 or offsets.shape[0] == 0 or offsets.is_floating_point():
        raise ValueError("`offsets` must be a row of integers, with one more than there are sequences")
    if x.shape[0] != 1 or sequence_ids is not None:
        raise ValueError("`offsets` needs a batch of one row, and no `sequence_ids`")
    if initial_state is not None and initial_state.shape[:1] != (count := count_sequences(x, offsets),):
        raise ValueError(f"`initial_state` has shape {list(initial_state.shape)}, and there are {count} sequences")


class Packed(Library):
    """Also takes `offsets`. `inputs` and `outputs` name the tensors, but for the first, that have a time axis.

    Other gradients are summed over the sequences.
    """

    def __init__(self, name: str, time_axis: int, inputs: str, outputs: str, backward: Library | None = None) -> None:
        super().__init__(name, backward, with_offsets=self._launch_each, extras="offsets")
        self._time_axis, self._inputs, self._outputs = time_axis, inputs.split(), outputs.split()

    def allocate(self, values: Values) -> tuple[Plan, dict[str, Tensor]]:
        if values.get("offsets") is None:
            return super().allocate(values)

        def with_rows(state: Tensor, count: int) -> Tensor:
            return state.new_empty((count, *state.shape[1:]))

        one = {name: with_rows(values[name], 1) for name in _STATES if isinstance(values.get(name), Tensor)}
        plan, outputs = super().allocate(values | one)
        count = count_sequences(values["x"], values["offsets"])
        return plan, outputs | {name: with_rows(outputs[name], count) for name in _STATES if name in outputs}

    def _launch_each(self, kernel: str, x: Tensor, /, offsets: Tensor, **named: Any) -> None:
        time_axis = self._time_axis
        bounds, length = offsets.tolist(), x.shape[time_axis]
        if sorted([0, *bounds, length]) != [0, *bounds, length]:
            raise kiln.Error("the offsets of the sequences must not fall, or lie outside 0 to the length")
        tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
        timed = [name for name in tensors if name in self._inputs + self._outputs]
        for name in timed:
            if tensors[name].shape[time_axis : time_axis + 1] != (length,):
                raise kiln.Error(f"`{name}` has shape {list(tensors[name].shape)}, and there are {length} steps")
            if name in self._outputs and (bounds[0], bounds[-1]) != (0, length):
                tensors[name].zero_()
        states = [name for name in _STATES if name in tensors]
        gradients = [name for name in tensors if name[0] == "d" and name[1:] in tensors]
        sums = {name: tensors[name].zero_() for name in gradients if name not in timed + states}
        parts = {name: torch.empty_like(total) for name, total in sums.items()}

        for index, (first, end) in enumerate(itertools.pairwise(bounds)):
            own: Values = {name: tensors[name].narrow(time_axis, first, end - first) for name in timed}
            own |= {name: tensors[name][index : index + 1] for name in states} | parts
            _launch.launch(kernel, x.narrow(time_axis, first, end - first), **named | own)
            for name, total in sums.items():
                total += parts[name]
