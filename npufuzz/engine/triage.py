"""From failures to findings: save, confirm, shrink, explain and deduplicate."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from npufuzz.corpus.records import Sighting
from npufuzz.engine.events import Activity, Found
from npufuzz.engine.finding import Finding
from npufuzz.engine.known import KnownFindings
from npufuzz.engine.probing import transfer_of
from npufuzz.engine.session import Session
from npufuzz.engine.tally import as_failure
from npufuzz.op_info import TRANSFER
from npufuzz.shrink.explain import explain
from npufuzz.shrink.needs import PARTICULAR, Need, undoings
from npufuzz.shrink.search import Shrinker, readable, same_way
from npufuzz.shrink.tensors import ordinary
from npufuzz.shrink.trials import OverBudget, Trials
from npufuzz.verdict import Failure, Result
from npufuzz.worker.messages import Signature
from npufuzz_strategies.case import Case, Tensor
from npufuzz_strategies.layouts import storage_shape
from npufuzz_strategies.space import Space

_RUNS_PER_STAGE = 3000
_RERUNS = 10
_MAX_DEPTH = 4
_TRIAGE_SHARE = 0.5
_SHRINK_SHARE = 0.15
_SAVE_EVERY_S = 1.0
# While shrinking a hang, every step forward costs a whole timeout.
_HASTY = 0.15


class Triage:
    def __init__(self, session: Session, space: Space) -> None:
        self._session, self._space = session, space
        self._clock, self._findings = session.run.clock, session.summary.findings
        self.known = KnownFindings(session, self._trials)
        self._queue: list[tuple[Case, Failure]] = []
        self._spent_s = 0.0
        self._began: float | None = None

    @property
    def raw(self) -> list[Finding]:
        return [f for f in self._findings if f.needs is None and f.flaky_rate is None]

    @property
    def has_time(self) -> bool:
        running = 0 if self._began is None else time.monotonic() - self._began
        return self._clock.share(self._spent_s + running) < _TRIAGE_SHARE

    def note(self, results: Iterable[Result]) -> None:
        """Take in failures. One that looks new is saved at once, so that a kill loses nothing."""
        for result in results:
            if result.failure is not None:
                self._note(result.case, result.failure)

    def _note(self, case: Case, failure: Failure) -> None:
        waiting = any(
            same_way(raw.failure, failure)
            and (raw.case.op == case.op or failure.kind == "declined")
            for raw in self._findings
            if raw.needs is None
        )
        alike = self.known.lookalike(case, failure) or any(
            self.known.lookalike(transfer, failure) for transfer in _transfers(case, failure)
        )
        if waiting or alike:
            self._queue.append((case, failure))
        else:
            self._open(case, failure)

    def work(self) -> None:
        self._began = time.monotonic()
        self._queue.sort(key=lambda item: -item[0].elements)
        try:
            with contextlib.suppress(OverBudget):
                for finding in sorted(self.raw, key=lambda raw: (raw.rank, raw.case.elements)):
                    self._examine(finding.case, finding.failure, finding)
                while self._queue:
                    self._examine(*self._queue[-1])
                    self._queue.pop()
        finally:
            self._spent_s += time.monotonic() - self._began
            self._began = None
            self.give_up()

    def give_up(self) -> None:
        self._session.summary.unchecked += len(self._queue)
        self._queue.clear()

    def adopt(self, finding: Finding) -> None:
        """Explain a stored case that fails here for the first time. It stays as it is."""
        with contextlib.suppress(OverBudget):
            self._explain(finding)
        finding.needs = finding.needs or ()

    def _open(self, case: Case, failure: Failure) -> Finding:
        finding = Finding(self._session.info, readable(case), failure, self._clock.elapsed_s)
        self._findings.append(finding)
        self._session.check_accepted(finding)
        self._session.save(finding)
        return finding

    def _examine(
        self, case: Case, failure: Failure, finding: Finding | None = None, depth: int = 0
    ) -> None:
        if not self.has_time:
            raise OverBudget
        match = self.known.match(case, failure)
        if match is None and (broken := self._broken_transfer(case, failure)) is not None:
            case, failure = broken
            match = self.known.match(case, failure)
        if match is None:
            if finding is None:
                finding = self._open(case, failure)
            elif finding.case != case:
                self._update(finding, case, failure)
            self._settle(finding)
            return
        match.finding.hits += 1
        if finding is not None:
            self._merge(finding, match.finding)
        for leftover in match.leftovers if depth < _MAX_DEPTH else ():
            assert leftover.failure is not None
            self._examine(leftover.case, leftover.failure, depth=depth + 1)

    def _broken_transfer(self, case: Case, failure: Failure) -> tuple[Case, Failure] | None:
        """If an input does not survive the trip to the device and back, no op is to blame."""
        for transfer in _transfers(case, failure):
            result = self._session.worker.run(transfer)
            if result.failure is not None:
                return result.case, result.failure
        return None

    def _settle(self, finding: Finding) -> None:
        session = self._session
        session.run.emit(Activity(f"shrinking a failure of {finding.case.op}"))
        finding.flaky_rate = self._confirm(finding)
        if finding.flaky_rate is None:
            self._shrink(finding)
            self._explain(finding)
            twin = self.known.twin_of(finding)
        else:
            twin = self._flaky_twin(finding)
            if twin is None and finding.flaky_rate:
                self._shrink(finding)
        if twin is not None:
            self._join(finding, twin)
        else:
            session.check_accepted(finding)
            session.save(finding)
            session.run.emit(Found(finding))
        self.known.refresh()

    def _confirm(self, finding: Finding) -> float | None:
        """Rerun in a fresh worker. The share of reruns that fail, unless all of them do."""
        self._session.worker.stop()
        run = self._runner(finding.failure, patience=1.0)
        failed = 0
        for runs in range(1, _RERUNS + 1):
            failed += same_way(finding.failure, run(finding.case).failure)
            if failed == runs == (1 if finding.failure.fatal else 3):
                return None
        return failed / _RERUNS

    def _flaky_twin(self, finding: Finding) -> Finding | None:
        """Without needs to go by, one op and one kind make one finding."""
        for other in self._findings:
            if other is not finding and other.case.op == finding.case.op:
                settled = other.needs is not None and other.acceptance is None
                if same_way(other.failure, finding.failure) and (
                    settled or other.flaky_rate is not None
                ):
                    return other
        return None

    def _shrink(self, finding: Finding) -> None:
        session, failure = self._session, finding.failure
        roles, started = session.roles(finding.case.op), time.monotonic()
        trials = self._trials(
            failure,
            tries=min(math.ceil(3 / (finding.flaky_rate or 3)), _RERUNS),
            late=lambda: self._clock.share(time.monotonic() - started) > _SHRINK_SHARE,
        )
        start = Result(finding.case, "failed", failure)
        if failure.severity == "minor":
            # A severity belongs to the case, and the same bug may be major on ordinary values.
            plain = trials.first_valid(
                undoings(Need("values", values=(PARTICULAR,)), start.case, roles)
            )
            if plain and plain.failure and plain.failure.severity == "major":
                start = plain if same_way(failure, plain.failure) else start
        known = [
            t for _, t in self.known.triggers(finding.case.op, failure) if not t.holds(start.case)
        ]
        saved_at = started

        def improved(result: Result) -> None:
            nonlocal saved_at
            assert result.failure is not None
            if failure.kind != "hang" and time.monotonic() - saved_at > _SAVE_EVERY_S:
                self._update(finding, result.case, result.failure)
                saved_at = time.monotonic()

        shrinker = Shrinker(
            start,
            roles,
            trials,
            improved=improved,
            off_limits=lambda case: any(trigger.holds(case) for trigger in known),
        )
        try:
            best = shrinker.shrink()
            if failure.kind == "hang":
                best = session.worker.run(best.case)
                shrinker.best = best if same_way(failure, best.failure) else start
        finally:
            assert shrinker.best.failure is not None
            self._update(finding, shrinker.best.case, shrinker.best.failure)

    def _explain(self, finding: Finding) -> None:
        if finding.failure.kind == "missing_error":
            finding.needs = ()  # Any edit of the sizes changes which indices are bad.
            return
        explanation = explain(
            Result(finding.case, "failed", finding.failure),
            self._session.roles(finding.case.op),
            self._trials(finding.failure),
            self._space.dtypes,
            self._space.formats,
        )
        finding.needs, finding.nearest = explanation.needs, explanation.nearest

    def _update(self, finding: Finding, case: Case, failure: Failure) -> None:
        if finding.path is not None:
            finding.former_ids.append(finding.id)
        finding.case, finding.failure = readable(case), failure
        self._session.save(finding)

    def _join(self, new: Finding, old: Finding) -> None:
        """Keep one finding for one cause, shown by the case that is nearer to it."""
        old.hits += new.hits
        if new.needs is not None and old.needs is not None:
            nearer = (new.failure.severity, len(self.known.kernels(new.case))) < (
                old.failure.severity,
                len(self.known.kernels(old.case)),
            )
            sighting = Sighting(op=new.case.op, needs=new.needs)
            if nearer and not old.stored:
                self._merge(new, old)
                old.also.append(Sighting(op=old.case.op, needs=old.needs))
                old.needs, old.nearest = new.needs, new.nearest
                self._update(old, new.case, new.failure)
                self._session.run.emit(Found(old))
                return
            if sighting not in old.sightings:
                old.also.append(sighting)
                if not old.stored:
                    self._session.save(old)
        self._merge(new, old)

    def _merge(self, duplicate: Finding, original: Finding) -> None:
        if duplicate.stored:
            original.former_ids += [duplicate.id, *duplicate.former_ids]
            self._session.check_accepted(original)
        if duplicate.path == original.path:
            duplicate.path = None
        self._session.discard(duplicate)
        if duplicate.stored:
            self._session.save(original)

    def _runner(self, failure: Failure, patience: float) -> Callable[[Case], Result]:
        def run(case: Case) -> Result:
            result = self._session.worker.run_edited(case, patience=patience)
            declined = same_way(failure, result.decline)
            if declined and self._session.summary.tally.runs_dtypes(Signature.of(result.case)):
                return as_failure(result)
            return result

        return run

    def _trials(
        self, failure: Failure, tries: int = 1, late: Callable[[], bool] = lambda: False
    ) -> Trials:
        run = self._runner(failure, _HASTY if failure.kind == "hang" else 1.0)

        def until_it_fails(case: Case) -> Result:
            result = run(case)
            for _ in range(1, tries):
                result = run(case) if result.outcome == "passed" else result
            return result

        return Trials(until_it_fails, _RUNS_PER_STAGE, lambda: late() or not self.has_time)


def _transfers(case: Case, failure: Failure) -> Sequence[Case]:
    """The copies that a case relies on: of each whole storage, then of each view and result."""
    if failure.kind in ("declined", "missing_error"):
        return []
    inputs = [t for t in case.tensors.values() if not t.host and t.shares is None]
    storages = [ordinary(replace(t, shape=storage_shape(t), view=None)) for t in inputs if t.view]
    results = [ordinary(Tensor(*failure.result))] if failure.result else []
    tensors = storages if case.op == TRANSFER else [*storages, *inputs, *results]
    return [transfer_of(tensor) for tensor in tensors]
