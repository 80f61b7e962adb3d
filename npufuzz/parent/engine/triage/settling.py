"""Take a new finding to its end: confirm, shrink and explain it, and join its duplicates."""

import contextlib
from dataclasses import replace
from functools import partial

from npufuzz.common.model.case_kinds import bucket_of
from npufuzz.common.model.condition_overlap import is_within
from npufuzz.common.model.results import OF_MEMORY, Result
from npufuzz.parent.engine.dedup.joining import duplicates_of
from npufuzz.parent.engine.dedup.key import are_one_bug
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.history import History
from npufuzz.parent.engine.triage.known import KnownFindings
from npufuzz.parent.engine.triage.reducer import Reducer
from npufuzz.parent.shrink.trials import OverBudget
from npufuzz.parent.summary.events import Activity
from npufuzz.parent.summary.finding import Finding, State

_MOSTLY = 0.5


class Settler:
    def __init__(self, target: TargetRun, reducer: Reducer, known: KnownFindings) -> None:
        self._run, self._pool, self._findings = target.run, target.pool, target.findings
        self._ops, self._reducer, self._known = target.ops, reducer, known
        self._history = partial(History, target, reducer, [])
        # A runtime takes a second or more to warm up, and gives findings by the hundred.
        self._has_quick_kernels = target.info.capabilities.torch_kernels
        self._unchanged: dict[int, bool] = {}
        self.unconfirmed: set[int] = set()
        """The numbers of the findings that have failed only in a worker that had run others."""

    def adopt(self, finding: Finding) -> None:
        """Explain a stored case that fails here for the first time. It stays as it is."""
        self._reducer.explain(finding)
        self._known.refresh()

    def reduce(self, finding: Finding) -> Finding:
        """Take it out of the state NEW, unless it shrinks to a known case or is dismissed."""
        findings, reducer = self._findings, self._reducer
        self._run.emit(Activity(f"shrinking a failure of {finding.case.op}"))
        triggers = [each for _, each in self._known.triggers(finding.case.op, finding.failure)]
        # One that looks like a known one most often is, and then needs no restart.
        familiar = any(trigger.holds(finding.case) for trigger in triggers)
        cheap = reducer.restarts_cheaply and self._has_quick_kernels
        afresh = (cheap and not familiar) or self._pool.worker.fresh or finding.failure.fatal
        of_memory = finding.failure.kind in OF_MEMORY
        afresh |= of_memory
        if (rate := reducer.flaky_rate(finding, afresh=afresh)) is None:
            if not afresh:
                self.unconfirmed.add(finding.number)
            finding = reducer.shrink(finding, triggers)
            is_known = any(each.explained for each in findings.with_its_case(finding))
            return finding if is_known else reducer.explain(finding)
        if of_memory and rate < _MOSTLY and not finding.stored:
            findings.dismiss(finding)
            return finding
        finding = findings.save(findings.change(finding, lambda new: new.failing_at(rate)))
        alike = self._duplicates(finding)
        if rate and not alike:
            return reducer.shrink(finding, triggers)
        if rate or any(each.state is State.NOT_REPRODUCED for each in alike):
            return findings.mark_shrunk(finding, not rate)
        if not any(each.needs_history for each in alike):
            self.trace(finding)
        elif not self._known.is_due(("history", finding.case.op), 1):
            self._known.note_history(bucket_of(finding.case))
            return findings.mark_shrunk(finding, True)
        elif self.trace(finding):
            self._known.note_history(bucket_of(finding.case))
        return findings.newest(finding)

    def trace(self, finding: Finding) -> bool:
        self._run.emit(Activity(f"tracing the history of {finding.case.op}"))
        traced = False
        with contextlib.suppress(OverBudget):
            traced = self._history().trace(finding)
            self._findings.mark_shrunk(finding, self._findings.newest(finding).shrunk or not traced)
        return traced

    def settle(self, finding: Finding) -> Finding:
        """Gives the finding that it then belongs to."""
        findings = self._findings
        self._blame_its_kernel_for_older_findings(finding)
        # What needs the device comes first, so that no other worker waits for the lock meanwhile.
        stored = [each for each in self._duplicates(finding) if each.stored]
        if known := stored or findings.with_its_case(finding):
            only_on = finding.card if known[0].only_on == finding.card else ""
        else:
            only_on = self._reducer.only_card(finding)
        with findings.lock:
            finding = findings.change(finding, partial(replace, only_on=only_on))
            kept = findings.settle(finding, self._duplicates(finding))
        self._known.refresh()
        return kept

    def _duplicates(self, finding: Finding) -> list[Finding]:
        others = [each for each in self._findings.besides(finding) if each.is_settled]
        return self._findings.with_its_case(finding) or duplicates_of(
            finding, others, self._ops.roles_if_known, self._is_unchanged
        )

    def _is_unchanged(self, stored: Finding) -> bool:
        """Whether it fails under no wider conditions than when it was stored."""
        if stored.number not in self._unchanged:
            if stored.needs_history or stored.case.op not in self._ops:
                unchanged = True
            elif stored.widened:
                today = self._reducer.conditions_of(Result(stored.case, "failed", stored.failure))
                unchanged = is_within(today.conditions, stored.conditions)
            else:
                unchanged = self._known.still_needs_its_conditions(stored)
            self._unchanged[stored.number] = unchanged
        return self._unchanged[stored.number]

    def _blame_its_kernel_for_older_findings(self, new: Finding) -> None:
        """Files of format 3 do not name their kernel."""
        for old in self._findings.besides(new) if new.kernel else ():
            if not old.explained or old.widened or old.kernel or old.failure.fatal:
                continue
            alike = are_one_bug(replace(old, kernel=new.kernel), new, self._ops.roles_if_known)
            if alike and self._pool.worker.passes_without(old.case, [new.kernel]):
                self._findings.change(old, partial(replace, kernel=new.kernel))
