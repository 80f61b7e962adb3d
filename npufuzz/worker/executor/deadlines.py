"""How long a target may take over a case before that is a hang."""

from typing import NamedTuple

from npufuzz.common.model.signature import Signature
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.first_calls import FirstCalls
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import is_private

_SECONDS_PER_ELEMENT, _PADDING = 2e-6, 8
# A case that takes the CPU long may take a device long too, on a busy host above all.
_REFERENCE_TIME_FACTOR = 30
# A busy host may pause a process this long.
_LEAST_TIMEOUT_S = 0.3
# A small example's time is mostly that of the call, and says little of a large case.
_MOST_BY_EXAMPLE_S = 60.0
_CALLS_REMEMBERED = 1 << 16


class Deadline(NamedTuple):
    allowed_s: float
    for_size_s: float
    first: bool
    compiles: bool


class Deadlines:
    def __init__(
        self,
        info: TargetInfo,
        timeout_s: float | None,
        first_calls: FirstCalls,
        seconds_per_element: float = 0.0,
    ) -> None:
        self._seconds_per_element = seconds_per_element
        self._info, self._profile, self._first_calls = info, info.profile, first_calls
        self._timeout_s = timeout_s or info.profile.case_timeout
        self._warmed: set[int] = set()

    def of(
        self, reference: Reference, timeout_scale: float = 1.0, *, hurried: bool = False
    ) -> Deadline:
        case, most_s = reference.case, self._profile.first_call_timeout
        allowed, compiles = self._allowed_s(timeout_scale), self._info.compiles(case)
        if first := bool(most_s) and self._is_first_call(case, compiles):
            allowed += self._first_calls.allowance(
                case.op, most_s, compiles=compiles, hurried=hurried
            )
        elements = sum([buffer.numel() for buffer in reference.buffers.values()])
        padding = _PADDING if any(map(is_private, case.formats)) else 1
        for_size_s = reference.seconds * _REFERENCE_TIME_FACTOR
        for_size_s += elements * _SECONDS_PER_ELEMENT * padding
        for_size_s += min(
            case.elements * self._seconds_per_element * timeout_scale, _MOST_BY_EXAMPLE_S
        )
        return Deadline(allowed + for_size_s, for_size_s, first, compiles)

    def of_lifecycle(self, case: Case, timeout_scale: float) -> float:
        most_s = self._profile.first_call_timeout
        return self._allowed_s(timeout_scale) + (
            most_s and most_s * self._is_first_call(case, True)
        )

    def _allowed_s(self, timeout_scale: float) -> float:
        return max(self._timeout_s * timeout_scale, min(self._timeout_s, _LEAST_TIMEOUT_S))

    def met(self, deadline: Deadline, seconds: float) -> None:
        if deadline.first:
            self._first_calls.note(seconds - deadline.for_size_s, compiles=deadline.compiles)

    def _is_first_call(self, case: Case, compiles: bool) -> bool:
        """A kernel is loaded once for a signature, and compiled once for each shape too."""
        shapes = ((tensor.shape, tensor.view) for tensor in case.tensors.values())
        call = hash((Signature.of(case), repr(([*shapes], case.steps)) if compiles else ""))
        if call in self._warmed:
            return False
        # Forgetting only allows more time.
        if len(self._warmed) >= _CALLS_REMEMBERED:
            self._warmed.clear()
        self._warmed.add(call)
        return True
