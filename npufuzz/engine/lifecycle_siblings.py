"""Whether two lifecycles that go wrong in one action and aspect have one cause."""

from npufuzz.engine.finding import Finding
from npufuzz.shrink.search import same_way
from npufuzz_strategies.lifecycles.actions import group_of

# There are many ways to get an object onto the device, or to give it a shape.
_CIRCUMSTANCES = ("place", "home", "location", "shape", "size")
_MAKERS = ("move", "parameter")


def are_lifecycle_siblings(old: Finding, new: Finding) -> bool:
    if old.needs is None or new.needs is None or not same_way(old.failure, new.failure):
        return False
    fewer, more = sorted((_essence(old), _essence(new)), key=len)
    return _last_group(old) == _last_group(new) and fewer <= more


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
