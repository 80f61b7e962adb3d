"""Rules that pick out some calls of an op, for a target's profile."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, kw_only=True)
class RuledCall:
    """One step of a case, as a rule sees it."""

    op: str
    variant: str
    arguments: Mapping[str, Any]
    """By the catalogue's names, with an `Operand` for each tensor."""
    results: tuple[Operand, ...]
    private: bool
    """Whether the case has a private format, which an earlier step may have passed on."""


def _always(call: RuledCall) -> bool:
    return True


@dataclass(frozen=True)
class CallRule:
    ops: tuple[str, ...]
    reason: str
    holds: Callable[[RuledCall], bool] = _always
    """A profile is pickled for the parent, so this must come from a module without torch."""


def first_reason(rules: Iterable[CallRule], call: RuledCall) -> str | None:
    return next((each.reason for each in rules if call.op in each.ops and each.holds(call)), None)
