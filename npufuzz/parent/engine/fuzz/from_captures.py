"""`fuzz --from`: run a model's calls on the target, fuzz around them, and say what was left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npufuzz.common.edits.roles import as_functional
from npufuzz.common.model.captured_calls import Call, Prepared, distinct
from npufuzz.common.model.error_text import normalised
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import OUTCOMES, Outcome
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.text.wording import counted, listed
from npufuzz.parent.engine.fuzz.capture_scheduler import CaptureScheduler
from npufuzz.parent.engine.fuzz.loop import Fuzzer
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.start import begin_triage
from npufuzz.parent.importers.captures.capture_file import read_calls
from npufuzz.parent.summary.events import Activity
from npufuzz_strategies.model.case import Case, Symbol
from npufuzz_strategies.spec.search_space import SearchSpace

_CALLS_PER_REQUEST = 64
# With its gradient, that is all that a case can hold.
_DEFAULT_MOST_ELEMENTS = 1 << 26


def work_from(
    paths: list[Path], selection: Selection, search: Search
) -> Callable[[TargetRun], None]:
    return _FromCaptures(distinct(c for path in paths for c in read_calls(path)), selection, search)


@dataclass(frozen=True)
class _FromCaptures:
    calls: Sequence[Call]
    selection: Selection
    search: Search

    def __call__(self, target: TargetRun) -> None:
        # It gets every chosen op, not just the model's: a failure may be traced to any kernel.
        triage, ops, space = begin_triage(target, self.selection, self.search)
        chosen = self._chosen(target, self._prepared(target, space), space)
        cases = [case for _, case in chosen]
        ops = [op for op in ops if op.name in {case.op for case in cases}]
        scheduler = CaptureScheduler(
            cases,
            {op.name: target.ops.roles(op.name) for op in ops},
            self.search,
            space,
            timed=self.search.is_timed(target.run.clock),
        )
        try:
            Fuzzer(target, triage, ops, space, self.search, scheduler).run()
        finally:
            self._note_outcomes(target, [call for call, _ in chosen], scheduler)

    def _prepared(self, target: TargetRun, space: SearchSpace) -> list[Prepared]:
        target.run.emit(Activity("reading the captured calls"))
        most = self.search.max_elements or _DEFAULT_MOST_ELEMENTS
        prepared: list[Prepared] = []
        for start in range(0, len(self.calls), _CALLS_PER_REQUEST):
            calls = tuple(self.calls[start : start + _CALLS_PER_REQUEST])
            prepared += target.pool.worker.query(WorkerApi.cases_of_calls, calls, space, most)
        return prepared

    def _chosen(
        self, target: TargetRun, prepared: list[Prepared], space: SearchSpace
    ) -> list[tuple[Call, Case]]:
        chosen: list[tuple[Call, Case]] = []
        remarks: defaultdict[str, list[Call]] = defaultdict(list)
        for each in prepared:
            if (case := each.case) is None:
                remarks[f"not covered ({each.reason})"].append(each.call)
            elif not self._is_selected(target, case, space):
                continue
            elif not target.info.capabilities.has(case.op):
                remarks[f"not covered ({target.info.name} has no counterpart)"].append(each.call)
            elif case.step.variant == "backward" and "backward" not in space.variants:
                remarks[f"not covered ({target.info.name} has no gradients)"].append(each.call)
            else:
                offered = case.step.variant in space.variants
                chosen.append((each.call, case if offered else as_functional(case)))
                if each.cut:
                    remarks["cut down to fit --max-elements"].append(each.call)
        total = sum(call.count for call in self.calls)
        target.run.note(
            f"the model made {counted(total, 'call')}, {len(self.calls):,} of them distinct; "
            f"{len(chosen):,} are to run, in {counted(len({c.op for _, c in chosen}), 'op')}"
        )
        for remark, calls in remarks.items():
            target.run.note(f"{remark}: {_by_name(calls)}")
        if not chosen:
            ops = sorted({each.case.op for each in prepared if each.case})
            raise UsageError(
                f"no captured call is among the chosen ops and dtypes: they are of {listed(ops)}"
                if ops and self.selection != Selection()
                else f"none of the captured calls can run on {target.info.name}"
            )
        return chosen

    def _is_selected(self, target: TargetRun, case: Case, space: SearchSpace) -> bool:
        named = {each.name for each in case.step.kwargs.values() if isinstance(each, Symbol)}
        dtypes = self.selection.dtypes
        return (
            self.selection.includes(case.op)
            and not set(target.ops[case.op].dtypes).isdisjoint(space.dtypes)
            and (not dtypes or not (case.dtypes | named).isdisjoint(dtypes))
        )

    def _note_outcomes(
        self, target: TargetRun, calls: Sequence[Call], scheduler: CaptureScheduler
    ) -> None:
        outcomes = scheduler.outcomes
        counts = Counter(outcome for outcome, _ in outcomes.values())
        if ran := ", ".join(f"{counts[each]:,} {each}" for each in OUTCOMES if counts[each]):
            target.run.note(f"the model's own calls: {ran}")
        by_outcome: defaultdict[tuple[Outcome, str], list[Call]] = defaultdict(list)
        examples: dict[str, str] = {}
        for place, (kind, reason) in sorted(outcomes.items()):
            by_outcome[kind, examples.setdefault(normalised(reason), reason)].append(calls[place])
        for (kind, reason), alike in by_outcome.items():
            if kind != "passed":
                target.run.note(f"{kind}{f' ({reason})' * bool(reason)}: {_by_name(alike)}")
        clock, left = target.run.clock, scheduler.own_cases - len(outcomes)
        if left and not clock.interrupted and not target.summary.lost:
            text = f"{left:,} of the model's {len(calls):,} calls did not run"
            if self.search.max_cases is not None and self.search.max_cases < len(calls):
                target.run.problem(f"{text}: give --max-cases {len(calls)} or more")
            else:
                target.run.problem(f"{text}: allow more time, or lower --max-elements")


def _by_name(calls: Iterable[Call]) -> str:
    """With how often the model made them, the commonest first."""
    counts: Counter[str] = Counter()
    for call in calls:
        counts[f"{call.name}{' backward' * any(call.upstream)}"] += call.count
    return ", ".join(f"{name} ×{count:,}" for name, count in counts.most_common())
