"""What a target legitimately does differently from the CPU, and how to read its errors."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from npufuzz.common.model.call_rules import CallRule

ErrorClass: TypeAlias = Literal["fault", "memory", "unsupported", "error"]
FallbackDetector: TypeAlias = Callable[[str], str | None]

# It is the target that puts its own temporaries in the wrong place, however it words the rest.
MIXED_DEVICES = "Expected all tensors to be on the same device"
# Matched against "ExceptionType: message", after a profile's own patterns.
_COMMON_ERRORS: tuple[tuple[str, ErrorClass], ...] = (
    (r"(?i)OutOfMemoryError|^MemoryError|out of memory|can't allocate memory", "memory"),
    (r"device-side assert|illegal (memory access|instruction)|misaligned address", "fault"),
    (MIXED_DEVICES, "error"),
    (r"unspecified launch failure|DEVICE_LOST", "fault"),
    (
        r"(?i)^NotImplementedError|not implemented|unsupported|(not|n't)( \w+)? support",
        "unsupported",
    ),
)
# An op of several kernels may need one that lacks a dtype for some shapes only.
_NO_SUCH_DTYPE = r"not implemented for ('\w+'|DT_)"


@dataclass(frozen=True, kw_only=True)
class Profile:
    float32_units: Mapping[str, Literal["tf32", "float16"]] = field(default_factory=dict)
    """What "matmul" and "conv" round float32 inputs to. Ascend's HF32 counts as "tf32"."""
    half_accumulators: bool = False
    """Sums of half-precision values may be kept in half precision."""
    saturates: bool = False
    """Infinities become the largest finite value, and NaN becomes 0."""
    own_subgradients: bool = False
    """Where a function has no derivative, its gradient need not be the one that torch chose."""
    missing_dtypes: tuple[str, ...] = ()
    casts_to_float64: bool = True
    """If not, the device holds float64 that was sent to it, but a cast there gives float32."""
    narrows_int64: bool = False
    """It is documented to compute int64 in 32 bits."""
    int32_indices: bool = False
    """Class targets may be int32, which the CPU rejects."""
    unchecked_ops: tuple[str, ...] = ()
    """Ops that are documented to accept an index out of range. Globs match."""
    limits: tuple[str, ...] = ()
    """Patterns of the errors with which it declines a shape or value as documented."""
    unpromised_calls: tuple[CallRule, ...] = ()
    """Calls outside its manual. It may answer them with anything, so they are never sent."""
    host_calls: tuple[CallRule, ...] = ()
    """Calls that it hands to the CPU without a warning."""
    undefined_results: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For an op, the places of the results that it is documented not to compute."""
    errors: tuple[tuple[str, ErrorClass], ...] = ()
    """Patterns of errors, and their classes. The first match wins."""
    poisoning_errors: tuple[str, ...] = ()
    """Patterns of errors after which the process gives wrong results until it is replaced."""
    warns_of_each_kernel: bool = False
    """Each kernel that falls back to the host is warned of once, and not only the first one."""
    compiles: Literal["nothing", "private formats", "everything"] = "nothing"
    """Where a new shape costs a compilation."""
    compiled_ops: tuple[str, ...] = ()
    """Ops that compile in any format."""
    case_timeout: float = 10.0
    first_call_timeout: float = 120.0
    """The extra time allowed when a kernel may have to be loaded or compiled first."""
    dear_copies: bool = True
    """A copy to or from the host costs more than a kernel, so a batch's tensors share one."""

    def __post_init__(self) -> None:
        for pattern in (*self.limits, *self.poisoning_errors, *dict(self.errors)):
            re.compile(pattern)

    def classify(self, error: str) -> ErrorClass:
        for pattern, error_class in (*self.errors, *_COMMON_ERRORS):
            if re.search(pattern, error):
                return error_class
        return "unsupported" if self.declares(error) else "error"

    def declares(self, error: str) -> bool:
        return any(re.search(pattern, error) for pattern in (*self.limits, _NO_SUCH_DTYPE))

    def poisons(self, error: str) -> bool:
        return any(re.search(pattern, error) for pattern in self.poisoning_errors)
