"""Make one finding of those that are one bug. `fuzz` and `merge` both do it here."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from npufuzz.common.model.condition_overlap import is_no_narrower, is_within
from npufuzz.common.model.results import KINDS
from npufuzz.common.stored.case_format import stored
from npufuzz.common.stored.records import Occurrence
from npufuzz.parent.engine.dedup.key import RolesOf, are_one_bug
from npufuzz.parent.summary.finding import Finding


def preference(finding: Finding) -> tuple[object, ...]:
    """Sorts first the finding whose case is to show the bug."""
    case, failure = finding.case, finding.failure
    return (
        not (finding.explained and finding.shrunk),
        not finding.explained,
        not finding.stored,
        finding.acceptance is None,
        failure.severity,
        KINDS.index(failure.kind),
        (len(case.steps), case.elements, len(finding.conditions)),
        finding.id,
    )


def duplicates_of(
    new: Finding,
    others: Iterable[Finding],
    roles: RolesOf,
    is_unchanged: Callable[[Finding], bool] = lambda _: False,
) -> list[Finding]:
    """The findings that are one bug with it: one stored finding, or else all that are not stored.

    A new finding that needs less than a stored one may be a broader bug that came later. It joins
    only if `is_unchanged` says that the stored one still needs all that it needed. That shows
    nothing if the new one needs more of anything, since it would not reach the stored case.
    """
    alike = sorted((old for old in others if are_one_bug(old, new, roles)), key=preference)
    for old in (each for each in alike if each.stored and not each.is_milder_than(new.failure)):
        triggers = [conditions for _, conditions in old.triggers]
        comparable = old.explained and new.explained and not old.goes_by_message
        if (
            not comparable
            or any(is_within(new.conditions, t) for t in triggers)
            or (any(is_no_narrower(new.conditions, t) for t in triggers) and is_unchanged(old))
        ):
            return [old]
    return [e for e in alike if not (e.stored or (new.stored and new.is_milder_than(e.failure)))]


def joined(findings: Sequence[Finding]) -> Finding:
    """The first of them, with the IDs, counts and other ways of showing of all."""
    kept, *others = findings
    occurrences = {(each.op, each.conditions): each for each in kept.occurrences}
    for other in others:
        for each in (*_own_occurrence(other, kept), *other.also):
            occurrences.setdefault((each.op, each.conditions), each)
    whole = replace(
        kept,
        also=tuple(occurrences.values())[kept.explained :],
        former_ids=(*kept.former_ids, *(each for other in others for each in other.ids)),
        hits=sum(each.hits for each in findings),
        seen_with=frozenset().union(*(each.seen_with for each in findings)),
        found_at_s=min(each.found_at_s for each in findings if each.hits or each is kept),
        only_on=kept.only_on if all(each.only_on == kept.only_on for each in others) else "",
        user_values=max(each.user_values for each in findings),
    )
    return functools.reduce(still_accepted, others, whole)


def still_accepted(new: Finding, old: Finding) -> Finding:
    """An acceptance is of a bug, so it holds when another case comes to stand for the bug."""
    if old.acceptance is None or old.acceptance.covers(new.failure, new.accepted_as):
        return new
    return replace(new, accepted_as=old.accepted_as or (old.failure.kind, old.failure.severity))


def _own_occurrence(finding: Finding, kept: Finding) -> list[Occurrence]:
    """With its case: one cause is likely but not proven, so both cases must pass to fix it."""
    if not (finding.explained and kept.explained):
        return []
    if finding.failure.kind == "declined":
        return [Occurrence(op=finding.case.op)] * (finding.case.op != kept.case.op)
    case = stored(finding.case)
    return [Occurrence(op=finding.case.op, conditions=finding.conditions, case=case)]
