"""What the engine tells reporters while it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary


@dataclass(frozen=True)
class Started:
    target: TargetSummary
    workers: int


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Activity:
    """What the engine is busy with. Counts are read from the target's summary."""

    text: str


@dataclass(frozen=True)
class Starting:
    stage: str
    """What a worker that is not ready is doing. Empty once it is ready, or has failed."""


@dataclass(frozen=True)
class Found:
    finding: Finding


@dataclass(frozen=True)
class Inferred:
    op: str
    limits: Mapping[str, Any]


Event: TypeAlias = Started | Note | Activity | Starting | Found | Inferred


Listener: TypeAlias = Callable[[Event], None]
