"""Run a baseline's cases again, and note what has changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from npufuzz.common.model.results import Outcome
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.common.stored.case_format import case_id
from npufuzz.common.stored.ledger import Entry, entries_of
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.replay import replay
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.chains import cut_chains
from npufuzz.parent.engine.triage.start import begin_triage
from npufuzz.parent.engine.triage.triage import Triage
from npufuzz.parent.importers.baseline import Baseline
from npufuzz.parent.pool.worker import CardLost, Worker
from npufuzz.parent.summary.changes import Changes, OldFinding
from npufuzz.parent.summary.events import Activity
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.search_space import SearchSpace

_Pairs: TypeAlias = list[tuple[Case, Entry]]


def begin_comparison(
    target: TargetRun, baseline: Baseline, selection: Selection, *, dormant: bool = False
) -> Changes:
    """Note what differs about the target, and replay the old findings."""
    old_name = baseline.counterpart(target.info.name)
    old, info = baseline.targets[old_name], target.info
    before = {"target": old_name, "device": old.device, **old.versions, **old.settings}
    now = {"target": info.name, "device": info.device, **info.versions, **info.settings}
    pairs = {key: (before.get(key, "none"), now.get(key, "none")) for key in before | now}
    files = baseline.findings(old_name, info.key)
    files = [file for file in files if selection.includes_case(file.case)]
    # The corpus may have a smaller case of the same finding, which has been replayed.
    newest = {old: each.id for each in target.findings for old in each.former_ids}
    seen = {*target.summary.verdicts, *newest}
    replay(target, [file for file in files if file.id not in seen], counted=False, dormant=dormant)
    target.summary.changes = Changes(
        versions={key: pair for key, pair in pairs.items() if pair[0] != pair[1]},
        old_findings=[
            OldFinding(newest.get(file.id, file.id), file.case.op, record.kind)
            for file in files
            for record in file.seen.values()
        ],
        old_cases=old.ledger.cases if old.ledger else 0,
    )
    return target.summary.changes


class RowComparison:
    """Finds a table's rows in a baseline by their cases, so that rows may be moved or added."""

    def __init__(self, target: TargetRun, baseline: Baseline) -> None:
        self._pool = target.pool
        # As for stored findings, only a row that fails makes one count.
        self._changes = begin_comparison(target, baseline, Selection(), dormant=True)
        self._old: defaultdict[str, list[Entry]] = defaultdict(list)
        for batch in baseline.batches(baseline.counterpart(target.info.name)):
            for case, entry in batch:
                self._old[case_id(case)].append(entry)

    def add(self, case: Case, new: Entry) -> Outcome | None:
        """Gives the case's outcome in the baseline, if it is there."""
        if not (entries := self._old.get(case_id(case))):
            return None
        self._changes.add(case, old := entries.pop(0), new)
        if drift := drift_of(self._pool.worker, case, old, new):
            self._changes.add_drift(case, *drift)
        return old.outcome


@dataclass(frozen=True)
class Rerun:
    baseline: Baseline
    selection: Selection
    search: Search

    def __call__(self, target: TargetRun) -> None:
        old_name = self.baseline.counterpart(target.info.name)
        changes = begin_comparison(target, self.baseline, self.selection)
        triage, _, space = begin_triage(target, self.selection, self.search)
        try:
            triage.work(_Batches(target, triage, space, changes, self._batches(target, old_name)))
        finally:
            triage.close()

    def _batches(self, target: TargetRun, old_name: str) -> Iterator[_Pairs]:
        left, unknown = self.search.max_cases, set[str]()
        for number, pairs in enumerate(self.baseline.batches(old_name)):
            pairs = [pair for pair in pairs if self.selection.includes_case(pair[0])]
            if unsupported := {s.op for case, _ in pairs for s in case.steps} - target.ops.keys():
                unknown |= unsupported
            elif pairs := pairs[:left]:
                left = None if left is None else left - len(pairs)
                # The limit is for all the shards together.
                if self.search.owns(number):
                    yield pairs
        if unknown:
            names = ", ".join(sorted(unknown))
            target.run.problem(f"the baseline has ops that need their --import: {names}")


@dataclass
class _Ran:
    reports: list[BatchReport]
    entries: list[tuple[Case, Entry, Entry]]
    drifts: list[tuple[Case, float, float]]


@dataclass
class _Batches:
    target: TargetRun
    triage: Triage
    space: SearchSpace
    changes: Changes
    batches: Iterator[_Pairs]
    go_first = False

    def next_job(self, triage_is_done: Callable[[], bool]) -> Callable[[], None] | None:
        pairs = next(self.batches, None)
        return None if pairs is None else partial(self._rerun, pairs)

    def _rerun(self, pairs: _Pairs) -> None:
        self.target.run.emit(Activity("rerunning the baseline"))
        ran = self._run(pairs)
        with self.target.findings.lock:
            for entry in ran.entries:
                self.changes.add(*entry)
            for drift in ran.drifts:
                self.changes.add_drift(*drift)
            for report in ran.reports:
                self.target.summary.tally.add(report)
                self.triage.note(report.notable, report.past, report.card)
            self.triage.note_declines()

    def _run(self, pairs: _Pairs) -> _Ran:
        lost_cards = self.target.lost_cards
        while True:
            with self.target.pool.holding() as worker:
                allowed = [pair for pair in pairs if pair[0].op not in lost_cards.barred_ops]
                try:
                    return _run_on(worker, allowed, self.space)
                except CardLost as error:
                    if not lost_cards.set_aside(worker, error):
                        raise


def _run_on(worker: Worker, pairs: _Pairs, space: SearchSpace) -> _Ran:
    """A case that kills the worker ends its batch, so the cases after it go in a new batch."""
    ran, todo, batched, suspect = _Ran([], [], []), pairs, True, None
    while todo:
        cases = tuple(case for case, _ in todo)
        batch = Batch(0, cases[0].op, 0, len(cases), space, given=cases, logged=True)
        report, again = worker.run_batch(replace(batch, batched=batched, suspect=suspect))
        suspect = again.suspect if again else None
        batched &= again is None or again.batched
        for place, new in zip(report.entries, entries_of(report.entries.values()), strict=True):
            ran.entries.append((*todo[place], new))
        # If there is no entry, the case crashed the CPU reference.
        lost = [] if report.entries or not report.outcomes else [again.count if again else 0]
        todo = [each for n, each in enumerate(todo) if n not in (*report.entries, *lost)]
        cut_chains(report, worker)
        ran.reports.append(report)
    for case, old, new in ran.entries:
        ran.drifts += [(case, *drift)] if (drift := drift_of(worker, case, old, new)) else []
    return ran


def drift_of(worker: Worker, case: Case, old: Entry, new: Entry) -> tuple[float, float] | None:
    """Its errors before and now, if it passed both times with different bits."""
    if not (old.measure and new.measure) or old.measure.fingerprint == new.measure.fingerprint:
        return None
    before, after = (
        worker.query(WorkerApi.cpu_error, case, fingerprint) if error is None else error
        for fingerprint, error in (old.measure, new.measure)
    )
    return None if before is None or after is None else (before, after)
