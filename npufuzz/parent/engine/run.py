"""A whole run: for each target, start its workers, replay stored cases, and search."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from npufuzz.common.edits.tensors import readable
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.kernels import is_kernel
from npufuzz.common.protocol.api import WorkerSettings
from npufuzz.common.stored.case_format import case_id
from npufuzz.common.stored.ledger import Ledger
from npufuzz.common.text.wording import listed
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.crosscheck import crosscheck, unasked
from npufuzz.parent.engine.fuzz.loop import Fuzzer
from npufuzz.parent.engine.kernel_trial import try_examples
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.probe import choose_known_good
from npufuzz.parent.engine.replay import replay
from npufuzz.parent.engine.target_run import Recorded, TargetRun, opened
from npufuzz.parent.engine.triage.start import begin_triage
from npufuzz.parent.pool.startup import Hardware
from npufuzz.parent.pool.worker import CardLost, Stopped
from npufuzz.parent.summary.events import Started
from npufuzz.parent.summary.run import TargetSummary

_CROSSCHECK_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Plan:
    selection: Selection = field(default_factory=Selection)
    stored: Sequence[CaseFile] = ()
    replay_all: bool = True
    """Otherwise only a target's own findings are replayed, so that they are not found again."""
    search: Search | None = None
    hardware: Hardware = field(default_factory=Hardware)
    batched: bool = True
    work: Callable[[TargetRun], None] | None = None
    """What is done after the replay, in place of the search."""
    choose_target: Callable[[RunContext, WorkerSettings], WorkerSettings] | None = None
    """For an audit, whose script decides."""
    recorded: Recorded | None = None
    """For work that goes on from an earlier run, and so takes its settings."""
    logged: bool = False
    """Keep a ledger of the cases, so that the run can be a baseline."""


def run(targets: Sequence[WorkerSettings], plan: Plan, context: RunContext) -> None:
    """Fill in the context's summary. Whatever goes wrong, what was found stays in it."""
    summary, clock, count = context.summary, context.clock, len(targets)
    reserve = _CROSSCHECK_SHARE * count if count > 1 else 0
    for turn, settings in enumerate(targets):
        clock.begin_turn(count - turn + reserve)
        late = f"time ran out before {settings.target.name} had started"
        _take_turn(context, settings, plan, _run_target, late)
    for turn, own in enumerate(summary.targets):
        clock.begin_turn(len(summary.targets) - turn)
        if unasked(summary, own):
            settings = replace(targets[0], target=own.request)
            _take_turn(
                context,
                settings,
                replace(plan, search=None, recorded=None),
                partial(_crosscheck, own),
            )
    summary.interrupted, summary.elapsed_s = clock.interrupted, clock.elapsed_s


def _crosscheck(own: TargetSummary, target: TargetRun, _: Plan) -> None:
    crosscheck(target, summary=own)


def _take_turn(
    context: RunContext,
    settings: WorkerSettings,
    plan: Plan,
    work: Callable[[TargetRun, Plan], None],
    if_late: str | None = None,
) -> None:
    if context.clock.interrupted or context.summary.internal_error:
        return
    try:
        if settings.target.kernel is not None and plan.search is not None:
            settings, op, largest = try_examples(context, settings, plan.hardware)
            search = replace(
                plan.search, max_elements=plan.search.max_elements or largest, chain_share=0
            )
            plan = replace(plan, selection=replace(plan.selection, ops=(op,)), search=search)
        if plan.choose_target is not None:
            settings = plan.choose_target(context, settings)
        hardware = plan.hardware if plan.search else replace(plan.hardware, workers=1)
        with opened(context, settings, hardware, plan.recorded) as target:
            work(target, plan)
    except Stopped:
        if if_late and not context.clock.interrupted:
            context.problem(if_late)
    except CardLost as error:
        context.problem(
            f"{settings.target.name} stopped working, and was left alone since: {error}"
        )
    except UsageError as error:
        context.problem(str(error))
    except Exception:
        context.summary.internal_error = traceback.format_exc()


