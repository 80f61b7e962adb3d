"""One distinct failure of one target, from its first occurrence to its smallest case."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from math import inf
from pathlib import Path

from npufuzz.common.model.condition_overlap import widened
from npufuzz.common.model.conditions import HISTORY, Condition
from npufuzz.common.model.results import KINDS, Failure, Kind, Severity
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.batch import Batch
from npufuzz.common.stored.case_format import case_id
from npufuzz.common.stored.records import TARGET_FIELDS, Occurrence, Record, detail_with
from npufuzz.common.text import wording
from npufuzz.parent.corpus.acceptances import Acceptance
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.summary.audit import Origin
from npufuzz_strategies.model.case import Case


class State(Enum):
    NEW = auto()
    """Saved as it was first seen, or still being shrunk."""
    EXPLAINED = auto()
    """It fails every time, and its trigger conditions are known."""
    FLAKY = auto()
    """Some of its reruns fail."""
    NOT_REPRODUCED = auto()
    """None of its reruns fails, and no earlier case was found that causes it."""


UNSTEADY = (State.FLAKY, State.NOT_REPRODUCED)


@dataclass(frozen=True, eq=False)
class Finding:
    """Immutable. During a run, only the engine's `Findings` replaces it with a newer version."""

    target: TargetInfo
    case: Case
    failure: Failure
    found_at_s: float
    number: int = 0
    """It stays the same through a run, while the ID changes with the case."""
    state: State = State.NEW
    conditions: tuple[Condition, ...] = ()
    widened: bool = False
    """False for the conditions in a file of format 3, whose siblings were not tried."""
    kernel: str = ""
    nearest: str = ""
    also: tuple[Occurrence, ...] = ()
    flaky_rate: float | None = None
    former_ids: tuple[str, ...] = ()
    path: Path | None = None
    stored: bool = False
    """It was in the corpus before this run."""
    shrunk: bool = True
    """False while the shrinker has more to try."""
    acceptance: Acceptance | None = None
    accepted_as: tuple[Kind, Severity] | None = None
    """How it failed when it was accepted, if triage or a newer oracle has changed that."""
    hits: int = 1
    """0 for a stored finding that is only there to be recognised."""
    seen_with: frozenset[str] = frozenset()
    past: tuple[Batch, ...] = ()
    """What its worker had run when it first failed."""
    card: str = ""
    """Where it first failed."""
    only_on: str = ""
    settled_at_s: float | None = None
    unshrunk: Case | None = None
    """The first case of its op that failed, if this run has shrunk it since."""
    origin: Origin | None = None
    user_values: int = 0
    """How many values in its cases come from an audited script."""

    def explained_by(self, conditions: tuple[Condition, ...], nearest: str = "") -> "Finding":
        explained = replace(self, state=State.EXPLAINED, flaky_rate=None, widened=True)
        return replace(explained, conditions=conditions, nearest=nearest)

    def failing_at(self, rate: float) -> "Finding":
        return replace(self, state=State.FLAKY if rate else State.NOT_REPRODUCED, flaky_rate=rate)

    def reopened(self) -> "Finding":
        return replace(self, state=State.NEW, conditions=(), kernel="", flaky_rate=None)

    def as_recorded(self, record: Record) -> "Finding":
        """With what an earlier run had learnt of it."""
        known = self if record.conditions is None else self.explained_by(record.conditions)
        known = known if record.flaky_rate is None else known.failing_at(record.flaky_rate)
        return replace(
            known,
            widened=record.widened,
            kernel=record.kernel,
            accepted_as=record.accepted_as,
            nearest=record.nearest,
            shrunk=record.shrunk,
            also=record.also,
            seen_with=frozenset(record.seen_with),
            only_on=record.only_on,
            user_values=max(self.user_values, record.user_values),
        )

    def fails_a_run(self, fail_on: Collection[str] = ()) -> bool:
        return self.acceptance is None and self.failure.is_among(fail_on)

    def is_milder_than(self, failure: Failure) -> bool:
        """A minor finding never explains a major failure."""
        # Before format 4, every failure with a NaN or an infinity among its inputs was minor.
        misjudged = self.explained and not self.widened and self.failure.label == "special"
        milder = (self.failure.severity, failure.severity) == ("minor", "major")
        return milder and not (misjudged and self.acceptance)

    @property
    def is_settled(self) -> bool:
        """Whether its triage has ended, in this run or an earlier one."""
        return self.state is not State.NEW and (self.stored or self.settled_at_s is not None)

    @property
    def goes_by_message(self) -> bool:
        """Whether its message alone tells it from other failures."""
        was_declined = self.accepted_as is not None and self.accepted_as[0] == "declined"
        by_kind = self.failure.kind in ("declined", "missing_error") or was_declined
        return by_kind and self.failure.observed is None

    @cached_property
    def triggers(self) -> list[tuple[str, tuple[Condition, ...]]]:
        """Each op that has shown it, with the conditions under which it is to be recognised."""
        if self.goes_by_message:
            return [(each.op, ()) for each in self.occurrences]
        widen = tuple if self.widened else widened
        return [(each.op, widen(each.conditions)) for each in self.occurrences]

    @property
    def explained(self) -> bool:
        return self.state is State.EXPLAINED

    @property
    def needs_history(self) -> bool:
        return any(condition.feature in HISTORY for condition in self.conditions)

    @cached_property
    def id(self) -> str:
        return case_id(self.case)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.id, *self.former_ids)))

    @property
    def call_text(self) -> str:
        return wording.call_text(self.case, self.target.runtime)

    @property
    def occurrences(self) -> list[Occurrence]:
        own = [Occurrence(op=self.case.op, conditions=self.conditions)] if self.explained else []
        return [*own, *self.also]

    @property
    def rank(self) -> tuple[bool, bool, float, int, str]:
        """Sorts the worst first, but in an audit the earliest: it may have caused the others."""
        minor, order = self.failure.severity == "minor", self.origin.order if self.origin else inf
        return (
            self.acceptance is not None,
            minor,
            order,
            KINDS.index(self.failure.kind),
            self.case.op,
        )

    @property
    def record(self) -> Record:
        failure = self.failure
        return Record(
            kind=failure.kind,
            label=failure.label,
            detail=detail_with(failure.detail, self.user_values),
            spot=failure.spot,
            observed=failure.observed,
            conditions=self.conditions if self.explained or self.conditions else None,
            widened=self.widened and self.explained,
            kernel=self.kernel,
            accepted_as=self.accepted_as,
            shrunk=self.shrunk,
            nearest=self.nearest,
            also=self.also,
            seen_with=tuple(sorted(self.seen_with)),
            uninitialised=failure.uninitialised,
            flaky_rate=self.flaky_rate,
            only_on=self.only_on,
            **{name: getattr(self.target, name) for name in TARGET_FIELDS},
        )

    def as_file(self) -> CaseFile:
        return CaseFile(self.case, {self.target.key: self.record}, self.ids[1:])
