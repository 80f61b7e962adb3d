"""Run calls of ops in batches: all references, then the target, then all verdicts.

A single case is a batch of one. A case that goes wrong in what a batch shares runs again alone.
"""

import math
import re
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import torch

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.model.error_text import INDEX_ERROR, error_text, shortened
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.model.signature import Signature
from npufuzz.common.protocol.api import RunOptions, WorkerSettings
from npufuzz.common.protocol.error_map import ErrorMap
from npufuzz.common.protocol.progress import Progress
from npufuzz.worker.builders.repair import repair
from npufuzz.worker.execution.steps import execute
from npufuzz.worker.execution.target import Job, Monitor, Observation, Target
from npufuzz.worker.executor.deadlines import Deadlines
from npufuzz.worker.executor.health import REFERENCE_TIMEOUT_S, Health
from npufuzz.worker.executor.monitors import Attempt, BatchMonitor, SingleMonitor
from npufuzz.worker.executor.out_of_memory import needless_lack
from npufuzz.worker.executor.repeats import Repeats
from npufuzz.worker.executor.ruled_calls import ruling
from npufuzz.worker.executor.runner import TRACING_TIMEOUT_SCALE, Runner, Skip, Watch
from npufuzz.worker.huge.memory import is_out_of_memory
from npufuzz.worker.oracle.drift import measure_of
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.oracle.resolution import Resolution
from npufuzz.worker.oracle.verdict import verdict
from npufuzz.worker.targets.eager.freed_memory import may_be_poison
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.model.layouts import storage_shape
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.torch_tensors import CPU, DTYPE_NAMES, host_buffers, views_of

_SIZE_ERROR = re.compile(
    r"Dimension out of range|must match the|[sS]ize mismatch|be multiplied|inconsistent tensor size"
)

_WHILE_TRACING = RunOptions(timeout_scale=TRACING_TIMEOUT_SCALE, valid_only=True)


