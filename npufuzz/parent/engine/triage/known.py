"""Test by ablation whether a failure is a known bug, before any time goes into shrinking it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from npufuzz.common.edits.roles import as_functional
from npufuzz.common.edits.triggers import Trigger, ablations, holds
from npufuzz.common.model.case_kinds import bucket_of
from npufuzz.common.model.conditions import HISTORY, OUTSIDE
from npufuzz.common.model.results import Failure, Result, show_alike
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.shrink.earlier_calls import last_call
from npufuzz.parent.shrink.trials import Trials
from npufuzz.parent.summary.finding import Finding
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.draw import LARGE


@dataclass(frozen=True)
class Match:
    finding: Finding
    leftovers: tuple[Result, ...] = ()
    """What still failed with a condition ablated: another bug, which the known one was hiding."""
    proven: bool = True
    """False if no condition could be ablated, or the case meets only some."""


def _could_cause(known: Finding, trigger: Trigger, failure: Failure) -> bool:
    strided = any(condition.feature == "layout" for condition in trigger.conditions)
    alike = show_alike(known.failure, failure, or_stray=strided)
    return alike and not known.is_milder_than(failure)


def _is_inside(trigger: Trigger) -> bool:
    return not any(condition.feature in OUTSIDE for condition in trigger.conditions)


class KnownFindings:
    def __init__(self, target: TargetRun, trials_for: Callable[[Failure], Trials]) -> None:
        self._findings, self._ops = target.findings, target.ops
        self._pool, self._trials_for = target.pool, trials_for
        self._seen: Counter[Hashable] = Counter()
        self._need_history: set[Hashable] = set()
        self._guesses = defaultdict[str, list[tuple[Finding, Trigger]]](list)
        """Looser triggers, which last for this run and prove nothing."""
        self._triggers: dict[str, list[tuple[Finding, Trigger]]] = {}

    def refresh(self) -> None:
        """Call it when a finding gains a trigger, from a thread that holds a worker."""
        with self._findings.lock:
            triggers: dict[str, list[tuple[Finding, Trigger]]] = {}
            # One that is being shrunk anew must not be taken for a known one: for itself.
            for finding in (each for each in self._findings if each.explained):
                for op, conditions in finding.triggers:
                    if op in self._ops and finding.case.op in self._ops:
                        # Learning an op's roles is slow, and a kernel may be called by a hundred.
                        by_kernel = any(each.feature == "kernel" for each in conditions)
                        trigger = Trigger(
                            conditions, self._ops.roles(finding.case.op if by_kernel else op)
                        )
                        triggers.setdefault(op, []).append((finding, trigger))
            self._triggers = triggers

    def note_duplicate(self, case: Case, failure: Failure, known: Finding) -> None:
        """The failure has shrunk to a known finding. If it met none of its triggers, guess one."""
        if (
            self.likely_cause(case, failure) is None
            and case.op == known.case.op
            and known.explained
        ):
            roles = self._ops.roles(case.op)
            met = tuple(each for each in known.conditions if holds(each, case, roles))
            self._guesses[case.op].append((known, Trigger(met, roles)))

    def is_due(self, what: Hashable, always: int) -> bool:
        """A common bug would otherwise take all the time, to show the same again and again.

        After `always` times, only the 2nd, 4th, 8th and so on are looked at.
        """
        self._seen[what] += 1
        return self._seen[what] <= always or self._seen[what].bit_count() == 1

    def has_triggers(self, op: str) -> bool:
        return op in self._triggers

    def _triggers_of(self, op: str) -> list[tuple[Finding, Trigger]]:
        return [(self._findings.newest(old), each) for old, each in self._triggers.get(op, ())]

    def triggers(self, op: str, failure: Failure) -> Iterator[tuple[Finding, Trigger]]:
        """Of the findings that could cause the failure from within the call itself."""
        for finding, trigger in self._triggers_of(op):
            if _is_inside(trigger) and _could_cause(finding, trigger, failure):
                yield finding, trigger

    def expensive_triggers(self, op: str) -> tuple[Trigger, ...]:
        """Of the failures that cost a worker, or that only large cases show."""
        return tuple(
            trigger
            for finding, trigger in self._triggers_of(op)
            if finding.failure.fatal or finding.case.elements > LARGE
        )

    def likely_cause(self, case: Case, failure: Failure) -> Finding | None:
        """A finding whose conditions the case meets. It runs nothing, so it proves nothing."""
        if failure.kind == "declined":
            for known in (
                each for each in self._findings if each.explained and not each.acceptance
            ):
                if show_alike(known.failure, failure):
                    return known
        own_first = sorted(self._triggers_of(case.op), key=lambda each: not _is_inside(each[1]))
        return next(
            (
                known
                for known, trigger in own_first
                if _could_cause(known, trigger, failure) and trigger.holds(case)
            ),
            None,
        )

    def match(self, case: Case, failure: Failure) -> Match | None:
        likely = self.likely_cause(case, failure)
        if likely is not None and likely.goes_by_message:
            return Match(likely)
        if (stale := self.with_history(case, failure)) is not None:
            return Match(stale)
        unproven = None
        for finding, trigger in self.triggers(case.op, failure):
            if trigger.holds(case):
                if results := self._ablate_each(trigger, case, failure):
                    return Match(finding, tuple(each for each in results if each.failure))
                unproven = unproven or Match(finding, proven=False)
        for finding, trigger in self._guesses[case.op]:
            if _could_cause(finding, trigger, failure) and trigger.holds(case):
                unproven = unproven or Match(self._findings.newest(finding), proven=False)
        return unproven

    def _ablate_each(self, trigger: Trigger, case: Case, failure: Failure) -> list[Result]:
        trials = self._trials_for(failure)
        results = (
            trials.first_valid(ablations(condition, case, trigger.roles))
            for condition in trigger.conditions
            if condition.removable
        )
        return [result for result in results if result is not None and result.judged]

    def still_needs_its_conditions(self, finding: Finding) -> bool:
        trigger = Trigger(finding.triggers[0][1], self._ops.roles(finding.case.op))
        results = self._ablate_each(trigger, finding.case, finding.failure)
        return not any(r.failure and show_alike(finding.failure, r.failure) for r in results)

    def note_history(self, bucket: Hashable) -> None:
        """For a bucket of failures that a rerun does not clear, though a fresh worker does."""
        self._need_history.add(bucket)

    def with_history(self, case: Case, failure: Failure) -> Finding | None:
        """To ablate an earlier call, the case runs again, or the CPU runs the stale kernel."""
        worker = self._pool.worker
        if failure.kind != "wrong_gradient" and case.step.variant == "backward":
            case = as_functional(case)
        for finding in (each for each in self._findings if each.needs_history):
            if finding.is_milder_than(failure) or not show_alike(finding.failure, failure):
                continue
            stale = {
                op
                for op, conditions in finding.triggers
                if any(condition.feature in HISTORY for condition in conditions)
            }
            if case.op in stale and case.step.variant != "backward" and not case.is_chain:
                reruns = (worker.run(case, valid_only=True, fast=True) for _ in range(2))
                shown = bucket_of(case) in self._need_history or any(not r.failure for r in reruns)
            else:
                # A case that calls the kernel twice is its own history, which no rerun clears.
                kernels = worker.query(WorkerApi.kernels_of, last_call(finding.case))
                shown = worker.passes_without(case, stale | kernels if len(kernels) == 1 else stale)
            if shown:
                return finding
        return None
