"""Decide whether a failure is one that is already known."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from npufuzz.engine.finding import Finding
from npufuzz.engine.session import Session
from npufuzz.shrink.needs import Trigger, undoings
from npufuzz.shrink.search import same_way
from npufuzz.shrink.trials import Trials
from npufuzz.verdict import Failure, Result
from npufuzz.worker.messages import KernelsOf
from npufuzz_strategies.case import Case

_DOUBTS = 6
_WITHOUT_NEEDS = ("declined", "missing_error")


def _same_refusal(known: Finding, case: Case, failure: Failure) -> bool:
    """A refusal is told by its message, in any op, and a missing one by its op."""
    return same_way(known.failure, failure) and (
        failure.kind == "declined" or known.case.op == case.op
    )


@dataclass(frozen=True)
class Match:
    finding: Finding
    leftovers: list[Result]
    """What still failed with a need undone: another bug, which the known one was hiding."""


class KnownFindings:
    def __init__(self, session: Session, trials_for: Callable[[Failure], Trials]) -> None:
        self._session, self._trials_for = session, trials_for
        self._doubts: Counter[Finding] = Counter()
        self._triggers: dict[str, list[tuple[Finding, Trigger]]] = {}

    def refresh(self) -> None:
        """Call it when a finding gains a sighting, while the worker is free."""
        self._triggers = {}
        for finding in self._session.summary.findings:
            for sighting in finding.sightings:
                if sighting.op in self._session.ops:
                    trigger = Trigger(sighting.needs, self._session.roles(sighting.op))
                    self._triggers.setdefault(sighting.op, []).append((finding, trigger))

    def triggers(self, op: str, failure: Failure) -> Iterator[tuple[Finding, Trigger]]:
        for finding, trigger in self._triggers.get(op, ()):
            if same_way(finding.failure, failure):
                yield finding, trigger

    def fatal_triggers(self, op: str) -> tuple[Trigger, ...]:
        return tuple(
            trigger for known, trigger in self._triggers.get(op, ()) if known.failure.fatal
        )

    def lookalike(self, case: Case, failure: Failure) -> Finding | None:
        """A finding whose needs the case meets. It runs nothing, so it proves nothing."""
        if failure.kind in _WITHOUT_NEEDS:
            settled = (f for f in self._session.summary.findings if f.needs is not None)
            return next((known for known in settled if _same_refusal(known, case, failure)), None)
        return next((known for known, t in self.triggers(case.op, failure) if t.holds(case)), None)

    def match(self, case: Case, failure: Failure) -> Match | None:
        if failure.kind in _WITHOUT_NEEDS:
            return Match(found, []) if (found := self.lookalike(case, failure)) else None
        unproven = None
        for finding, trigger in self.triggers(case.op, failure):
            if results := self._undo_each(trigger, case, failure):
                return Match(finding, [result for result in results if result.failure])
            if results is not None:
                unproven = finding
        if unproven is None:
            return None
        # With no need to undo, only shrinking can tell. That is dear, so it is done a few times.
        self._doubts[unproven] += 1
        return Match(unproven, []) if self._doubts[unproven] > _DOUBTS else None

    def _undo_each(self, trigger: Trigger, case: Case, failure: Failure) -> list[Result] | None:
        """The results with each need undone that can be. None if the needs are not the case's."""
        if not trigger.holds(case):
            return None
        trials = self._trials_for(failure)
        results = (trials.first_valid(undoings(n, case, trigger.roles)) for n in trigger.needs)
        return [result for result in results if result is not None and result.compared]

    def _accounts_for(self, trigger: Trigger, case: Case, failure: Failure) -> bool:
        results = self._undo_each(trigger, case, failure)
        return bool(results) and not any(same_way(failure, r.failure) for r in results or ())

    def twin_of(self, new: Finding) -> Finding | None:
        """An earlier finding with the same cause as one that was just shrunk and explained."""
        assert new.needs is not None
        roles = self._session.roles
        for old in self._session.summary.findings:
            if old is new or old.needs is None or not same_way(old.failure, new.failure):
                continue
            if new.failure.kind == "declined" or (old.case.op, old.needs) == (
                new.case.op,
                new.needs,
            ):
                return old
            if old.case.op != new.case.op and not self._shares_kernels(old.case, new.case):
                continue
            if self._accounts_for(Trigger(old.needs, roles(new.case.op)), new.case, new.failure):
                return old
            # The old case may have been stored before a broader bug came, so retest its needs.
            if all(
                self._accounts_for(Trigger(needs, roles(old.case.op)), old.case, old.failure)
                for needs in (new.needs, old.needs)
            ):
                return old
        return None

    def flaky_twin(self, case: Case, failure: Failure, but: Finding | None) -> Finding | None:
        """Without needs to go by, one op and one kind make one finding."""
        for other in self._session.summary.findings:
            if other is not but and other.case.op == case.op and same_way(other.failure, failure):
                steady_and_new = other.needs is not None and other.acceptance is None
                if other.flaky_rate is not None or steady_and_new:
                    return other
        return None

    def kernels(self, case: Case) -> frozenset[str]:
        kernels: frozenset[str] = self._session.worker.ask(KernelsOf(case))
        return kernels

    def _shares_kernels(self, first: Case, second: Case) -> bool:
        """Whether one op is made of the other, as `cross_entropy` is of `nll_loss`."""
        smaller, larger = sorted(map(self.kernels, (first, second)), key=len)
        return bool(smaller) and smaller <= larger
