"""Go on shrinking one stored case, without losing what the corpus knows of it."""

import contextlib
from dataclasses import replace
from functools import partial

from npufuzz.common.edits.triggers import Trigger
from npufuzz.common.model.case_kinds import kind_of_case
from npufuzz.common.model.conditions import OUTSIDE, Condition
from npufuzz.common.model.results import Result, same_way
from npufuzz.common.text.wording import counted
from npufuzz.parent.corpus.acceptances import acceptances_file, add_acceptances
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.engine.findings import Findings
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.probe import probe
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.reducer import Reducer
from npufuzz.parent.shrink.trials import OverBudget
from npufuzz.parent.summary.clock import Clock
from npufuzz.parent.summary.events import Activity
from npufuzz.parent.summary.finding import Finding, State
from npufuzz_strategies.model.case import Case

# The rest of a time limit is for explaining and confirming.
_SHRINKING_SHARE = 0.85


def shrink_further(target: TargetRun, file: CaseFile) -> None:
    """Call it once the file has been replayed."""
    if (result := target.summary.verdicts.get(file.id)) is None:
        return
    if result.failure is None:
        target.run.note(_why_not(target, file, result))
        return
    shrink_alone(target, next(iter(target.findings)), file)


def shrink_alone(target: TargetRun, finding: Finding, file: CaseFile) -> Finding:
    _Shrinking(target, finding, file).run()
    return target.findings.newest(finding)


def _why_not(target: TargetRun, file: CaseFile, result: Result) -> str:
    name = target.info.name
    if result.outcome != "passed":
        return f"{file.id} was not compared on {name} ({result.reason}), so it is left as it is"
    where = [
        f"--target {key}" + "".join(f" --fault {fault}" for fault in record.faults)
        for key, record in file.seen.items()
        if key != target.info.key or record.faults != target.info.faults
    ]
    failed = f"; it failed with {', and with '.join(where)}" if where else ""
    return f"{file.id} passes on {name}, so it is left as it is{failed}"


