"""Run hand-written rows and cases at their full size, and triage those that fail."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.model.results import Result
from npufuzz.common.model.rows import Entry, Row
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.protocol.batch import BatchReport
from npufuzz.common.stored.ledger import entries_of, entry_text
from npufuzz.common.text.wording import counted
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.engine.baseline import RowComparison
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.probe import probe
from npufuzz.parent.engine.replay import as_written
from npufuzz.parent.engine.reshrink import shrink_alone
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.chains import cut_chains
from npufuzz.parent.engine.triage.triage import Triage
from npufuzz.parent.importers.baseline import Baseline
from npufuzz.parent.pool.worker import Stopped, WorkerLost
from npufuzz.parent.summary.events import Activity
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Checked
from npufuzz_strategies.model.case import Case

_PROBLEMS_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class OnlyRecognising(Selection):
    """The stored findings account for failing rows, but are not part of the check themselves."""

    def includes_case(self, case: Case) -> bool:
        return False

    def includes(self, op: str) -> bool:
        return op.lower() in map(str.lower, self.ops)

    def choose(self, catalogue: Mapping[str, OpInfo]) -> list[OpInfo]:
        return []  # An unknown op is reported with its row.


class Checker:
    def __init__(
        self, entries: Sequence[Entry], baseline: Baseline | None = None, notes: Sequence[str] = ()
    ) -> None:
        self._entries, self._baseline, self._notes = entries, baseline, list(notes)
        self.checked: list[Checked] = []

    def __call__(self, target: TargetRun) -> None:
        while self._notes:
            target.run.note(self._notes.pop(0))
        entries = [_with_known_ops(entry, target.ops) for entry in self._entries]
        comparison = RowComparison(target, self._baseline) if self._baseline else None
        triage = _triage(target, {op for entry in entries for op in entry.ops})
        rows: list[Checked] = []
        failures: list[tuple[Checked, Result]] = []
        try:
            for number, entry in enumerate(entries, 1):
                target.run.emit(Activity(f"checking row {number} of {len(self._entries)}"))
                row, results = _check(target, entry, comparison)
                rows.append(row)
                failures += [(row, result) for result in results if result.failure]
            if comparison and (new := sum(bool(row.case and not row.before) for row in rows)):
                target.run.note(f"the baseline lacks {new:,} of {counted(len(rows), 'row')}")
            # The smallest is the quickest to shrink, and the others then need only be matched.
            failures.sort(key=lambda pair: pair[1].case.elements)
            while failures:
                _examine(target, triage, *failures.pop(0))
            triage.note_declines()
            triage.work()
        except Stopped:
            if len(rows) < len(self._entries) and not target.run.clock.interrupted:
                target.run.problem(f"time ran out after {len(rows)} of {len(self._entries)} rows")
            raise
        finally:
            # They are saved as they are, and still fail the run.
            triage.note(result for _, result in failures)
            triage.close()
            for row in rows:
                row.findings = list(map(target.findings.newest, row.findings))
            self.checked += rows
            _name_invalid(target, rows)


def _with_known_ops(entry: Entry, known: Collection[str]) -> Entry:
    for op in (op for op in entry.ops if op not in known):
        same = [each for each in known if each.lower() == op.lower()]
        if len(same) == 1 and isinstance(entry.content, Row):
            return replace(entry, content=replace(entry.content, op=same[0]))
        problem = unknown_name("op", op, known)
        raise UsageError(f"{entry.place}: {problem} (a custom op needs its --import)")
    return entry


def _triage(target: TargetRun, named: Iterable[str]) -> Triage:
    target.run.emit(Activity("probing"))
    ops = [op for op in target.ops.values() if target.info.capabilities.has(op.name)]
    space, _ = probe(target, ops, Selection(), Search(seed=0))
    # Any op may turn out to be the kernel that makes a row fail.
    triage = Triage(target, space, frozenset([*named, *(op.name for op in ops)]))
    triage.take_stored()
    triage.work()
    return triage


def _check(
    target: TargetRun, entry: Entry, comparison: RowComparison | None
) -> tuple[Checked, list[Result]]:
    try:
        case = target.pool.worker.query(WorkerApi.case_of_row, entry.content)
    except WorkerLost:
        case = "the CPU reference crashed or hung"
    if isinstance(case, str):
        return Checked(target.info.name, entry, None, "invalid", case), []
    ledger = target.summary.ledger
    result = as_written(case, target.pool.worker.run(case, measured=bool(ledger or comparison)))
    logged = [entry_text(case, result)] if ledger or comparison else []
    if ledger:
        ledger.add(logged)
    before = comparison.add(case, *entries_of(logged)) if comparison else None
    detail = result.reason
    if failure := result.failure or result.decline:
        detail = f"{failure.kind.replace('_', ' ')}: {failure.detail}"
    report = BatchReport()
    report.add(result)
    cut_chains(report, target.pool.worker)
    target.summary.tally.add(report)
    row = Checked(target.info.name, entry, case, result.outcome, detail, before=before)
    return row, report.notable


def _examine_history(target: TargetRun, row: Checked, result: Result) -> None:
    """Triage would drop its earlier steps, since the trial before then stands in for them."""
    assert result.failure is not None
    findings = target.findings
    finding = findings.add(
        Finding(target.info, result.case, result.failure, target.run.clock.elapsed_s)
    )
    row.findings = [finding]
    finding = shrink_alone(target, finding, CaseFile(result.case))
    finding = findings.check_accepted(finding)
    if same := next((each for each in findings.besides(finding) if each.id == finding.id), None):
        findings.forget(finding)
        # Its file was just written over, and it may know more.
        row.findings = [findings.save(findings.count(same, 1, set(), ""))]


def _examine(target: TargetRun, triage: Triage, row: Checked, result: Result) -> None:
    if result.case.has_history:
        _examine_history(target, row, result)
        return
    findings = target.findings
    before = {finding.number: finding.hits for finding in findings}
    triage.note([result])
    try:
        triage.work()
    finally:
        row.findings = [each for each in findings if each.hits > before.get(each.number, 0)]
    if not row.findings:
        target.run.problem(f"{row.entry.place}: it failed, and time ran out before it was matched")


def _name_invalid(target: TargetRun, rows: Sequence[Checked]) -> None:
    """A row that tests nothing must not leave the table green."""
    by_cause: dict[str, list[Checked]] = {}
    for row in rows:
        if row.outcome == "invalid":
            by_cause.setdefault(row.detail, []).append(row)
    for cause, (first, *more) in list(by_cause.items())[:_PROBLEMS_NAMED]:
        target.run.problem(f"{first.entry.place}{f' and {len(more)} more' * bool(more)}: {cause}")
    if len(by_cause) > _PROBLEMS_NAMED:
        target.run.problem(f"{sum(map(len, by_cause.values()))} rows in all are invalid")
