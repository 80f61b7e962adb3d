"""Make a call that has passed again and again, for results that change and memory that leaks."""

import gc
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.protocol.progress import Progress
from npufuzz.worker.execution.steps import Output
from npufuzz.worker.execution.target import Observation, Target
from npufuzz.worker.executor.health import OUT_OF_MEMORY, REFERENCE_TIMEOUT_S, Health
from npufuzz.worker.executor.leaks import leak
from npufuzz.worker.executor.monitors import Attempt
from npufuzz.worker.executor.races import Races
from npufuzz.worker.targets.eager.memory_use import MemoryUse
from npufuzz.worker.targets.eager.torch_device import TorchDevice

# Only a new process gets back what has leaked.
_MOST_LOST = 1 << 30
# Only a first look, after which the rounds follow.
_REPEATS_OF_A_LEAK = 16


@dataclass
class _Unjudged(Exception):
    """It must not be blamed on the target."""

    result: Result


class Repeats:
    def __init__(
        self,
        target: Target,
        progress: Progress,
        health: Health,
        judge: Callable[[Attempt, Observation], Result],
    ) -> None:
        self._target, self._progress, self._health, self._judge = target, progress, health, judge
        self._lost = 0

    def after(
        self,
        first: Result,
        attempt: Attempt,
        observed: Observation,
        run_again: Callable[[], tuple[Attempt, Observation] | None],
    ) -> Result | None:
        """What the repeats show that the first run did not."""
        if first.failure and first.failure.kind in ("wrong_value", "wrong_gradient"):
            # It may have been one of the few wrong runs.
            if (again := run_again()) and self._judge(attempt, again[1]).outcome == "passed":
                return self.failure(attempt, again[1])
            return None
        return self.failure(attempt, observed) if first.outcome == "passed" else None

    def failure(self, attempt: Attempt, right: Observation) -> Result | None:
        """`right` is a run that has passed. The case of a race has the repeats that it needs."""
        if not isinstance(self._target, TorchDevice):
            return None
        job, memory, fast = attempt.job, self._target.memory, attempt.reference.fast
        before, ran_out = dict[str, int](), False

        def judged(outputs: list[Output]) -> Failure | None:
            result = self._judge(attempt, replace(right, outputs=outputs))
            if result.outcome == "invalid":
                raise _Unjudged(result)
            return result.failure

        with closing(self._target.calls(job)) as calls:

            def call() -> list[Output]:
                self._progress.enter("op", attempt.allowed_s())
                outputs = next(calls)
                # What we do between two calls, such as waiting, is no hang of the target.
                self._progress.enter("reference", REFERENCE_TIMEOUT_S)
                return outputs

            try:
                call()
                before = memory.used()
                if race := Races(job.case, call, fast=fast).find(right.outputs, judged):
                    return Result(repeated(job.case, race.repeats), "failed", race.failure)
                grew = any(size > before[name] for name, size in memory.used().items())
                if grew and (failure := leak(memory, call, job.bytes)):
                    self._lost += max(size - before[name] for name, size in memory.used().items())
                    self._health.poisoned |= self._lost > _MOST_LOST
                    return Result(repeated(job.case, _REPEATS_OF_A_LEAK), "failed", failure)
            except _Unjudged as unjudged:
                return unjudged.result
            except Exception as error:
                result = self._health.after_error(job.case, error)
                if result.reason != OUT_OF_MEMORY:
                    return result if result.failure else None
                ran_out = True
            finally:
                self._progress.enter("reference", REFERENCE_TIMEOUT_S)
                self._health.fallbacks.note([job.case], self._health.take_warnings())
        # Only here, since the error's traceback held the tensors of the last call.
        if ran_out and (failure := self._used_up(memory, before)):
            return Result(repeated(job.case, _REPEATS_OF_A_LEAK), "failed", failure)
        return None

    def _used_up(self, memory: MemoryUse, before: dict[str, int]) -> Failure | None:
        """A large leak runs out of memory before its rounds are over."""
        after: dict[str, int] = {}
        gc.collect()
        with suppress(Exception):
            after = memory.used()
        for name in (n for n in before if after.get(n, 0) - before[n] > _MOST_LOST):
            self._health.poisoned = True
            lost = f"they had lost {after[name] - before[name]:,} bytes, as {name} shows"
            return Failure("memory_leak", f"repeated calls ran out of memory: {lost}")
        return None
