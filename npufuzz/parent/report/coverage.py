"""What was tested of each op, and what was not: as JSON, in words and as a picture."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from npufuzz.common.model.coverage import ASPECTS, AXES, RANGES, Aspect, Axis, OpCoverage
from npufuzz.common.stored.coverage import RANGE_NAMES
from npufuzz_strategies.model.dtypes import DTYPES

_AXIS_WORDS = {
    "last": "the last axis of {}",
    "second_last": "the second last axis of {}",
    "earlier": "an earlier axis of {}",
    "dim": "the axis of {} that dim names",
}
_NEVER: dict[Aspect, str] = {
    "dtypes": "in the dtype",
    "formats": "in the format",
    "layouts": "with the layout",
    "variants": "in the variant",
}
# Many ops take no empty input.
_FIRST_NAMED_RANGE = 1
_SHADES = (0, 2, 9)


class SizeTable(NamedTuple):
    title: str
    rows: list[tuple[str, Markup]]


def coverage_document(coverage: OpCoverage) -> dict[str, Any]:
    sizes: dict[str, dict[str, dict[str, dict[str, int]]]] = {}
    for (name, axis), by_dtype in _by_axis(coverage).items():
        sizes.setdefault(name, {})[axis] = {
            dtype: {key: count for key, count in zip(RANGE_NAMES, cases, strict=True) if count}
            for dtype, cases in by_dtype.items()
        }
    elements, call = coverage.largest
    return {
        **{aspect: dict(sorted(coverage.of(aspect).items())) for aspect in ASPECTS},
        "sizes": sizes,
        "largest": {"elements": elements, "call": call} if call else None,
        "waivers": dict(coverage.waivers.most_common()),
        "smallest_error": {
            name: {d: error for (d, own), error in sorted(coverage.caught.items()) if own == which}
            for name, which in (("results", False), ("gradients", True))
        },
        "holes": holes(coverage),
    }


def _by_axis(coverage: OpCoverage) -> dict[tuple[str, Axis], dict[str, list[int]]]:
    """The inputs in their order, then axes, then dtypes."""
    names, dtypes = [name for name, _ in coverage.sizes], [*DTYPES]
    rows = sorted(
        coverage.axes(), key=lambda r: (names.index(r[0]), AXES.index(r[2]), dtypes.index(r[1]))
    )
    tables: dict[tuple[str, Axis], dict[str, list[int]]] = {}
    for name, dtype, axis, cases in rows:
        tables.setdefault((name, axis), {})[dtype] = cases
    return tables


def holes(coverage: OpCoverage) -> list[str]:
    """Of sizes, only those in the first input's last axis, and along `dim`."""
    if not any(coverage.counts.values()):
        return ["no case was compared"]
    found = []
    for aspect in ASPECTS:
        if never := [name for name, count in coverage.of(aspect).items() if not count]:
            found.append(f"no case {_NEVER[aspect]} {_either(never)}")
    first = next((name for name, _ in coverage.sizes), None)
    for (name, axis), by_dtype in _by_axis(coverage).items():
        for dtype, cases in by_dtype.items() if name == first and axis in ("last", "dim") else ():
            if gaps := _either(list(_gaps(cases))):
                found.append(f"{dtype}: no size {gaps} in {_AXIS_WORDS[axis].format(name)}")
    return found


def _either(options: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))


def _gaps(cases: Sequence[int]) -> Iterator[str]:
    places = range(_FIRST_NAMED_RANGE, len(cases))
    for tested, group in itertools.groupby(places, lambda place: cases[place] > 0):
        run = list(group)
        low, high = RANGES[run[0]][0], RANGES[run[-1]][1]
        if not tested:
            yield f"above {low - 1:,}" if high is None else f"of {range_text(low, high)}"


def range_text(low: int, high: int | None) -> str:
    return f"{low:,} or more" if high is None else f"{low:,}" + f" to {high:,}" * (high > low)


def size_tables(coverage: OpCoverage) -> list[SizeTable]:
    return [
        SizeTable(
            _AXIS_WORDS[axis].format(name),
            [(dtype, _cells(cases)) for dtype, cases in by_dtype.items()],
        )
        for (name, axis), by_dtype in _by_axis(coverage).items()
    ]


def _cells(cases: Sequence[int]) -> Markup:
    """A page may have 100,000 of them, so they are short and need no template."""
    shaded = (f"<td class=n{sum(n > each for each in _SHADES)}>{n}" if n else "<td>" for n in cases)
    return Markup("".join(shaded))


def _counts_text(counts: Counter[Any]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in (+counts).most_common())


def coverage_facts(coverage: OpCoverage) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = [
        (aspect, _counts_text(Counter(coverage.of(aspect)))) for aspect in ASPECTS
    ]
    caught = (
        f"{dtype}{' gradient' * gradient} {f'{error:g}' if error else 'any'}"
        for (dtype, gradient), error in sorted(coverage.caught.items())
    )
    rows += [
        ("largest", coverage.largest[1]),
        ("waivers", _counts_text(coverage.waivers)),
        ("least error", ", ".join(caught)),
        *(("" if place else "holes", hole) for place, hole in enumerate(holes(coverage))),
    ]
    return [(label, text) for label, text in rows if text]
