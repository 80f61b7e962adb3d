"""From failures to findings: save each new one, reduce it, and keep one for each cause."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from npufuzz.corpus.records import Sighting
from npufuzz.engine.events import Activity, Found
from npufuzz.engine.finding import Finding
from npufuzz.engine.known import KnownFindings, Match, traits
from npufuzz.engine.probing import transfer_of
from npufuzz.engine.reducing import Reducer
from npufuzz.engine.session import Session
from npufuzz.op_info import TRANSFER
from npufuzz.shrink.search import readable, same_way
from npufuzz.shrink.tensors import ordinary
from npufuzz.shrink.trials import OverBudget
from npufuzz.verdict import Failure, Result
from npufuzz_strategies.case import Case, Tensor
from npufuzz_strategies.layouts import storage_shape
from npufuzz_strategies.space import Space

_MAX_DEPTH = 4
_TRIAGE_SHARE = 0.5


class Triage:
    def __init__(self, session: Session, space: Space) -> None:
        self._session = session
        self._reducer = Reducer(session, space, lambda: self.has_time)
        self._clock, self._findings = session.run.clock, session.summary.findings
        self.known = KnownFindings(session, self._reducer.trials)
        self._queue: list[tuple[Case, Failure]] = []
        self._spent_s = 0.0
        self._began: float | None = None

    @property
    def raw(self) -> list[Finding]:
        return [f for f in self._findings if f.needs is None and f.flaky_rate is None]

    @property
    def has_lookalikes(self) -> bool:
        return bool(self._queue)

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
        if (
            waiting
            or self.known.lookalike(case, failure)
            or any(self.known.lookalike(copy, failure) for copy in _transfers(case, failure))
        ):
            self._queue.append((case, failure))
        else:
            self._open(case, failure)

    def work(self) -> None:
        self._began = time.monotonic()
        # From the end: the smallest of each sort first, in case time runs out.
        self._queue.sort(key=lambda item: -item[0].elements)
        firsts = set({traits(case): id(case) for case, _ in self._queue}.values())
        self._queue.sort(key=lambda item: id(item[0]) in firsts)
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
            self._reducer.explain(finding)

    def _open(self, case: Case, failure: Failure) -> Finding:
        finding = Finding(
            self._session.info, readable(case), failure, self._clock.elapsed_s, shrunk=False
        )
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
        # Spare the restart that confirming costs, when this op is known to be flaky.
        twin = None if match else self.known.flaky_twin(case, failure, but=finding)
        if twin and twin.flaky_rate is not None and not self._reducer.is_steady(case, failure):
            match = Match(twin, [])
        if match is None:
            if finding is None:
                finding = self._open(case, failure)
            elif finding.case is not case:
                self._session.update(finding, Result(case, "failed", failure))
            self._settle(finding)
            return
        match.finding.hits += 1
        if failure.kind == "declined":
            self._add_sighting(match.finding, Sighting(op=case.op))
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
        session, reducer = self._session, self._reducer
        session.run.emit(Activity(f"shrinking a failure of {finding.case.op}"))
        known = [trigger for _, trigger in self.known.triggers(finding.case.op, finding.failure)]
        finding.flaky_rate = reducer.flaky_rate(finding)
        if finding.flaky_rate is None:
            reducer.shrink(finding, known)
            reducer.explain(finding)
            twin = self.known.twin_of(finding)
        else:
            twin = self.known.flaky_twin(finding.case, finding.failure, but=finding)
            finding.shrunk = not finding.flaky_rate
            if twin is None and finding.flaky_rate:
                reducer.shrink(finding, known)
        if twin is not None:
            self._join(finding, twin)
        else:
            session.check_accepted(finding)
            session.save(finding)
            session.run.emit(Found(finding))
        self.known.refresh()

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
                old.needs, old.nearest, old.shrunk = new.needs, new.nearest, new.shrunk
                self._session.update(old, Result(new.case, "failed", new.failure))
                self._session.run.emit(Found(old))
                return
            self._add_sighting(old, sighting)
        self._merge(new, old)

    def _add_sighting(self, finding: Finding, sighting: Sighting) -> None:
        refused_again = finding.failure.kind == "declined" and sighting.op == finding.case.op
        if sighting not in finding.sightings and not refused_again:
            finding.also.append(sighting)
            if not finding.stored:
                self._session.save(finding)

    def _merge(self, duplicate: Finding, original: Finding) -> None:
        if duplicate.stored:
            original.former_ids += [duplicate.id, *duplicate.former_ids]
            self._session.check_accepted(original)
        overwrote = duplicate.path == original.path
        if overwrote:
            duplicate.path = None
        self._session.discard(duplicate)
        if duplicate.stored or overwrote:
            self._session.save(original)


def _transfers(case: Case, failure: Failure) -> Sequence[Case]:
    """The copies that a case relies on: of each whole storage, then of each view and result."""
    if failure.kind in ("declined", "missing_error"):
        return []
    inputs = [t for t in case.tensors.values() if not t.host and t.shares is None]
    storages = [ordinary(replace(t, shape=storage_shape(t), view=None)) for t in inputs if t.view]
    results = [ordinary(Tensor(*failure.result))] if failure.result else []
    tensors = storages if case.op == TRANSFER else [*storages, *inputs, *results]
    return [transfer_of(tensor) for tensor in tensors]
