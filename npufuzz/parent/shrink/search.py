"""Search for the simplest case that fails in the same way."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from npufuzz.common.edits import dimensions
from npufuzz.common.edits.lifecycles import sequence_cost, simpler_sequences
from npufuzz.common.edits.rescaling import leaps
from npufuzz.common.edits.roles import Roles
from npufuzz.common.edits.tensors import doubled
from npufuzz.common.model.results import Result, is_as_bad
from npufuzz.parent.shrink import huge, races, simplifications
from npufuzz.parent.shrink.simplifications import complexity
from npufuzz.parent.shrink.trials import OverBudget, Trials
from npufuzz_strategies.model.case import Case

_EXPENSIVE_SIZE = 4096


class Shrinker:
    _complexity = staticmethod(complexity)

    def __init__(
        self,
        start: Result,
        roles: Roles,
        trials: Trials,
        *,
        improved: Callable[[Result], None] = lambda _: None,
        off_limits: Callable[[Case], bool] = lambda _: False,
    ) -> None:
        """`off_limits` stops a new failure from being shrunk into a simpler, known one."""
        self._off_limits = off_limits
        self._never_retry: set[tuple[dimensions.Axes, int]] = set()
        self.best, self._roles, self._trials, self._improved = start, roles, trials, improved

    def shrink(self) -> Result:
        with contextlib.suppress(OverBudget):
            before = None
            while before is not self.best:
                before = self.best
                self._one_round()
        return self.best

    def _one_round(self) -> None:
        # First, since it makes every later trial cheaper.
        self._repeat(huge.nearer)
        self._repeat(simplifications.simpler_steps)
        for separate in simplifications.separate_operands(self.best.case, self._roles):
            # A known bug's conditions may name the operand that this one did not have.
            self._keep(self._trials.run(separate))
        # Early, since each new shape in a private format may cost a compilation.
        self._repeat(simplifications.without_formats)
        # A graph is built anew for each value of a constant.
        self._repeat(simplifications.without_graph_features)
        self._repeat(simplifications.shorter_lists)
        self._repeat(simplifications.tiny_list_items)
        self._repeat(dimensions.ungroup)
        while any(map(self._attempt, leaps(self.best.case, self._roles))):
            pass
        if _has_expensive_result(self.best):
            self._repeat(simplifications.simpler_arguments)
        elif self.best.case.elements > _EXPENSIVE_SIZE:
            self._repeat(simplifications.fewer_keywords)
        self._cut_dimensions()
        self._repeat(dimensions.strided_together)
        self._repeat(simplifications.simpler_placements)
        self._repeat(simplifications.simpler_arguments)
        self._repeat(lambda c, r: (edited for _, edited in dimensions.lower_ranks(c, r)))
        self._repeat(dimensions.flatten)
        self._repeat(simplifications.simpler_dtypes)
        self._repeat(simplifications.simpler_values)
        self._trade_size_for_magnitude()

    def _repeat(self, edits: Callable[[Case, Roles], Iterable[Case]]) -> None:
        """Go through the edits once, and carry on from the same place after each success."""
        done = 0
        while True:
            if edits is not simplifications.simpler_values:
                ahead = islice(edits(self.best.case, self._roles), done, None)
                self._trials.expect(filter(self._is_simpler, ahead))
            for place, candidate in enumerate(edits(self.best.case, self._roles)):
                if place >= done and self._attempt(candidate):
                    done = place
                    break
            else:
                return

    def _is_simpler(self, candidate: Case) -> bool:
        return self._complexity(candidate) < self._complexity(self.best.case)

    def _attempt(self, candidate: Case) -> bool:
        result = self._first_valid([candidate]) if self._is_simpler(candidate) else None
        return result is not None and self._keep(result)

    def _first_valid(self, cases: Iterable[Case]) -> Result | None:
        """One that would slide into a known failure is not run, and counts as passed."""
        for case in cases:
            if self._off_limits(case) and not self._off_limits(self.best.case):
                return Result(case, "passed")
            if (result := self._trials.run(case)).outcome != "invalid":
                return result
        return None

    def _keep(self, result: Result) -> bool:
        assert self.best.failure is not None
        if not is_as_bad(self.best.failure, result.failure):
            return False
        if self._complexity(result.case) >= self._complexity(self.best.case):
            return False
        self.best = result
        self._improved(result)
        return True

    def _cut_dimensions(self) -> None:
        stuck: set[tuple[dimensions.Axes, int]] = set()
        while True:
            case = self.best.case
            self._trials.expect(self._likely_cuts(case, stuck))
            sizes = (size for size in dimensions.sizes_of(case) if size > 1)
            links = ((axes, size) for size in sizes for axes in dimensions.linkings(case, size))
            for link in links:
                if link not in stuck and link not in self._never_retry:
                    if self._cut(*link):
                        if link[1] > _EXPENSIVE_SIZE and _has_expensive_result(self.best):
                            self._repeat(simplifications.simpler_arguments)
                        break
                    (self._never_retry if link[1] > _EXPENSIVE_SIZE else stuck).add(link)
            else:
                return

    def _likely_cuts(self, case: Case, stuck: Collection[object]) -> Iterator[Case]:
        for size in dimensions.sizes_of(case):
            for axes in dimensions.linkings(case, size) if size > 1 else ():
                for new in () if (axes, size) in stuck else dimensions.smaller_sizes(size)[:3]:
                    yield from dimensions.resize(case, self._roles, axes, new)

    def _cut(self, axes: dimensions.Axes, size: int) -> bool:
        case = self.best.case

        def cut(new: int, start: int) -> Result | None:
            return self._first_valid(dimensions.resize(case, self._roles, axes, new, start))

        def cuts(sizes: Iterable[int]) -> bool:
            results = (cut(new, start) for new in sizes for start in _starts(size, new))
            return any(result is not None and self._keep(result) for result in results)

        if cut(1, 0) is None and cut(size - 1, 0) is None:
            return False
        smaller = dimensions.smaller_sizes(size)
        if size > _EXPENSIVE_SIZE:
            if cuts(new for new in smaller if new <= (size + 1) // 2):
                return True
            # Each of the sizes just below is as slow to try as the case itself.
            nearest = (cut(size - 1, start) for start in (0, 1))
            if not any(result is not None and result.failure for result in nearest):
                return cuts(dimensions.edges_below(size))
        return cuts(smaller)

    def _trade_size_for_magnitude(self) -> None:
        """A total that overflows needs many values or large ones, and is one bug either way."""
        while any(result is not None and self._keep(result) for result in self._trades()):
            pass

    def _trades(self) -> Iterator[Result | None]:
        case, roles = self.best.case, self._roles
        for name, tensor in roles.data(case).items():
            for size in dimensions.sizes_of(case):
                smaller = (size + 1) // 2
                if size > 2 and (larger := doubled(tensor)) is not None:
                    for axes in dimensions.linkings(case, size):
                        edited = case.with_tensors({name: larger})
                        cut = dimensions.resize(edited, roles, axes, smaller)
                        yield self._trials.first_valid(cut)


def _has_expensive_result(failing: Result) -> bool:
    """An argument such as `n` or `size` makes it far larger than any input."""
    result = failing.failure and failing.failure.result
    return bool(result and math.prod(result[0]) > max(4 * failing.case.elements, _EXPENSIVE_SIZE))


def _starts(size: int, new: int) -> Iterator[int]:
    yield 0
    yield size - new
    if size <= 8:
        yield from range(1, size - new)


class LifecycleShrinker(Shrinker):
    _complexity = staticmethod(sequence_cost)

    def _one_round(self) -> None:
        self._repeat(lambda case, roles: simpler_sequences(case, roles.table))


class RaceShrinker(Shrinker):
    def _one_round(self) -> None:
        self._repeat(simplifications.simpler_steps)
        self._repeat(simplifications.without_formats)
        self._repeat(simplifications.simpler_placements)
        self._repeat(races.plainer)
        self._repeat(simplifications.fewer_keywords)
        self._repeat(races.halved)
        self._repeat(lambda c, r: (edited for _, edited in dimensions.lower_ranks(c, r)))

    def shrink(self) -> Result:
        """In one round, since each edit that passes has made all its calls."""
        with contextlib.suppress(OverBudget):
            self._one_round()
        return self.best


_SHRINKERS = {"calls": Shrinker, "lifecycle": LifecycleShrinker}


def shrinker_for(start: Result) -> type[Shrinker]:
    is_race = start.failure is not None and start.failure.kind == "unrepeatable"
    return RaceShrinker if is_race else _SHRINKERS[start.case.kind]
