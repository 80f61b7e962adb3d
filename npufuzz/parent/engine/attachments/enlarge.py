"""Grow a shrunk case again, until its result is large enough to show a pattern."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from npufuzz.common.edits import dimensions
from npufuzz.common.edits.roles import Roles
from npufuzz.common.edits.tensors import ordinary, reshaped
from npufuzz_strategies.model.case import Case, Shape

# Two tiles of 32 and a tail; and for the second dimension, a tile of 16 and a tail.
_LONG, _SHORT = 71, 21
_MOST_TRIALS = 40
# A picture has 8,000 cells, and judging more takes seconds. A large case may gain a short axis.
_USUAL_ELEMENTS, _MOST_ELEMENTS = 1 << 15, 1 << 22

ShapeIfWrong = Callable[[Case], tuple[Case, Shape] | None]
"""The case as it ran and the shape of its wrong result, if it fails as the finding does."""


def enlarged(case: Case, roles: Roles, trial: ShapeIfWrong) -> tuple[Case, Shape] | None:
    """None if it fails only with its own values: if repeated, they make every element wrong."""
    trials = iter(range(_MOST_TRIALS))
    most = min(max(_USUAL_ELEMENTS, _SHORT * case.elements), _MOST_ELEMENTS)

    def larger(edits: Iterator[Case], least: int) -> tuple[Case, Shape] | None:
        for edit, _ in zip((each for each in edits if each.elements <= most), trials, strict=False):
            found = trial(_with_varied_values(edit, roles))
            if found is not None and math.prod(found[1]) > least:
                return found
        return None

    best = larger(iter([case]), 0)
    for size in (_LONG, _SHORT):
        if best is not None and math.prod(best[1]) < _LONG * _SHORT:
            best = larger(_growths(best[0], roles, size, most), math.prod(best[1])) or best
    return best


def _with_varied_values(case: Case, roles: Roles) -> Case:
    """Shrunk values are alike, which hides an element that is read from the wrong place."""
    data = enumerate(roles.data(case).items(), 1)
    return case.with_tensors({n: ordinary(t, seed) for seed, (n, t) in data if t.shares is None})


def _growths(case: Case, roles: Roles, size: int, most: int) -> Iterator[Case]:
    """The longest dimensions first, since the shrinker left them long for a reason."""
    # Their values are replaced anyway, and one value is resized at no cost.
    data = roles.data(case).items()
    case = case.with_tensors({n: replace(t, values=(1,)) for n, t in data if t.shares is None})
    for old in dimensions.sizes_of(case):
        if not old or (size == _SHORT and old >= _SHORT):
            continue
        # A failure may need its remainder, which whole tiles leave as it is.
        for new in (old // 32 * 32 + size, old + size // 16 * 16):
            for axes in dimensions.linkings(case, old):
                if dimensions.elements_at(case, axes, new) <= most:
                    yield from dimensions.resize(case, roles, axes, new)
    shape = max((tensor.shape for tensor in case.inputs.values()), key=len, default=())
    alike = (name for name, t in case.inputs.items() if t.shape == shape and t.view is None)
    yield case.with_tensors({name: reshaped(case.tensors[name], (size, *shape)) for name in alike})
