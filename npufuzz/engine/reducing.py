"""Run one finding again and again: to confirm it, shrink it and explain it."""

import math
import time
from collections.abc import Callable, Sequence

from npufuzz.engine.finding import Finding
from npufuzz.engine.session import Session
from npufuzz.engine.tally import as_failure
from npufuzz.shrink.explain import explain
from npufuzz.shrink.needs import PARTICULAR, Need, Trigger, undoings
from npufuzz.shrink.search import Shrinker, same_way
from npufuzz.shrink.trials import Trials
from npufuzz.verdict import Failure, Result
from npufuzz.worker.messages import Signature
from npufuzz_strategies.case import Case
from npufuzz_strategies.space import Space

_SHRINK_RUNS = 3000
_SHRINK_SHARE = 0.15
_RERUNS = 10
_SAVE_EVERY_S = 1.0
# While shrinking a hang, every step forward costs a whole timeout.
_HASTY = 0.15


class Reducer:
    def __init__(self, session: Session, space: Space, has_time: Callable[[], bool]) -> None:
        self._session, self._space, self._has_time = session, space, has_time

    def trials(
        self,
        failure: Failure,
        *,
        budget: float = math.inf,
        tries: int = 1,
        late: Callable[[], bool] = lambda: False,
    ) -> Trials:
        patience = _HASTY if failure.kind == "hang" else 1.0

        def until_it_fails(case: Case) -> Result:
            for _ in range(tries):
                if (result := self._run(case, failure, patience)).outcome != "passed":
                    break
            return result

        return Trials(until_it_fails, budget, lambda: late() or not self._has_time())

    def _run(self, case: Case, failure: Failure, patience: float = 1.0) -> Result:
        result = self._session.worker.run_edited(case, patience=patience)
        declined = same_way(failure, result.decline)
        if declined and self._session.summary.tally.runs_dtypes(Signature.of(result.case)):
            return as_failure(result)
        return result

    def _fails(self, case: Case, failure: Failure) -> bool:
        return same_way(failure, self._run(case, failure).failure)

    def is_steady(self, case: Case, failure: Failure) -> bool:
        return all(self._fails(case, failure) for _ in range(1 if failure.fatal else _RERUNS))

    def flaky_rate(self, finding: Finding) -> float | None:
        """The share of reruns in a fresh worker that fail, unless all of them do."""
        self._session.worker.stop()
        enough = 1 if finding.failure.fatal else _RERUNS
        failed = 0
        for runs in range(1, _RERUNS + 1):
            failed += self._fails(finding.case, finding.failure)
            if failed == runs == enough:
                return None
        return failed / _RERUNS

    def shrink(self, finding: Finding, known: Sequence[Trigger]) -> None:
        session, failure = self._session, finding.failure
        saved_at = started = time.monotonic()

        def late() -> bool:
            return session.run.clock.share(time.monotonic() - started) > _SHRINK_SHARE

        trials = self.trials(
            failure,
            budget=_SHRINK_RUNS,
            tries=min(math.ceil(3 / finding.flaky_rate), _RERUNS) if finding.flaky_rate else 1,
            late=late,
        )
        start = self._at_its_worst(finding, trials)
        elsewhere = [trigger for trigger in known if not trigger.holds(start.case)]

        def improved(result: Result) -> None:
            nonlocal saved_at
            if failure.kind != "hang" and time.monotonic() - saved_at > _SAVE_EVERY_S:
                session.update(finding, result)
                saved_at = time.monotonic()

        shrinker = Shrinker(
            start,
            session.roles(finding.case.op),
            trials,
            improved=improved,
            off_limits=lambda case: any(trigger.holds(case) for trigger in elsewhere),
        )
        try:
            shrinker.shrink()
            finding.shrunk = self._has_time() and not late()
        finally:
            if failure.kind != "hang":
                session.update(finding, shrinker.best)
        if failure.kind == "hang":
            # It has only outlasted a short timeout so far.
            patient = session.worker.run(shrinker.best.case)
            if same_way(failure, patient.failure):
                session.update(finding, patient)

    def _at_its_worst(self, finding: Finding, trials: Trials) -> Result:
        """A severity belongs to the case, and a minor one may be major on ordinary values."""
        case, failure = finding.case, finding.failure
        if failure.severity == "minor":
            any_values = Need("values", values=(PARTICULAR,))
            plain = trials.first_valid(undoings(any_values, case, self._session.roles(case.op)))
            worse = plain and plain.failure and plain.failure.severity == "major"
            if plain and worse and same_way(failure, plain.failure):
                return plain
        return Result(case, "failed", failure)

    def explain(self, finding: Finding) -> None:
        if finding.failure.kind == "missing_error":
            finding.needs = ()  # Any edit of the sizes changes which indices are bad.
            return
        finding.needs, finding.nearest = explain(
            Result(finding.case, "failed", finding.failure),
            self._session.roles(finding.case.op),
            self.trials(finding.failure),
            self._space.dtypes,
            self._space.formats,
        )
