"""Whether two findings in different kernels look like one bug in a path that they share."""

import re
from collections.abc import Iterable, Mapping, Sequence

from npufuzz.engine.finding import Finding
from npufuzz.op_info import OpInfo
from npufuzz.shrink.needs import HISTORY, Need
from npufuzz.shrink.search import same_way
from npufuzz_strategies.dtype_table import DTYPES

# Two kernels can each drop a NaN on their own, but these are handled before any arithmetic.
_PLUMBING = ("format", "layout", "host", "mixed_dtypes", "device_dtype")
_SIZES = ("size", "tile", "elements")
_OPTIONS = ("mode", "argument")
_NUMERIC = ("wrong_value", "wrong_gradient")
_TELLING_SIZE = 16
# A shorter one, such as that an index is out of range, may come from anywhere.
_TELLING_MESSAGE = 60
_FEW_ROUNDINGS = 2.0**-22
# Which of these a failure needs differs from op to op, with what each op takes.
_INCIDENTAL = ("dtype", "unit", "rank", "values", "between")


def are_siblings(old: Finding, new: Finding, ops: Mapping[str, OpInfo]) -> bool:
    if new.needs is None or not same_way(old.failure, new.failure):
        return False
    if new.target.stack is not None:
        return old.needs is not None and _siblings_in_a_stack(old, new, ops)
    essence = _essence(new.needs)
    if history := {need for need in new.needs if need.feature in HISTORY}:
        return history <= set(old.needs or ())
    others = [each for each in old.sightings if each.op != new.case.op and each.op in ops]
    kin = [each for each in others if ops[each.op].family == ops[new.case.op].family]
    if any(map(_is_plumbing, new.needs)) or (essence and new.failure.kind == "error"):
        any_family = len(essence) > 1 or new.failure.kind == "error"
        return any(_essence(each.needs) == essence for each in (others if any_family else kin))
    # That two of a family mishandle the same option in the same way is no chance either.
    telling = [need.feature for need in new.needs if need.feature not in ("dtype", "rank", "unit")]
    by_option = len(telling) > 1 and any(feature in _OPTIONS for feature in telling)
    return by_option and any(set(each.needs) == set(new.needs) for each in kin)


def _siblings_in_a_stack(old: Finding, new: Finding, ops: Mapping[str, OpInfo]) -> bool:
    """A stack lowers many ops with one helper, or to one node."""
    kind, needs = new.failure.kind, set(new.needs or ())
    if old.case.is_chain or new.case.is_chain:
        ends = [(f.case.steps[0].op, f.case.op) for f in (old, new) if f.case.is_chain]
        return len(ends) == 2 and any(first == second for first, second in zip(*ends, strict=True))
    seen = [each for each in old.sightings if each.op in ops]
    kin = [each for each in seen if ops[each.op].family == ops[new.case.op].family]
    if kind == "error":
        return bool(kin) or len(new.failure.detail) > _TELLING_MESSAGE
    if old.failure.label != new.failure.label:
        return False
    if _loses_integer_digits(new) and _loses_integer_digits(old):
        return True
    # A runtime that skips every kernel with an empty input leaves all their results unwritten.
    if kind in _NUMERIC and all("empty" in _features(f) for f in (old, new)):
        return True
    gist = _gist(needs)
    for each in kin:
        other = _gist(each.needs)
        nested = (
            each.op == new.case.op and kind != "wrong_value" and (gist <= other or other <= gist)
        )
        if nested or (gist == other and (gist or each.op == new.case.op)):
            return True
    return False


def _features(finding: Finding) -> set[str]:
    return {need.feature for need in finding.needs or ()}


def _gist(needs: Iterable[Need]) -> set[tuple[object, ...]]:
    """The needs, without those that only give a failure room to show."""
    gist: set[tuple[object, ...]] = set()
    for need in needs:
        if need.feature == "dtype":
            gist.add(("dtype", DTYPES[str(need.first)].kind, DTYPES[str(need.first)].half))
        elif need.feature in _OPTIONS:
            gist.add((need.subject, need.values))
        elif _is_plumbing(need) or (need.telling and need.feature not in (*_SIZES, "unit", "rank")):
            gist.add((need.feature, need.values if need.feature != "between" else ()))
    return gist - {("dtype", "float", False)}


def _loses_integer_digits(finding: Finding) -> bool:
    """Whether an integer result is what float32 would make of it."""
    numbers = re.search(r"expected (-?\d+), got (-?\d+)$", finding.failure.detail)
    if numbers is None:
        return False
    expected, got = map(int, numbers.groups())
    return abs(expected - got) <= abs(expected) * _FEW_ROUNDINGS


def needs_no_more(new: Sequence[Need], old: Sequence[Need]) -> bool:
    """Apart from what two ops that wrap one kernel call by other names."""
    known = {(need.feature, need.values) for need in old}
    return all((n.feature, n.values) in known or n.feature in ("variant", *_OPTIONS) for n in new)


def _is_plumbing(need: Need) -> bool:
    return need.feature in _PLUMBING or (
        need.feature in _SIZES and int(need.first or 0) >= _TELLING_SIZE
    )


def _essence(needs: Sequence[Need]) -> set[tuple[object, ...]]:
    if sum(map(_is_plumbing, needs)) > 1:
        # That is evidence enough, and one op's own modes say nothing of another's.
        needs = [need for need in needs if need.feature not in _OPTIONS]
    return {(need.feature, need.values) for need in needs if need.feature not in _INCIDENTAL}
