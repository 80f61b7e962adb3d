"""Compute an op's schema from a fixed sample of its strategy's calls.

`check` reads users' tables by it, so tests/strategies/schemas.txt pins it for the built-in ops.
"""

import contextlib
import functools
import inspect
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import permutations
from random import Random
from typing import Any

from npufuzz_strategies.generate.templates import CallTemplate, draw_template
from npufuzz_strategies.model.case import Argument
from npufuzz_strategies.model.lifecycles.actions import group_of
from npufuzz_strategies.model.lifecycles.tables import TABLES
from npufuzz_strategies.registry import Function
from npufuzz_strategies.spec.backend import Backend
from npufuzz_strategies.spec.draw import Operand, Scalar
from npufuzz_strategies.spec.schema import (
    Bounds,
    Measure,
    OpSchema,
    argument_kind,
    is_index_like,
    measures,
    rank_gaps,
    switched_on,
)
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.spec.sizes import ScaleName

_SMALL_SCALES: tuple[ScaleName, ...] = ("small",) * 120
_LARGER_SCALES: tuple[ScaleName, ...] = ("full", "tile") * 60


@functools.cache
def schema_of(op: str) -> OpSchema:
    if op in TABLES:
        actions = (name for table in TABLES[op].values() for name in table.actions)
        return OpSchema(actions=tuple(dict.fromkeys(map(group_of, actions))))
    calls = _sample(op, 1024, _SMALL_SCALES)
    schema = _schema(calls)
    has_index = any(is_index_like(x) for each in schema.operands.values() for x in each)
    if not has_index and all(len({r for _, r in each}) == 1 for each in schema.ranges.values()):
        return schema
    # A range may depend on a size, and small sizes are too often equal to tell on which.
    calls = _sample(op, 4096, _LARGER_SCALES)
    ranges = {**schema.ranges, **_ranges(calls)}
    return replace(schema, ranges=ranges, index_bounds=_index_bounds(calls))


def _sample(op: str, most: int, scales: tuple[ScaleName, ...]) -> list[CallTemplate]:
    record, space = Backend(Random(0), op).record, SearchSpace(max_elements=most)
    bodies = (functools.partial(draw_template, op=op, space=space, scale=each) for each in scales)
    return [record(body)[0] for body in bodies]


def _schema(calls: list[CallTemplate]) -> OpSchema:
    keywords: dict[str, list[Any]] = defaultdict(list)
    kinds: dict[str, set[str]] = defaultdict(set)
    forms: dict[str, dict[object, Operand]] = defaultdict(dict)
    ranks: dict[tuple[str, str | None], int] = {}
    for call in calls:
        for key, value in call.step.kwargs.items():
            keywords[key].append(value)
        for name, value in call.arguments.items():
            kinds[name] |= {"int", "float"} if isinstance(value, Scalar) else {argument_kind(value)}
        for name, x in call.operands.items():
            form = x.dtype, x.index, x.narrowable, x.differentiable, not x.within, not x.values
            forms[name].setdefault(form, x)
        for pair, gap in rank_gaps(call.shapes).items():
            ranks[pair] = min(gap, ranks.get(pair, gap))
    spec, counts = calls[0].spec, [len(call.step.args) for call in calls]
    pairs = (pair for call in calls for pair in permutations(switched_on(call.step.kwargs), 2))
    forms_stated = spec.kernel.limits["forms"] if spec.kernel else ()
    stated = (each for form in forms_stated for each in form["arguments"].items())
    return OpSchema(
        positional=spec.positional(max(counts)),
        min_positional=min(counts),
        keywords={key: tuple(values) for key, values in keywords.items()},
        required=frozenset(key for key, values in keywords.items() if len(values) == len(calls)),
        compatible=frozenset(pairs),
        defaults=_defaults(spec.function),
        kinds=dict(kinds),
        operands={name: tuple(examples.values()) for name, examples in forms.items()},
        ranges=_ranges(calls),
        least_ranks=ranks,
        listed=frozenset(key for key, each in stated if "values" in each),
    )


def _defaults(function: Function) -> dict[str, Argument]:
    # Functions that are written in C have no signature.
    with contextlib.suppress(ValueError, TypeError):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if isinstance(p.default, int | float | str)}
    return {}


def _ranges(calls: list[CallTemplate]) -> dict[str, Counter[tuple[str | None, Bounds | None]]]:
    ranges: dict[str, Counter[tuple[str | None, Bounds | None]]] = defaultdict(Counter)
    for call in calls:
        for name, operand in call.operands.items():
            if operand.values is None:
                ranges[name][operand.dtype, operand.within or operand.usually] += 1
    return dict(ranges)


def _index_bounds(calls: list[CallTemplate]) -> dict[str, tuple[Measure, ...]]:
    matches: dict[str, Counter[Measure]] = defaultdict(Counter)
    for call in calls:
        for name, operand in call.operands.items():
            if is_index_like(operand) and operand.within and (below := operand.within[1] + 1) > 1:
                sizes = measures(name, call.shapes, call.arguments)
                matches[name].update(each for each in sizes if sizes[each] == below)
    return {
        name: tuple(each for each, _ in counts.most_common())
        for name, counts in matches.items()
        # A range that never changes depends on no size.
        if len({call.operands[name].within for call in calls if name in call.operands}) > 1
    }
