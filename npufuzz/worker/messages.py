"""What passes between the parent and a worker."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from npufuzz.corpus.records import Record
from npufuzz.op_info import OpInfo
from npufuzz.shrink.needs import Trigger
from npufuzz.targets.request import TargetInfo, TargetRequest
from npufuzz.verdict import Outcome, Result
from npufuzz_strategies.case import Case
from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import is_private


@dataclass(frozen=True)
class WorkerSettings:
    target: TargetRequest
    case_timeout: float | None = None
    invalid_inputs: bool = False


@dataclass(frozen=True)
class Ready:
    target: TargetInfo
    ops: Mapping[str, OpInfo]


@dataclass(frozen=True)
class Unit:
    """Draw and run the first `count` cases of (seed, op, index)."""

    seed: int
    op: str
    index: int
    count: int
    space: Space
    avoid: tuple[Trigger, ...] = ()
    """Known crashes and hangs, which cases are steered just clear of."""


@dataclass(frozen=True)
class Run:
    case: Case
    patience: float = 1.0
    """Scales the time allowed."""


@dataclass(frozen=True)
class Refit:
    case: Case


@dataclass(frozen=True)
class ResultSizeOf:
    case: Case


@dataclass(frozen=True)
class KernelsOf:
    case: Case


@dataclass(frozen=True)
class ArgumentsOf:
    op: str


@dataclass(frozen=True)
class ScriptOf:
    case: Case
    case_id: str
    record: Record


Request = Unit | Run | Refit | ResultSizeOf | KernelsOf | ArgumentsOf | ScriptOf


class Signature(NamedTuple):
    """What a target either supports or does not, whatever the shapes and values."""

    op: str
    variant: str
    dtypes: frozenset[str]
    private: frozenset[tuple[str, str]]
    """Tensors in a private format, and that format."""

    @classmethod
    def of(cls, case: Case) -> "Signature":
        tensors = case.tensors.items()
        return cls(
            case.op,
            case.step.variant,
            frozenset(tensor.device_dtype or tensor.dtype for _, tensor in tensors),
            frozenset((name, str(t.format)) for name, t in tensors if is_private(t.format)),
        )


@dataclass
class UnitReport:
    outcomes: Counter[tuple[Signature, Outcome, str]] = field(default_factory=Counter)
    """Counts by signature, outcome and the reason for it."""
    formats: Counter[str] = field(default_factory=Counter)
    """Compared cases, by the formats that were read back."""
    notable: list[Result] = field(default_factory=list)
    """The cases that failed or were declined."""
    cpu_wrong: Counter[str] = field(default_factory=Counter)
    compiling_s: float = 0.0

    def add(self, result: Result) -> None:
        self.outcomes[Signature.of(result.case), result.outcome, result.reason] += 1
        if result.cpu_wrong:
            self.cpu_wrong[result.case.op] += 1
        if result.compared:
            for name in {tensor.format for tensor in result.case.tensors.values()}:
                if name is not None:
                    self.formats[name] += 1
        if result.failure or result.decline:
            self.notable.append(result)
