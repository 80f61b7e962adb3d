"""Run one finding again and again: to confirm it, shrink it and explain it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from npufuzz.common.edits.siblings import with_ordinary_values, with_value_swapped
from npufuzz.common.edits.triggers import Trigger, ablations
from npufuzz.common.model.conditions import PARTICULAR, Condition
from npufuzz.common.model.results import Failure, Result, same_way
from npufuzz.common.model.signature import Signature
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.pool.worker import WorkerLost
from npufuzz.parent.shrink.explain import Explanation, explain
from npufuzz.parent.shrink.search import shrinker_for
from npufuzz.parent.shrink.trials import OverBudget, Trials
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.tally import as_failure
from npufuzz_strategies.model.case import Case, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.huge import is_padded
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.spec.search_space import SearchSpace

_QUICK_START_S, _CHEAP_SHARE = 5.0, 0.005
_SHRINK_RUNS = 3000
# Of a time limit, for shrinking one finding or tracing its history. The next run goes on with it.
_LONGEST_JOB = 0.25
_RERUNS, _RERUNS_WHEN_LARGE = 10, 2
_HUGE, _LARGE_ARGUMENT = 1 << 22, 256
_SAVE_EVERY_S = 1.0
# While shrinking a hang, every step forward costs a whole timeout.
_SHORT_TIMEOUT = 0.05

_UNUSUAL = (
    Condition("unit"),
    Condition("empty"),
    Condition("size", values=(65,)),
    Condition("values", values=(PARTICULAR,)),
)

Setting: TypeAlias = Callable[[Case], Iterable[Case]]
"""Puts earlier calls before a case. Of the ways that it gives, the first valid one counts."""


def _is_large(case: Case) -> bool:
    return case.elements > LARGE or is_padded(case)


def _reruns(case: Case, failure: Failure) -> int:
    """How many must fail for a failure to count as steady."""
    return 1 if failure.fatal else _RERUNS_WHEN_LARGE if _is_large(case) else _RERUNS


def _alone(case: Case) -> Iterable[Case]:
    return [case]


class Reducer:
    def __init__(
        self,
        target: TargetRun,
        space: SearchSpace,
        ops: frozenset[str],
        has_time: Callable[[], bool],
    ) -> None:
        self._space, self._ops, self._has_time = space, ops, has_time
        self._pool, self._cpu_probe, self._roles = target.pool, target.cpu_probe, target.ops.roles
        self._findings, self._tally = target.findings, target.summary.tally
        self._clock, self._capabilities = target.run.clock, target.info.capabilities
        self._probing = threading.Lock()

    def deadline(self) -> Callable[[], bool]:
        """Tells whether a job that starts now has had its time."""
        started = time.monotonic()
        return lambda: (
            self._clock.share(time.monotonic() - started) > _LONGEST_JOB or not self._has_time()
        )

    @property
    def restarts_cheaply(self) -> bool:
        start_s = self._pool.start_s
        return start_s < _QUICK_START_S or self._clock.share(start_s) < _CHEAP_SHARE

    def _crashes_the_cpu(self, case: Case) -> bool:
        """Asked of a spare process where a restart is slow: an edit can break a kernel's rules."""
        if self.restarts_cheaply:
            return False
        with self._probing:
            if case.op not in (probe := self._cpu_probe()).ready().ops:
                return False
            probe.run(probe.repaired(case))
            return probe.fresh

    def trials(
        self,
        failure: Failure,
        budget: float = math.inf,
        *,
        tries: int = 1,
        late: Callable[[], bool] = lambda: False,
        setting: Setting = _alone,
    ) -> Trials:
        # What an earlier trial left on the device must not pass for this one's fault.
        twice = setting is _alone and any(f.needs_history for f in self._findings)

        def until_it_fails(case: Case) -> Result:
            if self._crashes_the_cpu(case):
                return Result(case, "invalid")
            if self._has_huge_result(case, failure):
                return Result(case, "invalid")
            case = self._pool.worker.repaired(case)
            for _ in range(tries):
                if (result := self._run(case, failure, setting)).outcome != "passed":
                    break
            if twice and tries == 1 and result.failure and not result.failure.fatal:
                return self._run(case, failure)
            return result

        # An error or a crash would end a whole batch.
        plain = failure.kind.startswith("wrong") and tries == 1 and setting is _alone
        together = partial(self._run_together, failure) if plain and self._space.graphs else None
        return Trials(until_it_fails, budget, lambda: late() or not self._has_time(), together)

    def _run_together(self, failure: Failure, cases: Sequence[Case]) -> list[Result | None]:
        small = [case for case in cases if not self._has_huge_result(case, failure)]
        results = dict(zip(map(id, small), self._pool.worker.run_together(small), strict=True))
        return [results.get(id(case)) for case in cases]

    def _has_huge_result(self, case: Case, failure: Failure) -> bool:
        """An edit can ask for gigabytes: by moving a range's start, or using one size for all."""
        arguments = leaves((*case.step.args, *case.step.kwargs.values()))
        # Asking takes a second in each new worker.
        least = _HUGE if failure.fatal else _LARGE_ARGUMENT
        if not any(isinstance(each, int | float) and least < abs(each) for each in arguments):
            return False
        limit = max(_HUGE, math.prod(failure.result[0]) if failure.result else 0)
        with suppress(WorkerLost):
            return self._pool.worker.call(WorkerApi.oversized_result, case, limit) is not None
        return False

    def _run(
        self,
        case: Case,
        failure: Failure,
        setting: Setting = _alone,
        *,
        fast: bool = False,
    ) -> Result:
        valid_only = not (failure.fatal or failure.kind == "missing_error")
        result = Result(case, "invalid")
        for whole in setting(case):
            result = self._pool.worker.run(
                whole,
                timeout_scale=_SHORT_TIMEOUT if failure.kind == "hang" else 1.0,
                hurried=failure.kind == "hang",
                valid_only=valid_only,
                fast=fast or _is_large(case),
            )
            if result.outcome != "invalid":
                break
        if result.rejected and failure.fatal:
            return Result(case, "invalid")
        declined = same_way(failure, result.decline)
        if declined and self._tally.runs_dtypes(Signature.of(result.case)):
            return as_failure(result)
        return result if setting is _alone else replace(result, case=case)

    def fails(self, case: Case, failure: Failure) -> bool:
        """Again: it has been judged in full before."""
        return same_way(failure, self._run(case, failure, fast=True).failure)

    def accepted_like(self, declined: Result) -> Result | None:
        """The case with less unusual sizes or values, if the target takes it so."""
        assert declined.decline is not None
        case, trials = declined.case, self.trials(declined.decline)
        for condition in _UNUSUAL:
            result = trials.first_valid(ablations(condition, case, self._roles(case.op)))
            if result and result.judged and not same_way(declined.decline, result.failure):
                return result
        return None

    def is_steady(self, case: Case, failure: Failure) -> bool:
        return all(self.fails(case, failure) for _ in range(_reruns(case, failure)))

    def flaky_rate(self, finding: Finding, *, afresh: bool) -> float | None:
        """The share of reruns that fail, unless all of them do."""
        if afresh:
            self._pool.worker.refresh()
        else:
            # This one may still meet what an earlier case left behind.
            self.fails(finding.case, finding.failure)
        enough = _reruns(finding.case, finding.failure)
        failed = 0
        for runs in range(1, _RERUNS + 1):
            failed += self.fails(finding.case, finding.failure)
            if failed == runs == enough:
                return None
        return failed / _RERUNS

    def failing_kernel_call(
        self, case: Case, failure: Failure, setting: Setting = _alone
    ) -> Result | None:
        """A kernel call within the case that fails alone, and without which the case passes."""
        if failure.kind in ("declined", "missing_error", "wrong_alias", "wrong_state"):
            return None
        if case.has_history or not self._capabilities.torch_kernels:
            return None
        failing: list[Result] = []
        for call in self._kernel_calls(
            case, on_target=not failure.fatal and failure.kind != "error"
        ):
            if not self._has_time():
                raise OverBudget
            result = self._run(call, failure, setting=setting)
            if (inner := result.failure) is None or inner.kind == "missing_error":
                continue
            # How bad a stale result looks is chance, so only a steady failure can be too mild.
            too_mild = inner.severity > failure.severity and setting is _alone
            if inner.fatal != failure.fatal or (too_mild and self.fails(call, inner)):
                continue
            failing.append(result)
            # The CPU cannot stand in for a copy, since its own results come back by one.
            if inner.fatal or call.op in ("copy", "upload") or setting is not _alone:
                return result
            if self._pool.worker.passes_without(case, [each.case.op for each in failing]):
                return result
        return None

    def _kernel_calls(self, case: Case, *, on_target: bool) -> Iterator[Case]:
        """Those of the ops that are known to fail come first: a case may have hundreds."""
        known = {each.case.op for each in self._findings if each.explained}
        for ops in filter(None, (self._ops & known - {case.op}, self._ops - known)):
            try:
                yield from self._pool.worker.call(
                    WorkerApi.kernel_calls, case, ops, on_target=on_target
                )
            except WorkerLost:
                return

    def shrink(self, finding: Finding, known: Sequence[Trigger]) -> Finding:
        findings, failure = self._findings, finding.failure
        saved_at, late = time.monotonic(), self.deadline()
        trials = self.trials(
            failure,
            budget=_SHRINK_RUNS,
            tries=min(math.ceil(3 / finding.flaky_rate), _RERUNS) if finding.flaky_rate else 1,
            late=late,
        )
        start = self._at_its_worst(finding, trials)
        elsewhere = [trigger for trigger in known if not trigger.holds(start.case)]

        def provisional(result: Result) -> bool:
            """It has only outlasted a short timeout, or failed a fast judgement."""
            return failure.kind == "hang" or (_is_large(result.case) and not failure.fatal)

        def improved(result: Result) -> None:
            nonlocal saved_at
            if not provisional(result) and time.monotonic() - saved_at > _SAVE_EVERY_S:
                findings.improve(finding, result)
                saved_at = time.monotonic()

        shrinker = shrinker_for(start)(
            start,
            self._roles(finding.case.op),
            trials,
            improved=improved,
            off_limits=lambda case: any(trigger.holds(case) for trigger in elsewhere),
        )
        try:
            shrinker.shrink()
            findings.mark_shrunk(finding, not late())
        finally:
            if not provisional(shrinker.best):
                findings.improve(finding, shrinker.best)
        if provisional(shrinker.best):
            patient = self._pool.worker.run(shrinker.best.case, hurried=failure.kind == "hang")
            if same_way(failure, patient.failure):
                findings.improve(finding, patient)
        return findings.newest(finding)

    def _at_its_worst(self, finding: Finding, trials: Trials) -> Result:
        """A severity belongs to the case, and a minor one may be major on other values."""
        case, failure = finding.case, finding.failure
        roles = self._roles(case.op)
        if failure.severity == "minor" and case.kind == "calls":
            data = roles.data(case)
            with_nan = with_value_swapped(case, data, math.inf, math.nan)
            with_nan = with_value_swapped(with_nan, data, -math.inf, math.nan)
            for other in (with_ordinary_values(case, roles), with_nan):
                worse = (result := trials.run(other)).failure if other != case else None
                if worse and worse.severity == "major" and same_way(failure, worse):
                    return result
        return Result(case, "failed", failure)

    def smallest(self, start: Result, trials: Trials) -> Result:
        return shrinker_for(start)(start, self._roles(start.case.op), trials).shrink()

    def explain(self, finding: Finding) -> Finding:
        explanation = self.conditions_of(Result(finding.case, "failed", finding.failure))
        kernel = self._culprit(finding)
        return self._findings.change(
            finding, lambda newest: replace(newest.explained_by(*explanation), kernel=kernel)
        )

    def _culprit(self, finding: Finding) -> str:
        case, failure = finding.case, finding.failure
        if self._capabilities.torch_kernels and not (failure.fatal or finding.goes_by_message):
            with suppress(WorkerLost):
                return (
                    "" if case.kind != "calls" else self._pool.worker.call(WorkerApi.culprit, case)
                )
        return ""

    def only_card(self, finding: Finding) -> str:
        """The worker's card, if a steady failure shows on none of the others: that card is bad."""
        own, others = self._pool.worker.card, self._pool.other_cards
        if not (finding.explained and others):
            return ""
        for card in others:
            self._pool.move_to(card)
            if elsewhere := self.fails(finding.case, finding.failure):
                break
        self._pool.move_to(own)
        return "" if elsewhere else own

    def conditions_of(self, failing: Result, setting: Setting = _alone) -> Explanation:
        assert failing.failure is not None
        case, trials = failing.case, self.trials(failing.failure, setting=setting)
        expensive = self._capabilities.generates_code or setting is not _alone
        expensive |= failing.failure.fatal and not self.restarts_cheaply
        expensive |= failing.failure.kind == "unrepeatable"
        result = failing.failure.result
        expensive |= max(case.elements, math.prod(result[0]) if result else 0) > LARGE
        # All that the target has, so that the conditions hold in a run with other flags too.
        space = replace(
            self._space,
            dtypes=tuple(dtype for dtype in DTYPES if dtype not in self._space.missing_dtypes),
            formats=tuple(self._capabilities.formats),
        )
        return explain(failing, self._roles(case.op), trials, space, thorough=not expensive)
