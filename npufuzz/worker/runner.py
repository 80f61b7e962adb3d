"""Run one case on the CPU and on the target, and give it an outcome."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

from npufuzz.error_text import error_text, gist, shortened
from npufuzz.oracle.judge import Judgement
from npufuzz.oracle.reference import Reference
from npufuzz.targets.protocol import CannotExpress, Observation, Target
from npufuzz.verdict import Failure, Result
from npufuzz.worker.fallbacks import Fallbacks
from npufuzz.worker.messages import Signature, WorkerSettings
from npufuzz.worker.progress import Progress
from npufuzz_strategies.case import Case
from npufuzz_strategies.storage_formats import is_private

REFERENCE_TIMEOUT_S = 120.0
# A case that takes the CPU long may take a device long too, on a busy host above all.
_REFERENCE_TIME_FACTOR = 30
_SECONDS_PER_ELEMENT, _PADDING = 2e-6, 8
_INDEX_ERROR = re.compile(r"(?<!Dimension )out of (bounds|range)|Expected idx")


class CaseRunner:
    def __init__(
        self, target: Target, settings: WorkerSettings, progress: Progress, log: Path
    ) -> None:
        self._target, self._settings, self._progress = target, settings, progress
        self._profile = target.info.profile
        self._log = os.open(log, os.O_RDWR)
        self._fallbacks = Fallbacks()
        self._warmed: set[object] = set()
        self.compiling_s = 0.0
        self.spent = False
        """The process can no longer be trusted, and must be replaced."""

    def run(self, reference: Reference, patience: float = 1.0) -> Result:
        case = reference.case
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        started = time.monotonic()
        rejection = None
        try:
            _ = reference.outputs
        except Exception as error:
            rejection = error_text(error)
            # A target may well support more than the CPU does, but not a bad index.
            if not (self._settings.invalid_inputs and _INDEX_ERROR.search(rejection)):
                return Result(case, "invalid", reason=gist(shortened(rejection)))
        reference_s = time.monotonic() - started
        try:
            observed = self._observe(reference, patience, reference_s * _REFERENCE_TIME_FACTOR)
        except CannotExpress as error:
            self._progress.enter("reference", REFERENCE_TIMEOUT_S)
            return Result(case, "unsupported", reason=str(error))
        except Exception as error:
            return self._after_error(case, error_text(error), rejected=rejection is not None)
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)

        case = _as_read_back(case, observed)
        warned = self._target.fallback(self._take_printed())
        if rejection is not None:
            return self._accepted_bad_index(case, rejection)
        kernel = self._fallbacks.check(case, warned)
        # A remembered fallback may hold for other dtypes only, so a wrong result still fails.
        judgement = Judgement(reference, observed, self._profile)
        if judgement.failure is not None:
            return Result(case, "failed", judgement.failure)
        if kernel is not None:
            return Result(case, "fallback", reason=f"{kernel} ran on the host")
        return Result(case, "passed", cpu_wrong=judgement.cpu_wrong)

    def _observe(self, reference: Reference, patience: float, extra_s: float) -> Observation:
        case, profile = reference.case, self._profile
        allowed = (self._settings.case_timeout or profile.case_timeout) * patience
        private = any(is_private(tensor.format) for tensor in case.tensors.values())
        compiles = profile.compiles == "everything" or (profile.compiles != "nothing" and private)
        if profile.first_call_timeout and self._is_first_call(case, compiles):
            allowed += profile.first_call_timeout
        elements = sum(buffer.numel() for buffer in reference.buffers.values())
        allowed += extra_s + elements * _SECONDS_PER_ELEMENT * (_PADDING if private else 1)
        started = time.monotonic()
        try:
            return self._target.run(
                case, reference.buffers, lambda phase: self._progress.enter(phase, allowed)
            )
        finally:
            if compiles:
                self.compiling_s += time.monotonic() - started

    def _is_first_call(self, case: Case, compiles: bool) -> bool:
        """A kernel is loaded once for a signature, and compiled once for each shape too."""
        shapes = [(tensor.shape, tensor.view) for tensor in case.tensors.values()]
        call = (Signature.of(case), repr((shapes, case.steps)) if compiles else "")
        first = call not in self._warmed
        self._warmed.add(call)
        return first

    def _after_error(self, case: Case, error: str, *, rejected: bool) -> Result:
        error_class = self._profile.classify(error)
        self.spent = (
            error_class == "fault" or self._profile.poisons(error) or not self._target.healthy()
        )
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        # A fallback warning comes only once, even if the case then fails.
        if (warned := self._target.fallback(self._take_printed())) and not rejected:
            self._fallbacks.check(case, warned)
        detail = shortened(error)
        if error_class == "memory":
            return Result(case, "unsupported", reason="out of memory")
        if rejected:
            return Result(case, "passed")
        if error_class == "unsupported":
            declined = not self._profile.declares(error)
            failure = Failure("declined", detail) if declined else None
            return Result(case, "unsupported", reason=gist(detail), decline=failure)
        return Result(
            case, "failed", Failure("crash" if error_class == "fault" else "error", detail)
        )

    def _accepted_bad_index(self, case: Case, rejection: str) -> Result:
        if case.op in self._profile.unchecked_ops:
            return Result(case, "invalid", reason="a bad index, which the target does not check")
        detail = f"the target returned a result where the CPU raises {shortened(rejection)}"
        return Result(case, "failed", Failure("missing_error", detail))

    def _take_printed(self) -> str:
        """What the process wrote since the last case, native code included."""
        size = os.fstat(self._log).st_size
        if not size:
            return ""
        text = os.pread(self._log, size, 0).decode(errors="replace")
        os.ftruncate(self._log, 0)
        return text


def _as_read_back(case: Case, observed: Observation) -> Case:
    if not observed.formats:
        return case
    return case.with_tensors(
        {
            name: replace(case.tensors[name], format=actual if is_private(actual) else None)
            for name, actual in observed.formats.items()
        }
    )
