"""Tell whether a call's results change from run to run, and whether that is a bug."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from npufuzz.common.model.results import IN_DETERMINISTIC_MODE, Failure, Spot
from npufuzz.worker.execution.steps import Output, same
from npufuzz.worker.oracle.floats import identical, worst_place
from npufuzz.worker.oracle.reference import widen
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.validation import MAX_REPEATS
from npufuzz_strategies.registry import catalogue, is_users

# The forward ops that the manual of `torch.use_deterministic_algorithms` lists, and their callers.
_MAY_VARY = re.compile(
    r"backward|conv|scatter|put|index_(add|copy|reduce)|cum|bincount|histc|embedding_bag|unpool"
    r"|nll_loss|cross_entropy|median|kthvalue"
)
# A case gets the repeats in which so many runs should differ. That is measured on `_COUNTED`.
_EXPECTED, _COUNTED, _LEAST_REPEATS = 12, 8, 32
_CHEAP_RUNS, _PATIENCE = 256, 32

Call = Callable[[], list[Output]]


class Race(NamedTuple):
    failure: Failure
    repeats: int
    """How many it takes to show again, all but surely."""


class _Difference(NamedTuple):
    size: float
    spot: Spot | None = None
    text: str = ""


class Races:
    def __init__(self, case: Case, call: Call, *, fast: bool) -> None:
        self._case, self._call, self._fast = case, call, fast

    def find(
        self, right: Sequence[Output], judge: Callable[[list[Output]], Failure | None]
    ) -> Race | None:
        """`right` are results that have passed. The oracle sees only runs that stray further."""
        harmless = 0.0
        for runs in range(1, self._case.step.repeats + 1):
            difference = _difference(right, outputs := self._call())
            if difference.size > 2 * harmless:
                if (wrong := judge(outputs)) is not None:
                    race = self._measured(right, difference, runs, 2 * harmless)
                    return race._replace(failure=replace(race.failure, label=wrong.label))
                harmless = difference.size
        return self._in_deterministic_mode() if harmless and _must_repeat(self._case) else None

    def _in_deterministic_mode(self) -> Race | None:
        """Only there does torch promise the same bits. An op that cannot keep that raises."""
        with suppress(RuntimeError), _deterministic():
            first = [each.holding(each.tensor.clone()) for each in self._call()]
            for runs in range(1, self._case.step.repeats + 1):
                if (difference := _difference(first, self._call())).size:
                    failure, repeats = self._measured(first, difference, runs, 0.0)
                    detail = f"{failure.detail}; {IN_DETERMINISTIC_MODE}"
                    return Race(replace(failure, detail=detail, label="inaccurate"), repeats)
        return None

    def _measured(
        self, right: Sequence[Output], difference: _Difference, runs: int, allowed: float
    ) -> Race:
        """Go on, to learn how often it happens. A fast run does so only where that is cheap."""
        repeats, differing = self._case.step.repeats, 1
        most = _CHEAP_RUNS if self._fast else max(_PATIENCE * min(runs, repeats), repeats)
        while differing < _COUNTED and runs < max(most, _CHEAP_RUNS):
            runs += 1
            differing += _difference(right, self._call()).size > allowed
        needed = min(max(math.ceil(_EXPECTED * runs / differing), _LEAST_REPEATS), MAX_REPEATS)
        if runs < _CHEAP_RUNS and differing == _COUNTED:
            repeats = needed
        elif not self._fast:
            repeats = max(repeats, needed)
        detail = f"{differing} of {runs:,} runs differed from the first: {difference.text}"
        spot = difference.spot and replace(difference.spot, allowed=allowed)
        return Race(Failure("unrepeatable", detail, spot=spot), repeats)


def _must_repeat(case: Case) -> bool:
    """Whether even a difference within the bounds is worth a minor finding."""
    spec = catalogue()[case.op]
    free = spec.policy.properties or spec.policy.undefined or is_users(spec) or spec.reference
    plain = len(case.steps) == 1 and case.step.variant != "backward"
    return plain and not (free or _MAY_VARY.search(case.op))


@contextmanager
def _deterministic() -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _difference(first: Sequence[Output], second: Sequence[Output]) -> _Difference:
    """The largest between two runs' results."""
    kinds = [[(each.tensor.shape, each.tensor.dtype) for each in run] for run in (first, second)]
    if kinds[0] != kinds[1]:
        return _Difference(math.inf, text="the shapes or dtypes changed")
    largest = _Difference(0.0)
    for place, (one, other) in enumerate(zip(first, second, strict=True)):
        if identical(one.tensor, other.tensor):
            continue
        was, now = widen(one.tensor), widen(other.tensor)
        inexact = was.is_floating_point() or was.is_complex()
        gaps = (was - now).abs() if inexact else (was.double() - now.double()).abs().clamp_min(1)
        gaps = gaps.nan_to_num(math.inf, math.inf).masked_fill(same(was, now), 0)
        if (size := float(gaps[index := worst_place(gaps)])) > largest.size:
            name = f"gradient of {one.gradient_of}" if one.gradient_of else "output"
            name += f" {one.place}" * bool(one.place and not one.gradient_of)
            text = f"{name}{list(index) or ''} was {was[index].item()}, then {now[index].item()}"
            largest = _Difference(size, Spot(place, index, repr(was[index].item()), 0.0), text)
    return largest
