"""A kernel's parameters, and its shapes as formulas. It imports no framework."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

Formula: TypeAlias = int | float | str | tuple[Any, ...]


class Parameter(NamedTuple):
    """A parameter as the kernel declares it."""

    name: str
    kind: Literal["in", "out", "inout", "scalar", "constant"]
    type: str
    """`f32`, or the name of a compile-time parameter. It is empty for a constant."""
    extents: tuple[str, ...]
    """Of a tensor, as written: `M`, or `2 * N`."""
    optional: bool
    """A call need not give it."""
    default: str | int | float | bool | None
    """Of a scalar or a constant, unless it depends on other parameters or is a list of candidates."""
    formulas: tuple[Formula, ...]
    """Each extent as a number, a name, or `(operation, its type, operand, ...)`."""

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("in", "out", "inout")

    @property
    def binds(self) -> set[str]:
        """Its type and its bare extents: the names to which an array for it gives a value."""
        return {self.type, *(formula for formula in self.formulas if isinstance(formula, str))}


def names_in(formula: Formula) -> Iterator[str]:
    if isinstance(formula, str):
        yield formula
    elif isinstance(formula, tuple):
        for operand in formula[2:]:
            yield from names_in(operand)