class _Shrinking:
    """It works on a draft, and saves only what a fresh worker has confirmed."""

    def __init__(self, target: TargetRun, finding: Finding, file: CaseFile) -> None:
        assert target.run.save_to is not None
        self._target, self._clock, self._corpus = target, target.run.clock, target.run.save_to
        self._original, self._file, self._share = finding, file, _SHRINKING_SHARE
        # A run's clock gives each finding only a share of the time, and this one may have it all.
        unsaved = replace(target.run, clock=Clock(), save_to=None)
        self._drafts = Findings(unsaved, replace(target.summary))
        self._first_draft = self._drafts.add(finding)
        target.run.emit(Activity("probing"))
        space, _ = probe(target, [], Selection(), Search(seed=0))
        drafting = replace(target, run=unsaved, findings=self._drafts)
        self._reducer = Reducer(drafting, space, frozenset(), self._has_time)

    @property
    def _draft(self) -> Finding:
        return self._drafts.newest(self._first_draft)

    def _has_time(self) -> bool:
        return self._clock.used < self._share

    def run(self) -> None:
        start, note = self._draft, self._target.run.note
        rate = self._reducer.flaky_rate(start, afresh=True)
        if rate == 0 and not self._fails_afresh():
            note(f"{start.id} does not fail alone in a fresh worker: nothing changed")
            return
        if flaky := bool(rate) and not start.case.has_history:
            self._drafts.change(start, lambda draft: draft.failing_at(rate or 0))
        elif not start.explained:
            self._drafts.change(start, Finding.reopened)
        confirmed = False
        try:
            self._shrink()
            self._share = 1.0
            changed = self._draft.id != start.id
            confirmed = not changed or flaky or self._fails_afresh()
            if not confirmed:
                note("the smaller case passes in a fresh worker, so it is not kept")
            elif not flaky and (changed or not self._draft.explained):
                self._explain(self._drafts.change(start, Finding.reopened), start)
        finally:
            self._keep(start, confirmed)

    def _afresh(self, case: Case) -> list[Case]:
        """What an earlier trial left on the device would serve in place of an earlier step."""
        self._target.pool.worker.refresh()
        return [case]

    def _fails_afresh(self) -> bool:
        self._target.pool.worker.refresh()
        return self._reducer.fails(self._draft.case, self._draft.failure)

    def _shrink(self) -> None:
        before, known = None, self._other_triggers()
        while before != self._draft.id and self._has_time():
            draft = self._drafts.mark_shrunk(self._draft, False)
            before = draft.id
            self._target.run.emit(Activity(f"shrinking from {_size(draft.case)}"))
            if draft.case.has_history:
                trials = self._reducer.trials(draft.failure, setting=self._afresh)
                smallest = self._reducer.smallest(
                    Result(draft.case, "failed", draft.failure), trials
                )
                self._drafts.mark_shrunk(self._drafts.improve(draft, smallest), self._has_time())
            else:
                self._reducer.shrink(draft, known)

    def _other_triggers(self) -> list[Trigger]:
        """Those of the op's other stored bugs, into which this one must not slide."""
        finding, key = self._draft, self._target.info.key
        records = (
            file.seen.get(key)
            for file in self._corpus.load().files
            if file.case.op == finding.case.op and file.id != finding.id
        )
        return [
            Trigger(record.conditions, self._target.ops.roles(finding.case.op))
            for record in records
            if record and record.conditions and same_way(record.failure, finding.failure)
            if not any(condition.feature in OUTSIDE for condition in record.conditions)
        ]

    def _explain(self, draft: Finding, start: Finding) -> None:
        self._target.run.emit(Activity("explaining"))
        if not draft.case.has_history:
            with contextlib.suppress(OverBudget):
                self._reducer.explain(draft)
            return
        earlier = tuple(dict.fromkeys(step.op for step in draft.case.steps[:-1]))
        conditions = (
            start.conditions if start.needs_history else (Condition("after", values=earlier),)
        )
        self._drafts.change(draft, lambda _: draft.explained_by(conditions, draft.nearest))

    def _keep(self, start: Finding, confirmed: bool) -> None:
        draft, file, findings, note = (
            self._draft,
            self._file,
            self._target.findings,
            self._target.run.note,
        )
        record = file.seen.get(self._target.info.key)
        own = record is not None and same_way(record.failure, start.failure)
        if draft.id == start.id or not (confirmed or self._clock.should_stop()):
            more = "; more time may help" * (not draft.shrunk)
            note(f"{file.id} did not get smaller than {_size(file.case)}{more}")
            kept = replace(
                draft, case=start.case, failure=start.failure, former_ids=file.former_ids
            )
            findings.change(self._original, lambda _: kept)
            if own or record is None:
                findings.save(findings.change(self._original, partial(replace, path=None)))
            return
        # An ID that two files answered to would be ambiguous.
        replaces = own and self._corpus.holds(file.path) and len(file.seen) == 1
        kept = replace(
            draft,
            shrunk=draft.shrunk and confirmed and draft.state is not State.NEW,
            former_ids=file.ids if replaces else (),
            path=file.path if replaces else None,
        )
        findings.save(findings.change(self._original, lambda _: kept))
        fate = "resolves to it" if replaces else "stays as it is"
        before, after = _size(file.case), _size(kept.case)
        change = f"simplified at {after}" if before == after else f"shrunk from {before} to {after}"
        note(f"{change}: it is now {kept.id}, and {file.id} {fate}")
        if not replaces and (entries := findings.acceptances_of(file.ids)):
            copies = [entry.model_copy(update={"id": kept.id}) for entry in entries]
            add_acceptances(self._corpus.folder, copies)
            note(f"its acceptance was copied in {acceptances_file(self._corpus.folder)}")


def _size(case: Case) -> str:
    return " and ".join(
        counted(count, noun) for noun, count in kind_of_case(case).size(case).items()
    )
