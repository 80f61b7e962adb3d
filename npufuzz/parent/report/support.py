"""Which dtypes and storage formats each op ran in, and how that went."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from npufuzz.common.model.results import Outcome
from npufuzz.parent.report.overview import outcomes_text
from npufuzz.parent.summary.tally import Tally
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import formats_among

BASE = "base"
_INDICES_AND_MASKS = {"int64", "int32", "bool"}
_REASONS_SHOWN = 3


@dataclass(frozen=True)
class Cell:
    state: str
    text: str


@dataclass(frozen=True)
class Row:
    op: str
    overall: Cell
    compared: int
    cells: dict[str, Cell]
    """By dtype or format."""

    @property
    def has_gaps(self) -> bool:
        states = {cell.state for cell in (self.overall, *self.cells.values())}
        return not self.compared or not states.isdisjoint({"partial", "unsupported", "fallback"})


@dataclass(frozen=True)
class Matrix:
    dtypes: list[str]
    formats: list[str]
    rows: list[Row]


def support_matrix(tally: Tally) -> Matrix:
    counts = defaultdict[tuple[str, str], Counter[Outcome]](Counter)
    by_dtype = defaultdict[tuple[str, str], dict[str, Counter[Outcome]]](dict)
    every = ((op, *each) for op, own in tally.support.items() for each in (+own).items())
    for op, (named, private, outcome), count in every:
        dtypes, formats = _own_dtypes(named), formats_among(private)
        for dtype in dtypes:
            counts[op, dtype][outcome] += count
        for name in formats or [BASE] * bool(dtypes):
            counts[op, name][outcome] += count
            for dtype in dtypes:
                by_dtype[op, name].setdefault(dtype, Counter())[outcome] += count
    cells = defaultdict[str, dict[str, Cell]](dict)
    for (op, column), outcomes in counts.items():
        parts = by_dtype[op, column]
        lines = [f"{dtype}: {outcomes_text(parts[dtype])}" for dtype in DTYPES if dtype in parts]
        cells[op][column] = _cell(outcomes, lines)
    columns = {column for _, column in counts}
    formats_shown = [BASE] * (BASE in columns) + formats_among(columns)
    return Matrix(
        [dtype for dtype in DTYPES if dtype in columns],
        [] if formats_shown == [BASE] else formats_shown,
        [
            Row(op, _cell(each, _reasons(tally, op)), each["passed"] + each["failed"], cells[op])
            for op, each in sorted(tally.ops.items())
        ],
    )


def _own_dtypes(named: frozenset[str]) -> set[str]:
    """A float32 `gather` has an int64 index, and shows nothing of `gather` on int64."""
    dtypes = DTYPES.keys() & named
    return dtypes - _INDICES_AND_MASKS or dtypes


def _reasons(tally: Tally, op: str) -> list[str]:
    commonest = (+tally.reasons.get(op, Counter())).most_common(_REASONS_SHOWN)
    return [f"{outcome}: {reason}" for (outcome, reason), _ in commonest]


def _cell(counts: Counter[Outcome], lines: list[str]) -> Cell:
    if counts["failed"]:
        state = "failed"
    elif counts["passed"]:
        state = "partial" if counts["unsupported"] or counts["fallback"] else "passed"
    else:
        state = "fallback" if counts["fallback"] else "unsupported" if counts["unsupported"] else ""
    return Cell(state, "\n".join([outcomes_text(counts), *lines]))
