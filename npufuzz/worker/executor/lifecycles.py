"""Run lifecycles, each alone and one step at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npufuzz.common.model.errors import CannotExpress
from npufuzz.common.model.results import Result
from npufuzz.common.protocol.api import RunOptions
from npufuzz.common.protocol.progress import Phase, Progress
from npufuzz.worker.execution.target import Target
from npufuzz.worker.executor.deadlines import Deadlines
from npufuzz.worker.executor.health import REFERENCE_TIMEOUT_S, Health
from npufuzz.worker.executor.runner import TRACING_TIMEOUT_SCALE, Runner, Skip, Watch
from npufuzz.worker.lifecycles.adapter import Undefined
from npufuzz.worker.lifecycles.run import TargetRaised, defined_part, last_mismatch, trace_on_cpu
from npufuzz.worker.lifecycles.target import lifecycle_target_of
from npufuzz_strategies.model.case import Case


class LifecycleRunner(Runner):
    def __init__(
        self, target: Target, progress: Progress, health: Health, deadlines: Deadlines
    ) -> None:
        self.target, self._profile = lifecycle_target_of(target), target.info.profile
        self._progress, self._health, self._deadlines = progress, health, deadlines

    def run(
        self, cases: Sequence[Case], options: RunOptions, skip: Skip
    ) -> Iterator[tuple[int, Result]]:
        for position, case in enumerate(cases):
            self._progress.begin_case(position)
            yield position, self._run(case, options.timeout_scale)
            if self._health.poisoned:
                return

    def _run(self, case: Case, timeout_scale: float, watch: Watch | None = None) -> Result:
        """A failure's case ends with the step that failed. `watch` is entered around the last."""
        if (target := self.target) is None:
            return Result(case, "unsupported", reason="a graph holds no objects")
        allowed = self._deadlines.of_lifecycle(case, timeout_scale)

        def enter(phase: Phase) -> None:
            self._progress.enter(phase, REFERENCE_TIMEOUT_S if phase == "reference" else allowed)

        try:
            target.prepare_for(case)
            failure = last_mismatch(target.lines(case), target, self._profile, enter, watch)
        except Undefined as error:
            return Result(case, "invalid", reason=str(error))
        except CannotExpress as error:
            return Result(case, "unsupported", reason=str(error))
        except TargetRaised as raised:
            result = self._health.after_error(case, raised.error)
            if result.failure is None:
                return replace(result, decline=None)
            failure = replace(result.failure, observed=raised.observed)
        result, warned = Result(case, "passed"), self._health.take_warnings()
        if failure is not None and failure.observed is not None:
            result = Result(Case({}, case.steps[: failure.observed.step + 1]), "failed", failure)
        return self._health.fallbacks.marked(result, case, warned)

    def trace_on_cpu(self, case: Case, watch: Watch) -> None:
        trace_on_cpu(case, watch)

    def trace_on_target(self, case: Case, watch: Watch) -> bool:
        self._run(case, TRACING_TIMEOUT_SCALE, watch)
        return True

    def passes_watched(self, case: Case, watch: Watch) -> bool:
        return self._run(case, TRACING_TIMEOUT_SCALE, watch).outcome == "passed"

    def rehearse(self, case: Case, watch: Watch) -> None:
        trace_on_cpu(case, watch, every_step=True)

    def repair(self, case: Case) -> Case:
        """It loses the steps that are no longer defined."""
        kept = case if self.target is None else defined_part(case, self.target)
        return kept if kept.steps else case
