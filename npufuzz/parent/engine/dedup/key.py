"""The key of a bug: its culprit, its symptom and its conditions. It needs only the records."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from npufuzz.common.edits.roles import Roles
from npufuzz.common.model.condition_overlap import (
    action_group,
    are_nested,
    is_distinctive,
    overlap,
)
from npufuzz.common.model.conditions import HISTORY, PARTICULAR, Condition
from npufuzz.common.model.kernels import is_kernel
from npufuzz.common.model.results import OF_MEMORY, Failure, show_alike
from npufuzz.parent.engine.dedup.shared_kernels import SHARED_KERNEL
from npufuzz.parent.summary.finding import Finding

RolesOf: TypeAlias = Callable[[str], Roles | None]
"""None for an op that is not in the catalogue."""

_BACKWARD = Condition("variant", values=("backward",))
_VIEW_WRITE = Condition("view_write")
_REPEATED_INDEX = Condition("index", values=("repeated",))
_OF_DEGREE = ("values", "between", "magnitude", "dtype")
_OPTIONS = ("argument", "mode", "scalar")


@dataclass(frozen=True)
class Key:
    op: str
    kernel: str
    failure: Failure
    conditions: tuple[Condition, ...]

    @property
    def earlier_calls(self) -> Hashable:
        """Where they cause the failure, the op that shows it is no part of the key."""
        history = (each for each in self.conditions if each.feature in HISTORY)
        return next(((each.feature, frozenset(each.values)) for each in history), None)


def keys_of(finding: Finding) -> list[Key]:
    """One for each way in which it has been seen."""
    return [
        Key(op, finding.kernel if op == finding.case.op else "", finding.failure, conditions)
        for op, conditions in finding.triggers
        if not any(each.feature == "kernel" for each in conditions)
    ]


def are_one_bug(first: Finding, second: Finding, roles: RolesOf) -> bool:
    """It does not depend on their order."""
    if first.case.kind != second.case.kind or first.target.key != second.target.key:
        return False
    if not (first.explained and second.explained):
        return _could_be_one(first, second)
    if first.goes_by_message and second.goes_by_message:
        return show_alike(first.failure, second.failure) and _refuse_together(first, second)
    return any(_match(a, b, roles) for a in keys_of(first) for b in keys_of(second))


def _could_be_one(first: Finding, second: Finding) -> bool:
    """Without conditions to go by, one op and one symptom make one finding."""
    ops = [{each.case.op, *(op for op, _ in each.triggers)} for each in (first, second)]
    # But an acceptance of a flaky bug must not cover a steady one, nor the other way round.
    steady = [each.explained and not each.needs_history for each in (first, second)]
    guarded = any(steady) and any(each.acceptance for each in (first, second))
    # A race may also strike a call that is made only once.
    flaky, other = sorted((first, second), key=lambda each: each.failure.kind == "unrepeatable")
    wrong_once = flaky.flaky_rate is not None and flaky.failure.kind.startswith("wrong")
    raced = wrong_once and other.failure.kind == "unrepeatable"
    alike = raced or show_alike(first.failure, second.failure)
    return not guarded and bool(ops[0] & ops[1]) and alike


def _refuse_together(first: Finding, second: Finding) -> bool:
    """Refusals group by message across ops, but an acceptance covers only the ops that it saw."""
    any_op = first.failure.kind == "declined" and not (first.acceptance or second.acceptance)
    return any_op or not {op for op, _ in first.triggers}.isdisjoint(dict(second.triggers))


def _match(first: Key, second: Key, roles: RolesOf) -> bool:
    if first.earlier_calls or second.earlier_calls:
        alike = show_alike(first.failure, second.failure)
        return alike and first.earlier_calls == second.earlier_calls
    strided = all(any(c.feature == "layout" for c in key.conditions) for key in (first, second))
    alike = show_alike(first.failure, second.failure, or_stray=strided)
    if not (alike or _follow_one_action(first.failure, second.failure)):
        return False
    one_kernel = bool(first.kernel) and first.kernel == second.kernel
    # Any op can read what the write should have changed.
    one_kernel |= _VIEW_WRITE in first.conditions and _VIEW_WRITE in second.conditions
    one_op = first.op == second.op
    if not (one_op or one_kernel or _share_a_kernel(first.op, second.op)):
        return False
    if alike and _symptom_tells_all(first.failure):
        return True
    own, other = (
        _comparable(key, roles(beside.op), one_op=one_op, one_kernel=one_kernel)
        for key, beside in ((first, second), (second, first))
    )
    for vague, clear in ((first, second), (second, first)) if one_op else ():
        firm = [each for each in clear.conditions if each.feature not in _OF_DEGREE]
        if _is_a_matter_of_degree(vague) and are_nested(firm, vague.conditions):
            return True
    for fewer, more in ((own, other), (other, own)):
        evident = any(map(is_distinctive, fewer)) or (one_kernel and not one_op)
        if evident and are_nested(fewer, more):
            return True
    # With nothing but a dtype or a variant to go by, all must agree, and the ranks too.
    equal = are_nested(_firm(own, other), other) and are_nested(_firm(other, own), own)
    return equal and (one_op or one_kernel) and _ranks_agree(own, other)


def _is_a_matter_of_degree(key: Key) -> bool:
    """A kernel's error crosses its bound at many sizes and values, which then tell no cause."""
    particular = any(each.first == PARTICULAR for each in key.conditions)
    vague = key.failure.spot is not None and (particular or key.failure.label == "inaccurate")
    return vague and is_kernel(key.op)


def _firm(conditions: Sequence[Condition], other: Sequence[Condition]) -> Sequence[Condition]:
    """A repeated index may only make a failure show, if the other has nothing in its place."""
    if any(is_distinctive(each) or each.feature == "rank" for each in other):
        return conditions
    return [each for each in conditions if each != _REPEATED_INDEX]


def _share_a_kernel(first: str, second: str) -> bool:
    return first in SHARED_KERNEL and SHARED_KERNEL[first] == SHARED_KERNEL.get(second)


def _follow_one_action(first: Failure, second: Failure) -> bool:
    """A lost assignment shows as a wrong value, or as storage that is wrongly shared."""
    if first.observed is None or second.observed is None:
        return False
    one_action = action_group(first.observed.action) == action_group(second.observed.action)
    return one_action and all(each.kind.startswith("wrong") for each in (first, second))


def _symptom_tells_all(failure: Failure) -> bool:
    """A module's keys are asked for after every step, so the steps are seldom to blame."""
    # These seldom come twice in one kernel, and their conditions are coarse.
    if failure.kind in (*OF_MEMORY, "unrepeatable"):
        return True
    observed = failure.observed
    return observed is not None and (observed.aspect == "keys" or failure.kind == "error")


def _comparable(
    key: Key, other: Roles | None, *, one_op: bool, one_kernel: bool
) -> list[Condition]:
    """Without those that say only how the kernel was reached."""

    def is_own(condition: Condition) -> bool:
        lacking = other is not None and condition.subject not in other.schema.names
        return not one_op and condition.feature in _OPTIONS and lacking

    kept = (each for each in key.conditions if not is_own(each))
    return [each for each in kept if not (one_kernel and each == _BACKWARD)]


def _ranks_agree(first: Sequence[Condition], second: Sequence[Condition]) -> bool:
    ranks = [each for each in (*first, *second) if each.feature == "rank"]
    return len(ranks) < 2 or overlap(*ranks[:2])
