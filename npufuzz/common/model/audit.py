"""What an audit checks in a running script, and what it learns of each call. Free of torch."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from npufuzz.common.model.captured_calls import Call
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import Result
from npufuzz_strategies.model.case import Case, Number, Shape

Phase: TypeAlias = Literal["forward", "backward", "optimiser"]
BAD_INDEX = "it has an index out of range"
NonFinite: TypeAlias = Literal["NaN", "infinity", "overflow"]


@dataclass(frozen=True)
class Scope:
    """The part of a script that is checked."""

    steps: tuple[tuple[int, int | None], ...] = ()
    """The first and last of each range. None has no end."""
    modules: tuple[str, ...] = ()
    every_call: bool = False

    def has_step(self, step: int) -> bool:
        inside = (low <= step and (high is None or step <= high) for low, high in self.steps)
        return not self.steps or any(inside)

    def has_module(self, path: str | None) -> bool:
        """A pattern also takes in what its modules contain."""
        patterns = (each for pattern in self.modules for each in (pattern, f"{pattern}.*"))
        return not self.modules or any(fnmatchcase(path or "", each) for each in patterns)


def step_ranges(text: str | None) -> tuple[tuple[int, int | None], ...]:
    ranges: list[tuple[int, int | None]] = []
    for part in () if text is None else text.split(","):
        ends = re.fullmatch(r"(\d+) *(-)? *(?(2)(\d*))", part.strip())
        if ends is None or int(ends[1]) > int(ends[3] or ends[1]):
            raise UsageError(f"--steps takes numbers from 0, such as 5, 0-2,50 or 9-, not {text!r}")
        ranges.append((int(ends[1]), int(ends[3] or ends[1]) if ends[3] != "" else None))
    return tuple(ranges)


class Site(NamedTuple):
    """Where a script makes a call. In a backward pass, where it made the forward call."""

    module: str | None = None
    source: str | None = None
    library_source: str | None = None
    """The line in an installed package, if the user's line leads there."""
    phase: Phase = "forward"

    def is_part_of(self, step: int) -> bool:
        """What follows the last optimiser's step is no step of its own."""
        return bool(not step or self.module or self.phase != "forward")


class Saved(NamedTuple):
    """A tensor of a sample."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int
    storage: int
    """A number for its storage on the device."""
    start: int | None
    """Where its distinct elements lie in the sample's file. None if they were not read."""


@dataclass(frozen=True)
class Sample:
    """One call that is to be checked. Its values are in a file."""

    number: int
    signature: int
    call: Call
    """Of an op on lists of tensors, one item. The signature's call has them all."""
    site: Site
    step: int
    path: str
    inputs: tuple[Saved, ...]
    """One for each operand."""
    earlier: tuple[int, ...] = ()
    """The signatures of the calls just before it."""
    plotted: bool = False
    is_random: bool = False
    default_dtype: str = "float32"
    """The script's, in which integers are divided and new tensors are made."""
    results: tuple[Saved | Number, ...] = ()
    changed: tuple[tuple[int, Saved], ...] = ()
    """The operands that hold other values after the call, by their places."""
    error: str = ""
    size: int = 0
    """The bytes that it counts for while it waits."""


class Distance(NamedTuple):
    """From a float64 run of the whole pass, relative to its norm."""

    device: float
    cpu: float
    restarted: bool
    """The other two runs had to take this result, or an operand, from the device."""


@dataclass(frozen=True)
class Verdict:
    result: Result | None = None
    """Its case holds invented values. None if the call could not be checked."""
    reason: str = ""
    certain: bool = True
    """If not, its failure counts only if a case shows it again."""
    non_finite: NonFinite | None = None
    distance: Distance | None = None
    oracle_error: str = ""
    """The traceback, if the oracle raised an exception."""

    @property
    def case(self) -> Case | None:
        return self.result.case if self.result else None
