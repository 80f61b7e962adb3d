"""Make a call that has passed again and again, for results that change and memory that leaks."""

import gc
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.protocol.progress import Progress
from npufuzz.worker.execution.steps import Output
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.executor.health import OUT_OF_MEMORY, REFERENCE_TIMEOUT_S, Health
from npufuzz.worker.executor.leaks import leak
from npufuzz.worker.executor.monitors import Attempt
from npufuzz.worker.executor.races import Races
from npufuzz.worker.targets.eager.torch_device import TorchDevice

# Only a new process gets back what has leaked.
_MOST_LOST = 1 << 30
# Only a first look, after which the rounds follow.
_REPEATS_OF_A_LEAK = 16


class _OracleError(Exception):
    """It must not be blamed on the target."""


class Repeats:
    def __init__(self, target: TorchDevice, progress: Progress, health: Health) -> None:
        self._target, self._progress, self._health = target, progress, health
        self._lost = 0

    def failure(
        self,
        attempt: Attempt,
        right: Observation,
        judge: Callable[[Observation], Result],
        *,
        fast: bool,
    ) -> Result | None:
        """`right` is a run that has passed. The case of a race has the repeats that it needs."""
        job, memory = attempt.job, self._target.memory
        before, ran_out = dict[str, int](), False

        def judged(outputs: list[Output]) -> Failure | None:
            try:
                return judge(replace(right, outputs=outputs)).failure
            except Exception as error:
                raise _OracleError from error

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
            except _OracleError:
                reason, ours = "it could not be judged", traceback.format_exc()
                return Result(job.case, "invalid", reason=reason, oracle_error=ours)
            except Exception as error:
                result = self._health.after_error(job.case, error)
                if result.reason != OUT_OF_MEMORY:
                    return result if result.failure else None
                ran_out = True
            finally:
                self._progress.enter("reference", REFERENCE_TIMEOUT_S)
                self._health.fallbacks.note([job.case], self._health.take_warnings())
        # Only here, since the error's traceback held the tensors of the last call.
        if ran_out and (failure := self._used_up(before)):
            return Result(repeated(job.case, _REPEATS_OF_A_LEAK), "failed", failure)
        return None

    def _used_up(self, before: dict[str, int]) -> Failure | None:
        """A large leak runs out of memory before its rounds are over."""
        after: dict[str, int] = {}
        gc.collect()
        with suppress(Exception):
            after = self._target.memory.used()
        for name in (n for n in before if after.get(n, 0) - before[n] > _MOST_LOST):
            self._health.poisoned = True
            lost = f"they had lost {after[name] - before[name]:,} bytes, as {name} shows"
            return Failure("memory_leak", f"repeated calls ran out of memory: {lost}")
        return None