def _run_target(target: TargetRun, plan: Plan) -> None:
    context, summary, name = target.run, target.summary, target.info.name
    plan.selection.choose(target.ops)
    context.summary.targets.append(summary)
    context.emit(Started(summary, len(target.pool.workers)))
    summary.ready_at_s = context.clock.elapsed_s
    summary.tolerances = [t for t in target.settings.tolerances if t.holds_on(target.info.key)]
    for tolerance in summary.tolerances:
        try:
            Selection(ops=tolerance.ops).choose(target.ops)
        except UsageError as error:
            raise UsageError(f"a tolerance is for an {error}") from None
        context.note(f"tolerance for {tolerance}")
    summary.ledger = Ledger() if plan.logged else None
    for worker in target.pool.workers:
        worker.ledger = summary.ledger
    if not (target.info.checks_fallback or context.summary.audit):
        context.note(f"{name} has no fallback detector: ops that ran on the host were not noticed")
    began_s, problems = context.clock.elapsed_s, len(context.summary.problems)
    try:
        choose_known_good(target)
        _replay_stored(target, plan)
        if plan.work is not None:
            plan.work(target)
        elif plan.search is not None:
            _search(target, plan.selection, plan.search)
    except Stopped:
        pass
    except CardLost as error:
        summary.lost = True
        last = next((w.last_fatal for w in target.pool.workers if w.last_fatal is not None), None)
        after = f" after {last.op} case {case_id(readable(last))}" if last else ""
        context.problem(f"{name} stopped working{after}, and was left alone since: {error}")
    finally:
        for finding in target.findings:
            if not finding.hits:
                target.findings.forget(finding)
        summary.fuzz_s = context.clock.elapsed_s - began_s
        summary.tally.note_offered(target.ops, target.info.capabilities)
    # Only now, so that one case that we cannot judge does not cost the rest of the run.
    context.summary.internal_error = summary.tally.oracle_error or None
    _note_acceptances_that_miss(target)
    if context.clock.interrupted or len(context.summary.problems) > problems:
        return
    accepted = sum(finding.hits for finding in summary.findings if finding.acceptance)
    if 0 < accepted < summary.unchecked:
        context.problem(f"most failures on {name} went unchecked: allow more time")
    elif not summary.tally.compared:
        late = context.clock.used >= 1 and not summary.tally.cases
        context.problem(f"nothing was compared on {name}" + ": allow more time" * late)
    elif never := _named_but_never_run(target, plan):
        context.problem(f"{listed(never)} never ran on {name}")
    elif summary.changes and (refused := summary.changes.refused):
        lost = listed([f"{op} in {dtype}" for op, dtype in refused], 5)
        context.problem(f"{name} now refuses what ran in the baseline: {lost}")
    elif missed := [f for f in plan.selection.formats if not summary.tally.formats[f]]:
        context.problem(f"nothing was compared on {name} in the format {', '.join(missed)}")


def _named_but_never_run(target: TargetRun, plan: Plan) -> list[str]:
    """A glob stands for whatever will run, but a name for that very op."""
    if plan.search is None:
        return []
    tally, selection = target.summary.tally, plan.selection
    named = [op for op in selection.ops if op in target.ops and selection.includes(op)]
    # Another shard may have all of an op's cases.
    own = [op for op in named if plan.search.shard is None or op in tally.ops]
    return [op for op in own if not tally.has_run(op)]


def _note_acceptances_that_miss(target: TargetRun) -> None:
    """A typing mistake or an upgrade must not turn a run red without a word."""
    missed = [
        f"{finding.id} is accepted only for {each.scope}"
        for finding in target.summary.findings
        if finding.acceptance is None
        for each in target.run.acceptances.of(finding.ids)
    ]
    if missed:
        target.run.note(missed[0] + f"; likewise {len(missed) - 1} more" * (len(missed) > 1))


def _replay_stored(target: TargetRun, plan: Plan) -> None:
    selection, key = plan.selection, target.info.key
    chosen, others = list[CaseFile](), list[CaseFile]()
    # A test's own kernel has no file that a command could be given.
    absent = [f for f in plan.stored if is_kernel(f.case.op) and f.case.op not in target.ops]
    if plan.replay_all and (
        names := sorted({f.case.op for f in absent if selection.includes(f.case.op)})
    ):
        target.run.note(f"the cases of {listed(names, 3)} are not replayed: give --import FILE.py")
    for file in (each for each in plan.stored if each not in absent):
        record = file.seen.get(key)
        own = record is not None and file.case.op in target.ops
        if selection.includes_case(file.case) and (plan.replay_all or own):
            # Every shard must know all the stored findings, but only one reports each.
            ours = plan.search is None or not plan.replay_all or plan.search.owns(int(file.id, 16))
            (chosen if ours else others if own else []).append(file)
        elif record is not None and own and plan.search is not None:
            # The chosen cases can meet a bug that is stored under another op or dtype.
            ops = [file.case.op, *(occurrence.op for occurrence in record.also)]
            if not record.failure.fatal or any(map(selection.includes, ops)):
                others.append(file)
    replay(target, chosen, counted=plan.replay_all)
    replay(target, others, counted=False, dormant=True)


def _search(target: TargetRun, selection: Selection, search: Search) -> None:
    triage, ops, space = begin_triage(target, selection, search)
    Fuzzer(target, triage, ops, space, search).run()