class Executor(Runner):
    def __init__(
        self,
        target: Target,
        settings: WorkerSettings,
        progress: Progress,
        health: Health,
        deadlines: Deadlines,
    ) -> None:
        self._target, self._profile, self._settings = target, target.info.profile, settings
        self._progress, self._health, self._deadlines = progress, health, deadlines
        self._tolerances = [t for t in settings.tolerances if t.holds_on(target.info.key)]
        self._resolution = Resolution(self._profile, self._tolerances)
        # A target on the CPU may run the reference's own slow kernels, and needs as much time.
        self._off_the_cpu = target.info.device_type != "cpu"
        self._repeats = Repeats(target, progress, health, self._judgement)
        self.compiling_s = 0.0
        self.space = SearchSpace()
        """The last batch's, which knows what the target was found to lack."""

    def run(
        self, cases: Sequence[Case], options: RunOptions, skip: Skip
    ) -> Iterator[tuple[int, Result]]:
        """It raises `Abandoned` if an error cannot be blamed on one case."""
        for batch in self._batches(cases, options):
            observed = self._observe_together([each for each in batch if each.result is None])
            # Each is let go once it is judged, with the float64 results that it has gathered.
            while batch:
                attempt = batch.popleft()
                seen = observed.pop(attempt.job, None)
                if not (skip(attempt.job.case) or (options.only_together and seen is None)):
                    self._progress.begin_case(attempt.position)
                    result = attempt.result or self._result(attempt, seen, options)
                    again = partial(self._observe_alone, attempt)
                    lack = needless_lack(result, attempt.job, self._target, self._health, again)
                    yield attempt.position, lack or result
                if self._health.poisoned:
                    return

    def _batches(self, cases: Sequence[Case], options: RunOptions) -> Iterator[deque[Attempt]]:
        """In order, so a case that cannot join a batch ends it."""
        batch: deque[Attempt] = deque()
        built = _small_buffers(cases)
        for position, case in enumerate(cases):
            self._progress.begin_case(position)
            attempt = self._attempt(case, options, position, buffers=built.pop(position, None))
            if options.together and (attempt.result or self._target.can_share(attempt.job)):
                batch.append(attempt)
            else:
                yield from (batch, deque([attempt]))
                batch = deque()
        yield batch

    def _attempt(
        self,
        case: Case,
        options: RunOptions,
        position: int = 0,
        watch: Watch | None = None,
        buffers: dict[str, torch.Tensor] | None = None,
    ) -> Attempt:
        """Run the reference. The attempt has its result if the target is not to get the case."""
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        reference = Reference(case, buffers, fast=options.fast, wide_products=self._off_the_cpu)
        rejection, result = None, None
        try:
            if objection := _objection(case):
                result = Result(case, "invalid", reason=f"outside the kernel's limits: {objection}")
            expected = [] if result else reference.outputs
        except Exception as error:
            rejection, expected = error_text(error), []
            # A target may well support more than the CPU does, but not a bad index or size.
            if options.valid_only or not (
                self._settings.invalid_inputs and _must_reject(case, rejection)
            ):
                result = Result(
                    case, "invalid", reason=f"the CPU rejects it: {shortened(rejection)}"
                )
        job = Job(case, reference.buffers, expected, rejected=rejection is not None, watch=watch)
        deadline = partial(
            self._deadlines.of, reference, options.timeout_scale, hurried=options.hurried
        )
        return Attempt(
            position, reference, job, deadline, rejection, result=result or self._refusal(job)
        )

    def _refusal(self, job: Job) -> Result | None:
        dtypes = {DTYPE_NAMES.get(output.tensor.dtype) for output in job.expected}
        if None in dtypes:
            return Result(
                job.case, "invalid", reason="its result has a dtype that no case can name"
            )
        if reason := ruling(self._profile.unpromised_calls, job):
            return Result(job.case, "unsupported", reason=reason)
        for tensor in job.case.tensors.values() if self.space.refused_formats else ():
            if (
                dtype := tensor.device_dtype or tensor.dtype,
                tensor.format,
            ) in self.space.refused_formats:
                reason = f"the target has no {dtype} in {tensor.format}"
                return Result(job.case, "unsupported", reason=reason)
        if not self.space.missing_dtypes:
            return None
        dtypes |= Signature.of(job.case).dtypes
        if missing := [each for each in self.space.missing_dtypes if each in dtypes]:
            return Result(job.case, "unsupported", reason=f"the target has no {min(missing)}")
        return None

    def _observe(
        self, attempts: Sequence[Attempt], monitor: Monitor, timed: Sequence[Attempt]
    ) -> dict[Job, Observation]:
        started = time.monotonic()
        try:
            observed = dict(self._target.run([each.job for each in attempts], monitor))
        finally:
            seconds = time.monotonic() - started
            self.compiling_s += seconds * self._target.info.compiles(attempts[0].job.case)
        for each in timed:
            self._deadlines.met(each.deadline or each.find_deadline(), seconds)
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        return observed

    def _observe_together(self, attempts: Sequence[Attempt]) -> dict[Job, Observation]:
        if len(attempts) < 2:
            return {}
        monitor = BatchMonitor(attempts, self._progress, self._health, self._profile)
        return self._observe(attempts, monitor, timed=monitor.launched)

    def _observe_alone(self, attempt: Attempt) -> Observation:
        """It raises what the target raises."""
        monitor = SingleMonitor(attempt, self._progress)
        return self._observe([attempt], monitor, timed=[attempt])[attempt.job]

    def _result(
        self, attempt: Attempt, observed: Observation | None, options: RunOptions
    ) -> Result:
        """`observed` is what it gave in a batch, if it ran in one."""
        if observed is None:
            try:
                observed = self._observe_alone(attempt)
            except Exception as error:
                return self._health.after_error(
                    attempt.job.case, error, rejected=attempt.job.rejected
                )
            attempt.warned = self._health.take_warnings()
        result = self._judged(attempt, observed, options)
        if result.failure and observed.without_batch and not options.only_together:
            result = self._result(attempt, observed.without_batch(), options)
            self._progress.packing_failed |= result.failure is None
            return result
        if not attempt.job.case.step.repeats:
            return result
        again = partial(self._watched, attempt.job.case, None, fast=True)
        if failed := self._repeats.after(result, attempt, observed, again):
            return replace(failed, case=_as_read_back(failed.case, observed))
        # A case keeps its repeats only if it fails through them.
        return replace(result, case=repeated(result.case, 0))

    def _judgement(self, attempt: Attempt, observed: Observation) -> Result:
        reference, case = attempt.reference, _as_read_back(attempt.job.case, observed)
        if attempt.rejection is not None:
            return self._accepted_invalid(case, attempt.rejection)
        alive = partial(self._progress.enter, "reference", REFERENCE_TIMEOUT_S)
        try:
            return verdict(case, reference, observed, self._profile, self._tolerances, alive)
        except Exception as error:
            # An edited or hand-written case may have arguments that the op's policy cannot take.
            reason = f"it could not be judged: {shortened(error_text(error))}"
            ours = "" if is_out_of_memory(error) else traceback.format_exc()
            return Result(case, "invalid", reason=reason, oracle_error=ours)

    def _judged(self, attempt: Attempt, observed: Observation, options: RunOptions) -> Result:
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        result, reference = self._judgement(attempt, observed), attempt.reference
        if attempt.rejection is not None:
            return result
        case, result = result.case, self._checked(attempt, result, observed)
        if result.outcome == "passed" and not (options.valid_only or result.waived):
            caught = self._resolution.of(reference, options.resolved)
            result = replace(result, caught=tuple(caught))
        if options.measured and result.outcome == "passed":
            result = replace(result, measure=measure_of(reference, observed.outputs))
        again = partial(self._warnings_of_a_rerun, attempt)
        result = self._health.fallbacks.marked(result, case, attempt.warned, again)
        right = result.outcome in ("passed", "waived")
        if right and (on_host := ruling(self._profile.host_calls, attempt.job)):
            return Result(case, "fallback", reason=on_host)
        return result

    def _checked(self, attempt: Attempt, result: Result, observed: Observation) -> Result:
        if (failure := result.failure) is None:
            return result
        if failure.kind.startswith("wrong") and not attempt.reference.is_repeatable():
            reason = "the CPU's own result changes from run to run"
            return Result(result.case, "invalid", reason=reason)
        if self._reads_freed_memory(attempt, failure, observed):
            detail = f"{failure.detail}; it depends on what freed memory held"
            failure = replace(failure, detail=detail, label="wrong", uninitialised=True)
        if observed.remarks:
            failure = replace(failure, detail="; ".join([failure.detail, *observed.remarks]))
        return replace(result, failure=failure)

    def _warnings_of_a_rerun(self, attempt: Attempt) -> Sequence[str]:
        try:
            self._observe_alone(attempt)
        except Exception as error:
            self._health.classify(error)
        return self._health.take_warnings()

    def _reads_freed_memory(
        self, attempt: Attempt, failure: Failure, observed: Observation
    ) -> bool:
        """Whether the worst element is another wrong one after other poison values."""
        can_tell = (
            self._target.info.capabilities.torch_kernels and not attempt.reference.by_property
        )
        if (spot := failure.spot) is None or not can_tell:
            return False
        got = observed.outputs[spot.output].tensor[spot.index].item()
        if not may_be_poison(got):
            return False
        job, deadline = (
            replace(attempt.job, usual_poison=False),
            self._deadlines.of(attempt.reference),
        )
        try:
            again = self._observe_alone(replace(attempt, job=job, deadline=deadline))
            other = again.outputs[spot.output].tensor[spot.index].item()
        except Exception:
            self._health.poisoned = not self._target.healthy()
            return False
        return repr(other) != repr(got) and (isinstance(got, bool) or other != spot.number)

    def _accepted_invalid(self, case: Case, rejection: str) -> Result:
        bad_index = INDEX_ERROR.search(rejection)
        if bad_index and any(fnmatchcase(case.op, op) for op in self._profile.unchecked_ops):
            return Result(case, "invalid", reason="a bad index, which the target does not check")
        did = "returned a result" if bad_index else "took sizes that do not fit"
        detail = f"the target {did} where the CPU raises {shortened(rejection)}"
        return Result(case, "failed", Failure("missing_error", detail))

    def _watched(
        self, case: Case, watch: Watch | None, *, fast: bool = False
    ) -> tuple[Attempt, Observation] | None:
        """Run the case within a context, for no outcome. None if either side raised."""
        attempt = self._attempt(case, replace(_WHILE_TRACING, fast=fast), watch=watch)
        if attempt.result is not None:
            return None
        try:
            observed = self._observe_alone(attempt)
        except Exception as error:
            self._health.after_error(case, error)
            return None
        # The warning comes only once, whatever the case was run for.
        self._health.fallbacks.note([case], self._health.take_warnings())
        return attempt, observed

    def error_map(self, case: Case) -> ErrorMap | None:
        if (ran := self._watched(case, None)) is None:
            return None
        found = Judgement(ran[0].reference, ran[1], self._profile, self._tolerances).wrong_elements
        return None if found is None else ErrorMap.of(found[0], found[1].numpy())

    def trace_on_cpu(self, case: Case, watch: Watch) -> None:
        tensors = views_of(case, host_buffers(case))
        with suppress(Exception), watch:
            execute(case, tensors, CPU, side="cpu")

    def trace_on_target(self, case: Case, watch: Watch) -> bool:
        return self._watched(case, watch) is not None

    def passes_watched(self, case: Case, watch: Watch) -> bool:
        if ran := self._watched(case, watch, fast=True):
            with suppress(Exception):
                right = Judgement(ran[0].reference, ran[1], self._profile).failure is None
                return right and not (case.step.repeats and self._repeats.failure(*ran))
        return False

    def rehearse(self, case: Case, watch: Watch) -> None:
        reference = Reference(case)
        # An invalid case ends in an error.
        with watch, suppress(Exception):
            reference.run()

    def repair(self, case: Case) -> Case:
        return repair(case)


def _small_buffers(cases: Sequence[Case]) -> dict[int, dict[str, torch.Tensor]]:
    """By position. One kind of work at a time is quicker, but large cases must wait their turn."""
    return {
        position: host_buffers(case)
        for position, case in enumerate(cases)
        if sum([math.prod(storage_shape(tensor)) for tensor in case.tensors.values()]) <= LARGE
    }


def _objection(case: Case) -> str:
    kernels = ((step, catalogue()[step.op].kernel) for step in case.steps)
    return next(filter(None, (each.objection(case, step) for step, each in kernels if each)), "")


def _must_reject(case: Case, rejection: str) -> bool:
    # A reference that stands in for a device's op has checks of its own.
    own_kernel = catalogue()[case.op].reference is None and not case.is_chain
    return own_kernel and bool(INDEX_ERROR.search(rejection) or _SIZE_ERROR.search(rejection))


def _as_read_back(case: Case, observed: Observation) -> Case:
    if not observed.formats:
        return case
    return case.with_tensors(
        {
            name: replace(case.tensors[name], format=actual if is_private(actual) else None)
            for name, actual in observed.formats.items()
        }
    )
