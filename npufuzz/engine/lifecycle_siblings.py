"""Whether two lifecycles that go wrong in one aspect have one cause."""

from npufuzz.engine.finding import Finding
from npufuzz.error_text import gist
from npufuzz.shrink.search import same_way
from npufuzz.verdict import Failure
from npufuzz_strategies.lifecycles.actions import group_of

# There are many ways to get an object onto the device, or to give it a shape.
_CIRCUMSTANCES = ("place", "home", "location", "shape", "size")
_MAKERS = ("move", "parameter")


def are_lifecycle_twins(old: Finding, new: Finding) -> bool:
    if old.needs is None or new.needs is None or not same_way(old.failure, new.failure):
        return False
    fewer, more = _essence(old), _essence(new)
    # One that needs less than a stored one may be a broader bug, which came later.
    if not old.stored:
        fewer, more = sorted((fewer, more), key=len)
    return _last_group(old) == _last_group(new) and fewer <= more


def are_lifecycle_siblings(old: Finding, new: Finding) -> bool:
    """One cause is likely, but not proven."""
    if old.needs is None or new.needs is None or not show_alike(old.failure, new.failure):
        return are_lifecycle_twins(old, new)
    assert new.failure.observed is not None
    aspect = new.failure.observed.aspect
    # Keys are asked of the module after every step, so the step is seldom to blame.
    if new.failure.kind == "error" or aspect == "keys":
        return True
    # Values go wrong for too many reasons.
    one_action = aspect != "values" and same_way(old.failure, new.failure)
    return one_action or are_lifecycle_twins(old, new)


def show_alike(first: Failure, second: Failure) -> bool:
    """Whatever their actions."""
    if first.observed is None or second.observed is None or first.kind == "missing_error":
        return False
    worded_alike = first.kind != "error" or gist(first.detail) == gist(second.detail)
    aspects = first.observed.aspect == second.observed.aspect
    return first.kind == second.kind and aspects and worded_alike


def _last_group(finding: Finding) -> str:
    return group_of(finding.case.step.action)


def _essence(finding: Finding) -> set[object]:
    essence: set[object] = set()
    # Of a cast's two dtypes, it matters only that they differ.
    incidental = (*_CIRCUMSTANCES, *["dtype"] * (_last_group(finding) in ("cast", "move")))
    for need in finding.needs or ():
        if need.feature == "action":
            essence |= {group_of(str(need.first))} - set(_MAKERS)
        elif need.subject.partition(".")[2] not in incidental:
            essence.add((need.feature, need.subject, need.values))
    return essence
