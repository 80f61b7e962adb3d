"""What became of a case. Plain data, so that it can leave the worker."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias, get_args

from npufuzz.common.model.error_text import same_error
from npufuzz.common.model.waivers import Waiver
from npufuzz_strategies.model.case import Case, Number, Shape

Outcome: TypeAlias = Literal["passed", "failed", "waived", "unsupported", "fallback", "invalid"]
# Worst first, which is how findings are listed.
Kind: TypeAlias = Literal[
    "crash",
    "hang",
    "out_of_bounds",
    "input_changed",
    "wrong_value",
    "wrong_gradient",
    "unrepeatable",
    "wrong_shape",
    "wrong_dtype",
    "wrong_alias",
    "wrong_state",
    "memory_leak",
    "out_of_memory",
    "error",
    "missing_error",
    "declined",
]
# Mildest first. All but the last are minor.
Label: TypeAlias = Literal["slow", "inaccurate", "special", "range", "wrong"]
Severity: TypeAlias = Literal["major", "minor"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
KINDS: tuple[Kind, ...] = get_args(Kind)
LABELS: tuple[Label, ...] = get_args(Label)
OF_MEMORY: tuple[Kind, ...] = ("memory_leak", "out_of_memory")
"""Another process on the card can make these appear, so a fresh worker must confirm them."""
LEAK_ROUNDS = (1, 2, 4, 8)
"""The relative lengths of the rounds of calls, in each of which a leak must show."""
IN_DETERMINISTIC_MODE = "also in deterministic mode"


@dataclass(frozen=True, slots=True)
class Spot:
    """The worst element of a wrong result, which a reproducer checks."""

    output: int
    index: Shape
    expected: str
    """The number, as `repr` writes it."""
    allowed: float

    def __post_init__(self) -> None:
        _ = self.number  # A stored spot that holds no number is refused when it is read.

    @property
    def number(self) -> Number:
        if self.expected in ("True", "False"):
            return self.expected == "True"
        if self.expected.lstrip("-").isdigit():
            return int(self.expected)
        return complex(self.expected) if "j" in self.expected else float(self.expected)


@dataclass(frozen=True, slots=True)
class Observed:
    """Where a lifecycle went wrong."""

    step: int
    action: str
    aspect: str
    path: str = ""
    other: str | None = None
    """The part that it should, or should not, be or share storage with."""


@dataclass(frozen=True, slots=True)
class Failure:
    kind: Kind
    detail: str
    label: Label = "wrong"
    excess: float = float("inf")
    """The error as a multiple of what is allowed."""
    spot: Spot | None = None
    result: tuple[Shape, str] | None = None
    """The shape and dtype of the result that was wrong."""
    uninitialised: bool = False
    """The wrong result depends on what freed memory held."""
    observed: Observed | None = None

    @property
    def severity(self) -> Severity:
        return "major" if self.label == "wrong" and self.kind != "declined" else "minor"

    def is_among(self, fail_on: Collection[str]) -> bool:
        """Whether `--fail-on` names its kind or its severity, or names nothing."""
        return not fail_on or self.kind in fail_on or self.severity in fail_on

    @property
    def fatal(self) -> bool:
        """Whether the failure costs a worker."""
        return self.kind in ("crash", "hang")


class Measure(NamedTuple):
    """Of the floats of a case that passed."""

    fingerprint: int
    error: float | None
    """Against float64, relative to the largest value. None if they are the CPU's, bit for bit."""


@dataclass(frozen=True, slots=True)
class Result:
    case: Case
    """The case as it ran: with the formats that were read back."""
    outcome: Outcome
    failure: Failure | None = None
    reason: str = ""
    """Why it was not compared."""
    decline: Failure | None = None
    """The error with which the target refused it: a failure, if its like otherwise run."""
    cpu_wrong: bool = False
    """The target and the CPU disagree, and float64 sides with the target."""
    rejected: bool = False
    """The CPU rejects the case, and the target was only asked to do so too."""
    position: int = 0
    """Its place in its batch."""
    measure: Measure | None = None
    elements: int = 0
    """How many its results hold, if it passed or was waived."""
    waived: tuple[tuple[Waiver, int], ...] = ()
    """How many of those were excused, and why."""
    caught: tuple[tuple[tuple[str, bool], float], ...] = ()
    """For a few cases that passed: as in `OpCoverage`."""
    fallback_unknown: bool = False
    """It passed, but the target might not have warned if it ran on the host."""
    oracle_error: str = ""
    """The traceback, if it is invalid because the oracle raised an exception."""

    @property
    def compared(self) -> bool:
        return self.outcome in ("passed", "failed")

    @property
    def judged(self) -> bool:
        """Whether its results were checked, wherever they were computed."""
        return self.compared or self.outcome == "fallback"

    @property
    def ran(self) -> bool:
        """Whether the target took it."""
        return self.judged or self.outcome == "waived"


# A shrinker walks to the edge of any tolerance, where a finding stops being reproducible.
_MARGIN = 4.0
# For one that never had that margin. Its worst element may be one of thousands, which no cut keeps.
_LEAST_MARGIN = 2.0


def same_way(original: Failure, other: Failure | None) -> bool:
    if other is None or other.kind != original.kind:
        return False
    # A process that dies tells nothing of where it was.
    if not original.fatal and _whereabouts(original) != _whereabouts(other):
        return False
    if other.kind == "missing_error":
        return other.detail.partition(" where ")[0] == original.detail.partition(" where ")[0]
    return other.kind not in ("error", "declined") or same_error(other.detail, original.detail)


def show_alike(first: Failure, second: Failure, *, or_stray: bool = False) -> bool:
    """Whether one bug could show as both. A wrong value makes wrong gradients.

    With `or_stray`, it could also write outside a view, as a kernel that ignores strides may.
    """
    if first.observed and second.observed:
        if first.observed.aspect != second.observed.aspect and not first.fatal:
            return False
    elif first.kind != second.kind:
        kinds = {first.kind, second.kind}
        wrong = {"wrong_value", "wrong_gradient", *["out_of_bounds"] * or_stray}
        return kinds <= wrong or kinds == {"out_of_bounds", "input_changed"}
    return same_way(replace(first, observed=None), replace(second, observed=None))


def is_as_bad(old: Failure, new: Failure | None) -> bool:
    if new is None or not same_way(old, new):
        return False
    milder = LABELS.index(new.label) < LABELS.index(old.label)
    margin = _MARGIN if old.excess >= _MARGIN else min(old.excess, _LEAST_MARGIN)
    return not (milder or new.excess < margin)


def _whereabouts(failure: Failure) -> object:
    return failure.observed and (failure.observed.action, failure.observed.aspect)
