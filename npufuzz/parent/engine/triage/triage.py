"""Take in failures as jobs. Each is counted under a known finding, or becomes a new one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from npufuzz.common.edits.probe_cases import transfers_of
from npufuzz.common.edits.tensors import readable
from npufuzz.common.model.case_kinds import bucket_of, kind_of_case
from npufuzz.common.model.conditions import Condition
from npufuzz.common.model.op_info import TRANSFER
from npufuzz.common.model.results import KINDS, Failure, Result, show_alike
from npufuzz.common.model.signature import Signature
from npufuzz.common.protocol.batch import Batch
from npufuzz.common.stored.records import Occurrence
from npufuzz.parent.engine.jobs import Batches, Job, JobQueue
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.confirmation import Confirmation
from npufuzz.parent.engine.triage.known import KnownFindings, Match
from npufuzz.parent.engine.triage.reducer import Reducer
from npufuzz.parent.engine.triage.settling import Settler
from npufuzz.parent.shrink.trials import OverBudget
from npufuzz.parent.summary.finding import UNSTEADY, Finding, State
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.search_space import SearchSpace

_MAX_DEPTH = 4
_SLOW_TO_SHRINK, _MANY_TENSORS = 1 << 16, 32
_ALWAYS_ABLATED, _ALWAYS_SHRUNK = 2, 4
# The stages of a job, in the order of their turns. A recheck is quick, and may spare a shrink.
_STORED, _RECHECK, _SHRINK = range(3)


@dataclass(frozen=True, eq=False)
class _Suspect:
    case: Case
    failure: Failure
    past: tuple[Batch, ...] = ()
    card: str = ""
    raw: Finding | None = None
    """The finding under which it has been saved."""
    within: tuple[Occurrence, ...] = ()
    """The ops that it was traced from."""
    depth: int = 0
    """How many failures it was derived through."""


class Triage:
    def __init__(self, target: TargetRun, space: SearchSpace, ops: frozenset[str]) -> None:
        self._info, self._summary, self._clock = target.info, target.summary, target.run.clock
        self._pool, self._findings, self.queue = target.pool, target.findings, JobQueue(target)
        self._reducer = Reducer(target, space, ops, lambda: self.queue.ended is None)
        self.known = KnownFindings(target, self._reducer.trials)
        self._settler = Settler(target, self._reducer, self.known)
        self._confirmation = Confirmation(target, self.queue, self._reducer, self._settler)
        self._unexamined: set[_Suspect] = set()
        self._presumed: list[tuple[Finding, Finding]] = []
        """Findings that are being shrunk to make sure, each with the known one that it is like."""

    def take_stored(self) -> None:
        """Go on with what an earlier run had no time for, and explain what fails here anew."""
        for finding in self._findings:
            if finding.target.settings != self._info.settings:
                self._try_with_own_settings(finding)
        for finding in self._findings:
            if not finding.shrunk and (finding.hits or finding.acceptance):
                raw = self._findings.change(finding, Finding.reopened)
                self._add(_Suspect(raw.case, raw.failure, card=raw.card, raw=raw))
            elif finding.state is State.NEW:
                adopt = partial(self._settler.adopt, finding)
                self.queue.add(Job(adopt, finding.case.op, (_STORED,), finding.card))
        self.known.refresh()

    def _try_with_own_settings(self, finding: Finding) -> None:
        """One that needs its recorded settings would hide a like bug that this run can meet."""
        # One more run would cost a worker, or would prove nothing.
        if finding.is_settled and (finding.failure.fatal or not finding.explained):
            return
        if self._reducer.fails(finding.case, finding.failure):
            self._findings.change(finding, partial(replace, target=self._info))
        else:
            self._findings.set_aside(finding)

    def note(self, results: Iterable[Result], past: Sequence[Batch] = (), card: str = "") -> None:
        """Take in failures. One that looks new is saved at once, so that a kill loses nothing."""
        for result in results:
            if result.failure is not None:
                before = (*past[:-1], *(batch.up_to(result.position) for batch in past[-1:]))
                self._note(_Suspect(result.case, result.failure, before, card))

    def note_declines(self) -> None:
        with self._findings.lock:
            self.note(self._summary.tally.take_failed_declines())
            for declined in self._summary.tally.take_doubtful_declines():
                self.queue.add(
                    Job(partial(self._test_decline, declined), declined.case.op, (_RECHECK,))
                )

    def work(self, batches: Batches | None = None) -> None:
        try:
            self.queue.run(batches)
            self._confirmation.request()
            self.queue.run()
        except OverBudget:
            pass

    def close(self) -> None:
        """Without time to examine them, failures are saved raw unless they look like a finding."""
        for suspect in sorted(self._unexamined, key=lambda each: each.case.elements):
            if suspect.raw is None and self._looks_new(suspect):
                self._open(suspect)
            elif suspect.raw is None:
                self._summary.unchecked += 1
        self._unexamined.clear()
        for raw, known in self._presumed:
            if raw in self._findings and self._findings.newest(raw).state is State.NEW:
                self._findings.absorb(raw, known, raw.card)
                self._summary.unchecked += 1
        self._confirmation.close()

    def _test_decline(self, declined: Result) -> None:
        """Chance seldom brings the same variant, dtypes and formats again with other sizes."""
        if (like := self._reducer.accepted_like(declined)) is not None:
            if like.failure is None:
                self._summary.tally.note_ran(Signature.of(like.case))
            self.note([like])
            self.note_declines()

    def _note(self, suspect: _Suspect) -> None:
        with self._findings.lock:
            if self._looks_new(suspect):
                suspect = replace(suspect, raw=self._open(suspect))
            self._add(suspect)

    def _add(self, suspect: _Suspect) -> None:
        self._unexamined.add(suspect)
        self.queue.add(self._job(self._examine, suspect, _RECHECK))

    def _job(self, work: Callable[[_Suspect], None], suspect: _Suspect, stage: int) -> Job:
        """The worst first, unless its reruns are slow: large, compiled, or each with a restart."""
        failure, info = suspect.failure, self._info
        expensive = (failure.fatal and not self._reducer.restarts_cheaply) or (
            info.compiles(suspect.case) and info.profile.compiles != "everything"
        )
        expensive |= failure.kind == "hang" and not info.capabilities.torch_kernels
        expensive |= suspect.case.elements > _SLOW_TO_SHRINK
        expensive |= len(suspect.case.tensors) > _MANY_TENSORS
        stage = _STORED if suspect.raw is not None and suspect.raw.stored else stage
        rank = stage, expensive, failure.severity, KINDS.index(failure.kind)
        return Job(partial(work, suspect), suspect.case.op, rank, suspect.card)

    def _likely_cause(self, suspect: _Suspect) -> Finding | None:
        cases = (suspect.case, *transfers_of(suspect.case, suspect.failure) * self._copies_fail)
        causes = (self.known.likely_cause(case, suspect.failure) for case in cases)
        return next(filter(None, causes), None)

    @property
    def _copies_fail(self) -> bool:
        return self.known.has_triggers(TRANSFER)

    def _looks_new(self, suspect: _Suspect) -> bool:
        case, failure = suspect.case, suspect.failure
        return not self._likely_cause(suspect) and not any(
            show_alike(raw.failure, failure)
            and not raw.is_milder_than(failure)
            and (raw.case.op == case.op or failure.kind == "declined")
            for raw in self._findings
            if not raw.explained
        )

    def _open(self, suspect: _Suspect) -> Finding:
        finding = Finding(
            self._info,
            readable(suspect.case),
            suspect.failure,
            self._clock.elapsed_s,
            shrunk=False,
            past=suspect.past,
            card=suspect.card,
            seen_with=frozenset(kind_of_case(suspect.case).seen_with(suspect.case)),
        )
        return self._findings.save(self._findings.add(finding))

    def _examine(self, suspect: _Suspect) -> None:
        case, stored = suspect.case, suspect.raw is not None and suspect.raw.stored
        likely = None if stored or suspect.depth else self._likely_cause(suspect)
        if likely and not self.known.is_due(
            (likely.failure.kind, bucket_of(case)), _ALWAYS_ABLATED
        ):
            self._count(suspect, Match(likely))
        elif match := self._match(suspect):
            self._count(suspect, match)
        elif nearer := self._nearer_cause(suspect):
            self._go_on_with(nearer)
        else:
            raw = self._findings.add_occurrences(suspect.raw or self._open(suspect), suspect.within)
            self._presumed += [(raw, likely)] if likely else []
            self.queue.add(self._job(self._shrink, replace(suspect, raw=raw), _SHRINK), first=True)
        self._unexamined.discard(suspect)

    def _shrink(self, suspect: _Suspect) -> None:
        assert suspect.raw is not None
        # Its cause may have been found in another op while it waited.
        match = self.known.match(suspect.case, suspect.failure)
        if match and match.proven:
            self._count(suspect, match)
            return
        finding = self._settler.reduce(self._findings.newest(suspect.raw))
        if finding not in self._findings:
            return
        if finding.explained and (call := self._kernel_call_within(finding, suspect)):
            self._go_on_with(call)
            return
        kept = self._settler.settle(finding)
        self._confirmation.add(kept)
        if kept.number != finding.number:
            self.known.note_duplicate(suspect.case, suspect.failure, kept)
        if kept.needs_history:
            self._examine_again_for_stale_kernels()

    def _known_match(self, suspect: _Suspect) -> Match | None:
        """Where there is no condition to ablate, only shrinking can tell."""
        match = self.known.match(suspect.case, suspect.failure)
        if match is None or match.proven:
            return match
        return (
            None
            if self.known.is_due((suspect.case.op, suspect.failure.kind), _ALWAYS_SHRUNK)
            else match
        )

    def _match(self, suspect: _Suspect) -> Match | None:
        case, failure = suspect.case, suspect.failure
        if match := self._known_match(suspect):
            return match
        # Spare the restart that confirming costs, when this op is known to be flaky.
        for other in self._findings.besides(suspect.raw):
            alike = other.case.op == case.op and show_alike(other.failure, failure)
            if alike and other.state in UNSTEADY and not other.is_milder_than(failure):
                return None if self._reducer.is_steady(case, failure) else Match(other)
        return None

    def _count(self, suspect: _Suspect, match: Match) -> None:
        case, findings = suspect.case, self._findings
        within = list(suspect.within)
        if suspect.failure.kind == "declined":
            within.append(Occurrence(op=case.op))
        elif match.finding.needs_history and case.op not in dict(match.finding.triggers):
            within.append(_calling(case.op, match.finding.case.op))
        with findings.lock:
            before = findings.newest(match.finding)
            if suspect.raw is None:
                seen_with = kind_of_case(case).seen_with(case)
                known = findings.count(before, 1, seen_with, self._pool.worker.card)
            else:
                known = findings.absorb(suspect.raw, before, self._pool.worker.card)
            grew = findings.add_occurrences(known, within).also != before.also
        if grew:
            self.known.refresh()
        for leftover in match.leftovers if suspect.depth < _MAX_DEPTH else ():
            assert leftover.failure is not None
            hidden = _Suspect(leftover.case, leftover.failure, suspect.past, suspect.card)
            self._add(replace(hidden, depth=suspect.depth + 1))

    def _nearer_cause(self, suspect: _Suspect) -> _Suspect | None:
        """A copy of one of its inputs that fails, or a kernel call within it that fails alone."""
        case, failure = suspect.case, suspect.failure
        if suspect.depth >= _MAX_DEPTH:
            return None
        # On a graph target each copy would cost a graph, and one with no node shows little.
        for transfer in [] if self._info.capabilities.graphs else transfers_of(case, failure):
            if (result := self._pool.worker.run(transfer)).failure is not None:
                return _derived(suspect, result)
        # An op that crashes needs a trigger of its own, for later cases to avoid.
        call = None if failure.fatal else self._reducer.failing_kernel_call(case, failure)
        return _derived(suspect, call, _calling(case.op, call.case.op)) if call else None

    def _kernel_call_within(self, finding: Finding, suspect: _Suspect) -> _Suspect | None:
        """A large case may have hidden it."""
        if suspect.depth >= _MAX_DEPTH:
            return None
        call = self._reducer.failing_kernel_call(finding.case, finding.failure)
        own = Occurrence(op=finding.case.op, conditions=finding.conditions)
        return _derived(replace(suspect, raw=finding), call, own) if call else None

    def _go_on_with(self, nearer: _Suspect) -> None:
        if match := self._known_match(nearer):
            self._count(nearer, match)
            return
        if nearer.raw is not None:
            reopened = self._findings.mark_shrunk(nearer.raw, False)
            reopened = self._findings.change(reopened, Finding.reopened)
            self._findings.improve(reopened, Result(nearer.case, "failed", nearer.failure))
        self._add(nearer)

    def _examine_again_for_stale_kernels(self) -> None:
        """One may be why a finding came and went. So may a gradient fail that calls it twice."""
        for finding in self._findings:
            steady = finding.explained and not finding.needs_history
            of_gradient = steady and finding.failure.kind == "wrong_gradient"
            if (of_gradient or finding.state in UNSTEADY) and not finding.stored:
                suspect = _Suspect(finding.case, finding.failure, card=finding.card, raw=finding)
                self.queue.add(self._job(self._recheck, suspect, _RECHECK))

    def _recheck(self, suspect: _Suspect) -> None:
        assert suspect.raw is not None
        if suspect.raw not in self._findings:
            return
        if suspect.raw.state in UNSTEADY:
            match = self.known.match(suspect.case, suspect.failure)
        else:
            stale = self.known.with_history(suspect.case, suspect.failure)
            match = Match(stale) if stale else None
        if match:
            self._count(suspect, match)


def _calling(op: str, kernel: str) -> Occurrence:
    return Occurrence(op=op, conditions=(Condition("kernel", values=(kernel,)),))


def _derived(suspect: _Suspect, result: Result, *within: Occurrence) -> _Suspect:
    assert result.failure is not None
    return replace(
        suspect,
        case=result.case,
        failure=result.failure,
        within=(*suspect.within, *within),
        depth=suspect.depth + 1,
    )
