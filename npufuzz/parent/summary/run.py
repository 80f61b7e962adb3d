"""The summary of a run, and of each of its targets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npufuzz.common.model.results import Outcome, Result
from npufuzz.common.model.rows import Entry
from npufuzz.common.model.target import TargetInfo, TargetRequest
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.stored.ledger import Ledger
from npufuzz.parent.corpus.acceptances import Acceptance
from npufuzz.parent.summary.audit import Audit
from npufuzz.parent.summary.changes import Changes
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.tally import Tally
from npufuzz_strategies.model.case import Case

SCHEMA_VERSION = 1
"""Of the JSON report."""


@dataclass
class TargetSummary:
    request: TargetRequest
    info: TargetInfo
    tally: Tally = field(default_factory=Tally)
    findings: Collection[Finding] = ()
    fixed: list[Acceptance] = field(default_factory=list)
    unchecked: int = 0
    """Suspected duplicates of known findings, which there was no time to check."""
    fuzz_s: float = 0.0
    verdicts: dict[str, Result] = field(default_factory=dict)
    """By ID, for stored cases and for other targets' findings."""
    replayed: dict[str, tuple[TargetInfo, bool]] = field(default_factory=dict)
    """By ID, where a replay showed something: the target as it ran, and whether the case failed."""
    lost: bool = False
    """Its card stopped working."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Cards that were not used to the end, and why."""
    elsewhere: bool = False
    """It ran on other machines, and this one may not have it."""
    ready_at_s: float = 0.0
    ledger: Ledger | None = None
    changes: Changes | None = None
    """Since the baseline, if there is one."""
    tolerances: Sequence[Tolerance] = ()

    @property
    def worst_first(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: finding.rank)


@dataclass
class Summary:
    seed: int | None
    targets: list[TargetSummary] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Such as bad input. With any of them, the run does not pass."""
    internal_error: str | None = None
    interrupted: bool = False
    elapsed_s: float = 0.0
    shard: str | None = None
    limits: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """Of a kernel, by its op."""
    audit: Audit | None = None

    @property
    def findings(self) -> list[Finding]:
        found = (finding for target in self.targets for finding in target.findings)
        return sorted(found, key=lambda finding: finding.rank)

    def exit_status(self, fail_on: Sequence[str] = ()) -> int:
        if self.interrupted:
            return 130
        if self.internal_error is not None:
            return 3
        if any(finding.fails_a_run(fail_on) for finding in self.findings):
            return 1
        return 2 if self.problems else 0


@dataclass
class Checked:
    """The result of one row of `npufuzz check`."""

    target: str
    entry: Entry
    case: Case | None
    """None if the row makes no case."""
    outcome: Outcome
    detail: str = ""
    findings: list[Finding] = field(default_factory=list)
    before: Outcome | None = None
    """In the baseline."""
