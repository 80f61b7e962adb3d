"""Findings that look alike, whatever their ops. A group shortens a report, and proves nothing."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from npufuzz.common.model.condition_overlap import is_telling
from npufuzz.common.model.conditions import SIZES, Condition
from npufuzz.common.model.error_text import normalised
from npufuzz.common.text.wording import counted, listed
from npufuzz.parent.summary.finding import UNSTEADY, Finding

_WORDS_OF_A_MESSAGE, _OPS_SHOWN = 4, 6
# The most telling first.
_TRIGGERS = {
    "repeat": "an earlier call",
    "after": "an earlier call",
    "huge": "a huge tensor",
    "call_mode": "autocast, a second derivative or an unusual out=",
    "view_write": "a write through a view",
    "fed": "the result of another op",
    "format": "a storage format",
    "layout": "a view",
    "host": "an operand on the host",
    "empty": "an empty input",
    "not finite": "a NaN or an infinity",
    "mixed_dtypes": "operands of different dtypes",
    "dynamic": "a dynamic size",
    "constant": "a constant input",
    **dict.fromkeys(("among", "index"), "certain indices"),
    **dict.fromkeys(("magnitude", "between", "values"), "certain values"),
    **dict.fromkeys(SIZES, "certain sizes"),
    **dict.fromkeys(("argument", "mode", "scalar"), "an option"),
    "dtype": "certain dtypes",
}


class Group(NamedTuple):
    target: str
    cause: str
    findings: Sequence[Finding]

    @property
    def ops(self) -> list[str]:
        return sorted({each.case.op for each in self.findings})

    @property
    def summary(self) -> str:
        return f"{counted(len(self.findings), 'finding')} in {listed(self.ops, _OPS_SHOWN)}"


def groups_of(findings: Iterable[Finding]) -> list[Group]:
    """Those of major findings first, and then the largest."""
    members: dict[tuple[str, str, str], list[Finding]] = {}
    for each in sorted(findings, key=lambda finding: finding.rank):
        members.setdefault((each.failure.severity, each.target.name, cause_of(each)), []).append(
            each
        )
    ranked = sorted(members, key=lambda key: (key[0], -len(members[key])))
    return [Group(*key[1:], members[key]) for key in ranked]


def cause_of(finding: Finding) -> str:
    failure = finding.failure
    kind = failure.kind.replace("_", " ") + " (minor)" * (failure.severity == "minor")
    if failure.kind in ("error", "declined", "crash"):
        return f"{kind}: {_opening(failure.detail)}"
    if finding.state in UNSTEADY:
        return f"{kind} that comes and goes"
    if failure.label == "inaccurate":
        return f"{kind}: a small inaccuracy"
    if failure.kind not in ("wrong_value", "wrong_gradient"):
        return kind
    features = {_feature(each) for each in finding.conditions if is_telling(each)}
    trigger = next((words for feature, words in _TRIGGERS.items() if feature in features), None)
    return f"{kind} with {trigger}" if trigger else kind


def _feature(condition: Condition) -> str:
    not_finite = condition.feature == "values" and condition.first in ("nan", "inf")
    return "not finite" if not_finite else condition.feature


def _opening(message: str) -> str:
    """Its first words, without the names of ops and nodes."""
    first, *rest = re.sub(r"\([^)]*\)", "", normalised(message)).split() or [""]
    plain = (word for word in rest if not re.match(r"[A-Z][a-z]|\w+::|:$", word))
    return " ".join([first, *plain][: _WORDS_OF_A_MESSAGE - first.endswith(":")]) + " ..."
