"""What the target's errors and warnings say of a case, and of the process."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from npufuzz.common.model.error_text import LATE, error_text, shortened
from npufuzz.common.model.errors import CannotExpress, OutOfBounds
from npufuzz.common.model.profile import ErrorClass
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.protocol.progress import Progress
from npufuzz.worker.execution.target import LateError, RanOnHost, Target, TargetError
from npufuzz.worker.executor.fallbacks import Fallbacks, warned_of
from npufuzz.worker.targets.refusals import is_refusal
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.registry import catalogue

REFERENCE_TIMEOUT_S = 120.0
OUT_OF_MEMORY = "out of memory"
_NO_TRITON_DRIVER = "0 active drivers"
# pytest adds the operands to an `assert` in a test. With them, no two errors would be alike.
_PYTESTS_OPERANDS = re.compile(r"(?s)\n \+ +(where|and) .*")


class Health:
    def __init__(
        self,
        target: Target,
        progress: Progress,
        log: Path,
        kernels_of: Callable[[Case], frozenset[str]],
    ) -> None:
        self._target, self._profile, self._progress = target, target.info.profile, progress
        self._log = os.open(log, os.O_RDWR)
        self.poisoned = False
        """The process can no longer be trusted, and must be replaced."""
        warned, each_kernel = self.take_warnings(), self._profile.warns_of_each_kernel
        self.fallbacks = Fallbacks(kernels_of, warned, warns_of_each_kernel=each_kernel)
        if warned:
            target.stop_following_up()

    def classify(self, raised: Exception) -> ErrorClass:
        """It also notes whether the process is poisoned."""
        error_class = self._profile.classify(error := _text_of(raised))
        self.poisoned = (
            error_class == "fault" or self._profile.poisons(error) or not self._target.healthy()
        )
        return error_class

    def after_error(self, case: Case, raised: Exception, *, rejected: bool = False) -> Result:
        if isinstance(raised, CannotExpress):
            return Result(case, "unsupported", reason=str(raised))
        if isinstance(raised, RanOnHost):
            return Result(case, "fallback", reason=f"{raised} ran on the host")
        if isinstance(raised, OutOfBounds):
            return Result(case, "failed", Failure("out_of_bounds", str(raised)))
        if _NO_TRITON_DRIVER in str(raised) and self._is_in_python(case):
            reason = "a Triton kernel needs a card, or --target triton"
            return Result(case, "unsupported", reason=reason)
        error_class, error = self.classify(raised), _text_of(raised)
        if error_class == "error" and self._is_in_python(case) and is_refusal(raised):
            error_class = "unsupported"
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        # A fallback warning comes only once, even if the case then fails.
        if (warned := self.take_warnings()) and not rejected:
            self.fallbacks.note([case], warned)
        detail = LATE * isinstance(raised, LateError) + shortened(error)
        if error_class == "memory":
            return Result(case, "unsupported", reason=OUT_OF_MEMORY)
        if rejected:
            return Result(case, "passed", rejected=True)
        if error_class == "unsupported":
            # In a chain, it could be any step's.
            declined = not (self._profile.declares(error) or case.is_chain)
            failure = Failure("declined", detail) if declined else None
            return Result(case, "unsupported", reason=detail, decline=failure)
        return Result(
            case, "failed", Failure("crash" if error_class == "fault" else "error", detail)
        )

    def _is_in_python(self, case: Case) -> bool:
        spec = catalogue().get(case.op)
        return self._target.info.capabilities.python_kernels or bool(spec and spec.policy.derived)

    def take_warnings(self) -> list[str]:
        printed = self._take_printed()
        return warned_of(printed, self._target.fallback) if printed else []

    def _take_printed(self) -> str:
        """What the process wrote since the last case, native code included."""
        size = os.lseek(self._log, 0, os.SEEK_END)
        if not size:
            return ""
        text = os.pread(self._log, size, 0).decode(errors="replace")
        os.ftruncate(self._log, 0)
        return text


def _text_of(raised: Exception) -> str:
    if isinstance(raised, TargetError):
        return str(raised)
    if isinstance(raised, AssertionError):
        return _PYTESTS_OPERANDS.sub("", error_text(raised))
    return error_text(raised.__cause__ or raised if isinstance(raised, LateError) else raised)
