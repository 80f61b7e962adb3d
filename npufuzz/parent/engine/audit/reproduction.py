"""Make findings of a script's wrong calls. Its values are used only where invented ones pass."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from npufuzz.common.edits.rescaling import bulk, leaps
from npufuzz.common.edits.tensors import readable
from npufuzz.common.model.captured_calls import Call
from npufuzz.common.model.results import Failure, Result, is_as_bad, show_alike
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.parent.engine.audit.records import Records, WrongCall
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.reducer import Reducer
from npufuzz.parent.engine.triage.start import begin_triage
from npufuzz.parent.pool.worker import Stopped, WorkerLost
from npufuzz.parent.shrink.trials import is_well_formed
from npufuzz.parent.shrink.user_values import count_among, user_values_of, with_fewer_user_values
from npufuzz.parent.summary.audit import Origin
from npufuzz.parent.summary.events import Activity
from npufuzz.parent.summary.finding import Finding
from npufuzz_strategies.model.case import Case, Number

# The elements in all the tensors of a case with real values, which are spelt out.
_REAL_SIZES = (1 << 8, 1 << 12, 1 << 16, 1 << 20)
_QUICK, _LARGEST = 1 << 22, 1 << 26
_SHRINK_RUNS, _SHRINK_RUNS_IF_LARGE = 3000, 150


@dataclass
class _Outcome:
    findings: list[Finding] = field(default_factory=list)
    user_values: set[Number] = field(default_factory=set)


class Reproduction:
    def __init__(self, target: TargetRun, records: Records) -> None:
        self._target, self._records, self._findings = target, records, target.findings
        self._outcomes: dict[WrongCall, _Outcome] = {}

    def run(self) -> None:
        if not self._records.wrong:
            return
        target, clock = self._target, self._target.run.clock
        target.pool.worker.refresh()
        self._triage, ops, self._space = begin_triage(target, Selection(), Search(seed=0))
        names = frozenset(op.name for op in ops)
        self._reducer = Reducer(target, self._space, names, lambda: not clock.should_stop())
        try:
            self._triage.work()
            for wrong in self._records.wrong:
                self._examine(wrong)
        finally:
            self._triage.close()

    def _examine(self, wrong: WrongCall) -> None:
        self._target.run.emit(Activity(f"reproducing a failure of {wrong.place.kernel}"))
        outcome, invented = _Outcome(), self._invented(wrong)
        result = self._reproduced(wrong, invented, outcome) if invented else None
        if invented is not None and result is None and wrong.verdict.certain:
            result = self._as_seen(wrong, invented)
        before = {each.number: each.hits for each in self._findings}
        self._outcomes[wrong] = outcome
        if result is None:
            return
        if wrong.verdict.result is None or not wrong.verdict.certain:
            (report := BatchReport()).add(result)
            self._target.summary.tally.add(report)
            self._records.reasons.pop(wrong.signature, None)
        earlier = self._earlier(wrong)
        past = [Batch(0, result.case.op, 0, len(earlier), self._space, given=earlier)]
        try:
            self._triage.note([replace(result, position=len(earlier))], past * bool(earlier))
            self._triage.work()
        finally:
            outcome.findings = [f for f in self._findings if f.hits > before.get(f.number, 0)]

    def _cases_of(self, calls: Sequence[Call], most: int) -> list[Case]:
        with suppress(WorkerLost):
            worker = self._target.pool.worker
            prepared = worker.query(WorkerApi.cases_of_calls, tuple(calls), self._space, most)
            return [each.case for each in prepared if each.case]
        return []

    def _invented(self, wrong: WrongCall) -> Case | None:
        if wrong.verdict.case is None and wrong.sample is not None:
            # It died in this call, whose inputs were saved just before.
            with suppress(WorkerLost):
                died = replace(wrong.sample, error=wrong.failure.detail)
                case = self._target.pool.worker.query(WorkerApi.verdict, died).case
                if case is not None:
                    return case
        whole = [self._records.calls[wrong.signature]]
        return wrong.verdict.case or next(iter(self._cases_of(whole, _LARGEST)), None)

    def _earlier(self, wrong: WrongCall) -> tuple[Case, ...]:
        """The calls that may have left something behind: the op's own, and the latest."""
        calls, latest = self._records.calls, wrong.sample.earlier if wrong.sample else ()
        own = [n for n, call in calls.items() if call.name == wrong.place.kernel]
        numbers = [*(n for n in own[: len(latest)] if n < max(latest)), *latest]
        return tuple(self._cases_of([calls[n] for n in numbers if n in calls], _QUICK // 4))

    def _reproduced(self, wrong: WrongCall, invented: Case, outcome: _Outcome) -> Result | None:
        """The cheapest tries come first."""
        cases = [*leaps(invented, self._target.ops.roles(invented.op)), invented]
        call = self._records.calls[wrong.signature]
        if wrong.sample is not None and wrong.sample.call.identity != call.identity:
            cases += self._cases_of([call], _QUICK // len(call.operands()))
        quick = (case for case in cases if bulk(case) <= _QUICK)
        if result := next(filter(None, map(partial(self._shows, wrong), quick)), None):
            return result
        for real in self._real_cases(wrong):
            if (result := self._shows(wrong, real)) and self._is_steady(result):
                return self._without_user_values(result, invented, outcome)
        slow = (case for case in cases if bulk(case) > _QUICK and wrong.verdict.certain)
        return next(filter(None, map(partial(self._shows, wrong), slow)), None)

    def _shows(self, wrong: WrongCall, case: Case) -> Result | None:
        if not is_well_formed(case):
            return None
        worker, hangs = self._target.pool.worker, wrong.failure.kind == "hang"
        result = worker.run(worker.repaired(case), valid_only=True, hurried=hangs)
        if (failure := result.failure) is None or failure.severity > wrong.failure.severity:
            return None
        # An error's text is cut in another place, and an early check may turn into a crash.
        alike = failure.kind == wrong.failure.kind or show_alike(
            wrong.failure, failure, or_stray=True
        )
        return result if alike else None

    def _real_cases(self, wrong: WrongCall) -> Iterator[Case]:
        last = None
        for most in _REAL_SIZES if wrong.sample else ():
            assert wrong.sample is not None
            with suppress(WorkerLost):
                worker = self._target.pool.worker
                case = worker.query(WorkerApi.real_case, wrong.sample, wrong.failure.spot, most)
                if case is not None and case != last:
                    yield (last := case)

    def _is_steady(self, result: Result) -> bool:
        """The tries before it may have left something behind."""
        assert result.failure is not None
        self._target.pool.worker.refresh()
        return self._reducer.is_steady(result.case, result.failure)

    def _without_user_values(self, failing: Result, invented: Case, outcome: _Outcome) -> Result:
        """Triage saves a case at once, so all this comes before it."""
        failure = failing.failure
        assert failure is not None

        def fails(case: Case) -> Result | None:
            if not is_well_formed(case):
                return None
            hangs = failure.kind == "hang"
            result = self._target.pool.worker.run(case, valid_only=True, hurried=hangs)
            return result if is_as_bad(failure, result.failure) else None

        failing = with_fewer_user_values(failing, invented, fails)
        runs = _SHRINK_RUNS if failing.case.elements <= _REAL_SIZES[2] else _SHRINK_RUNS_IF_LARGE
        failing = self._reducer.smallest(failing, self._reducer.trials(failure, runs))
        if self._target.run.clock.should_stop():
            raise Stopped
        failing = with_fewer_user_values(failing, invented, fails)
        outcome.user_values = user_values_of(failing.case, invented)
        return failing

    def _as_seen(self, wrong: WrongCall, invented: Case) -> Result | None:
        """The call with invented values, and a failure that tells none of the real ones."""
        smaller = list(leaps(invented, self._target.ops.roles(invented.op)))[::-1]
        case = next(filter(is_well_formed, [invented, *smaller]), None)
        return Result(case, "failed", _without_numbers(wrong.failure)) if case else None

    def close(self) -> None:
        """What there was no time for is saved with invented values. All learn where they arose."""
        findings, target = self._findings, self._target
        for wrong in self._records.wrong:
            if wrong not in self._outcomes and wrong.verdict.certain:
                self._outcomes[wrong] = _Outcome(self._unexamined(wrong))
        for wrong, outcome in self._outcomes.items():
            for finding in outcome.findings:
                finding = findings.change(finding, partial(_met_in, wrong))
                if (count := _values_held(finding, outcome.user_values)) > finding.user_values:
                    findings.save(findings.change(finding, partial(replace, user_values=count)))
            if wrong.verdict.certain and not outcome.findings and not wrong.failure.fatal:
                target.run.problem(f"{wrong.place.kernel} was wrong, but no case of it was saved")

    def _unexamined(self, wrong: WrongCall) -> list[Finding]:
        findings, case = self._findings, wrong.verdict.case
        if case is None or not is_well_formed(case):
            return []
        alike = (
            f for f in findings if f.case.op == case.op and f.failure.kind == wrong.failure.kind
        )
        if known := next(alike, None):
            return [findings.count(known, 1, set(), "")]
        failure, now = _without_numbers(wrong.failure), self._target.run.clock.elapsed_s
        raw = Finding(self._target.info, readable(case), failure, now, shrunk=False)
        return [findings.save(findings.add(raw))]


def _without_numbers(failure: Failure) -> Failure:
    if failure.kind not in ("wrong_value", "wrong_gradient"):
        return failure
    detail = "its result was wrong in the audited script; these values are invented"
    return replace(failure, detail=detail, spot=None)


def _met_in(wrong: WrongCall, finding: Finding) -> Finding:
    origin = finding.origin or Origin(wrong.order, wrong.place)
    modules = tuple(dict.fromkeys((*origin.modules, *wrong.modules)))
    hits = finding.hits + wrong.count - 1
    return replace(finding, origin=replace(origin, modules=modules), hits=hits)


def _values_held(finding: Finding, values: set[Number]) -> int:
    """A duplicate's case is kept in the file too. A stored case is not from this script."""
    cases = [each.case.decode() for each in finding.also if each.case]
    cases += [finding.case] * (not finding.stored)
    return sum(count_among(case, values) for case in cases)
