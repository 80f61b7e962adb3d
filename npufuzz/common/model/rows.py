"""A row as it was written, before its op says what each column is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from npufuzz_strategies.model.case import Case, Number, Symbol, Tensor, Variant

Cell: TypeAlias = "Number | str | Symbol | Tensor | tuple[Cell, ...] | None"
"""A tensor in a cell has no values yet."""
SKIPPED, ALSO = "_", "+"
"""In `--columns`: a column to leave out, and what joins the parameters of one column."""


class BadRow(Exception):
    """The message names the cause. Whoever knows the row adds where it is."""


@dataclass(frozen=True)
class Range:
    low: int | float
    high: int | float


@dataclass(frozen=True)
class Option:
    """A spreadsheet's cell under the name of a parameter. The op decides what it means."""

    name: str
    """In small letters, unless it ends in `=` and so is to be taken as it is."""
    column: str
    readings: tuple[Cell, ...]


@dataclass(frozen=True, kw_only=True)
class Row:
    op: str
    cells: tuple[Cell, ...]
    columns: tuple[str, ...] | None = None
    """The parameter that each cell is, if the user said."""
    named: Mapping[str, Cell] = field(default_factory=dict)
    options: tuple[Option, ...] = ()
    variant: Variant = "functional"
    companions: tuple[Tensor, ...] = ()
    """`out=` tensors or upstream gradients, if they were written."""
    values: Mapping[str | None, Range | tuple[Number, ...]] = field(default_factory=dict)
    """By operand. None stands for all that may hold any value."""
    seed: int = 0


def place_of(source: str, within: str) -> str:
    return f"{source}, {within}" if within else source


@dataclass(frozen=True)
class Entry:
    """One thing to check."""

    source: str
    within: str
    """The line or row at which it was written, in words."""
    content: Row | Case

    @property
    def place(self) -> str:
        return place_of(self.source, self.within)

    @property
    def ops(self) -> list[str]:
        content = self.content
        return [content.op] if isinstance(content, Row) else [step.op for step in content.steps]
