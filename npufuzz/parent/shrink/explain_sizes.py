"""Which sizes and ranks a failure needs.

A shrunk case shows only the least size. Larger ones show whether some of those pass.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from npufuzz.common.edits import dimensions
from npufuzz.common.edits.dimensions import Axes
from npufuzz.common.edits.siblings import with_last_axis_added, with_more_axes, with_shape
from npufuzz.common.model.conditions import ANY, SMALL_SIZE, Condition
from npufuzz.parent.shrink.experiments import Experiments
from npufuzz.parent.shrink.explain_axis import with_its_axis
from npufuzz_strategies.model.case import Shape

_BLOCKS = (2, 4, 8, 16, 32, 64)
_MOST_ELEMENTS, _MOST_GROWTH = 1 << 16, 5
_MOST_DIMENSIONS, _MOST_ADDED_AXES = 6, 2
_Fails = Callable[[int], bool | None]


class SizeExplainer:
    def __init__(self, experiments: Experiments) -> None:
        self._try, self._case, self._roles = experiments, experiments.case, experiments.roles
        self.nearest = ""
        self.small: list[Condition] = []
        """Sizes that a failure needs only for a few elements to show in."""

    def conditions(self) -> Iterator[Condition]:
        case = self._case
        for size in dimensions.sizes_of(case):
            if size > 1:
                yield from self._of_a_longer_axis(size)
        if units := dimensions.axes_of_size(case, 1):
            yield from self._of_unit_axes(units)
        yield from self._rank()
        empty = [self._try.subject(name) for name, t in case.inputs.items() if not t.elements]
        yield from self._try.needed_among(Condition("empty", subject) for subject in empty[:1])

    def _fails_at(self, axes: Axes) -> _Fails:
        case, own = self._case, dimensions.size_of(self._case, axes)

        @functools.cache
        def fails(size: int) -> bool | None:
            most = max(_MOST_ELEMENTS, _MOST_GROWTH * case.elements) if self._try.thorough else 0
            if size > own + 1 and dimensions.elements_at(case, axes, size) > most:
                return None
            resized = dimensions.resize(case, self._roles, axes, size)
            # Where a larger case fails in another way, it is not known whether this one would.
            return self._try.fails(
                map(self._try.refilled, resized), or_else=None if size > own else False
            )

        return fails

    def _of_a_longer_axis(self, size: int) -> Iterator[Condition]:
        for axes in reversed(dimensions.linkings(self._case, size)):
            if (fails := self._fails_at(axes))(size - 1) is not False:
                continue
            name = axes[0][0]
            self._note_pass(axes, size - 1)
            least = Condition("size", self._try.subject(name), (size,))
            if narrower := self._above(least, fails):
                yield with_its_axis(self._try, narrower, axes)
            elif size < SMALL_SIZE:
                self.small.append(least)
            elif self._case.tensors[name].shape == (size,) and self._fails_as(
                name, (2, math.ceil(size / 2))
            ):
                yield replace(least, feature="elements")
            else:
                yield with_its_axis(self._try, least, axes)
            return

    def _of_unit_axes(self, units: Axes) -> Iterator[Condition]:
        found = list(self._of_each_unit_dimension()) if self._try.thorough else []
        # Where any one of several axes will do, only growing all of them shows it.
        yield from found or filter(None, [self._of_unit_dimension(units, ANY)])

    def _of_each_unit_dimension(self) -> Iterator[Condition]:
        done: list[Axes] = []
        # Axes that broadcast grow together, since one alone would make the case of another sort.
        aligned = dimensions.aligned(self._case, dimensions.axes_of_size(self._case, 1))
        for axes in dict.fromkeys([*aligned, *reversed(dimensions.linkings(self._case, 1))]):
            is_new = all(set(axes).isdisjoint(each) for each in done)
            if is_new and len(done) < _MOST_DIMENSIONS and self._fails_at(axes)(2) is not None:
                done.append(axes)
                yield from filter(None, [self._of_unit_dimension(axes, axes[0][0])])

    def _of_unit_dimension(self, axes: Axes, name: str) -> Condition | None:
        subject = ANY if name == ANY else self._try.subject(name)
        fails = self._fails_at(axes)
        found = self._above(Condition("size", subject, (1,)), fails)
        if found and found.feature != "size":
            self._note_pass(axes, 2 if found.feature == "tile" else int(found.otherwise or 0))
            return found if name == ANY else with_its_axis(self._try, found, axes)
        never_again = fails(2) is False and not any(fails(1 + block) for block in _BLOCKS[:2])
        return Condition("unit", subject) if never_again else None

    def _note_pass(self, axes: Axes, size: int) -> None:
        name, dim = axes[0]
        self.nearest = self.nearest or f"passes at {name}.shape[{dim}] = {size}"

    def _above(self, least: Condition, fails: _Fails) -> Condition | None:
        """What narrows "this size or more", if some larger sizes pass."""
        size = least.least
        if fails(size + 1) is False:
            if not self._try.thorough:
                return replace(least, feature="tile") if size >= SMALL_SIZE else None
            period = next((b for b in _BLOCKS if fails(size + b) and fails(size + 2 * b)), None)
            if period is not None:
                return replace(least, feature="tile", otherwise=period)
            return replace(least, otherwise=size + 1) if size >= SMALL_SIZE else None
        edges = (_next_multiple(size + 1, block) for block in (_BLOCKS[-1], 16))
        edge = next((each for each in edges if fails(each) is not None), None)
        if edge is not None and fails(edge) is False and fails(edge + 1):
            block = next(b for b in _BLOCKS[1:] if fails(_next_multiple(size + 1, b)) is False)
            return replace(least, feature="remainder", otherwise=block)
        if size < SMALL_SIZE:
            return None
        passing = next((n for n in (edge, 4 * size + 1) if n and fails(n) is False), None)
        if passing is None:
            return None
        return replace(least, otherwise=_first_pass(size + 1, passing, fails))

    def _rank(self) -> Iterator[Condition]:
        case = self._case
        lowered = dimensions.lower_ranks(case, self._roles)
        at_least = next((axes[0][0] for axes, c in lowered if self._try.fails([c]) is False), None)
        if (name := at_least or next(iter(self._roles.data(case)), None)) is None:
            return
        rank, subject = len(case.tensors[name].shape), self._try.subject(name)
        added = range(1, 1 + (_MOST_ADDED_AXES if self._try.thorough else bool(at_least)))
        higher = (with_more_axes(case, self._roles, name, count) for count in added)
        fails = (self._try.fails(each, or_else=None) for each in higher)
        passing = next((rank + 1 + n for n, failed in enumerate(fails) if failed is False), None)
        if passing is not None and self._fails_with_last_axes(name, passing - rank):
            passing = None  # The new leading axes only moved the axis that matters.
        if at_least or passing is not None:
            yield Condition("rank", subject, (rank if at_least else 0,), passing)

    def _fails_with_last_axes(self, name: str, count: int) -> bool | None:
        cases = [self._case]
        for _ in range(count):
            cases = [new for old in cases for new in with_last_axis_added(old, self._roles, name)]
        return self._try.fails(cases)

    def _fails_as(self, name: str, shape: Shape) -> bool | None:
        case = with_shape(self._case, self._roles, name, shape)
        return self._try.fails([self._try.refilled(case)], or_else=None)


def _next_multiple(size: int, block: int) -> int:
    return (size // block + 1) * block


def _first_pass(failing: int, passing: int, fails: _Fails) -> int:
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (middle, passing) if fails(middle) else (failing, middle)
    return passing
