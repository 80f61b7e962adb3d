"""The JSON report of an earlier run, as `merge` and `--baseline` read it."""

from typing import Any

from pydantic import BaseModel, Field

from npufuzz.common.model.results import Outcome
from npufuzz.common.model.runtimes import key_of
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.model.waivers import Waiver
from npufuzz.common.stored.case_format import StoredCase
from npufuzz.common.stored.coverage import StoredCoverage
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.acceptances import Acceptance


class _NotCompared(BaseModel):
    op: str
    outcome: Outcome
    reason: str
    cases: int


class _Waived(BaseModel):
    cases: int
    elements: int


class _Ledger(BaseModel):
    format_version: int
    cases: int
    packed: str


class TargetReport(BaseModel):
    key: str | None = None
    device: str
    simulated: bool
    faults: tuple[str, ...]
    versions: dict[str, str]
    settings: dict[str, str]
    fallback_checked: bool
    fuzz_s: float = 0
    chains: int = 0
    signatures: int = 0
    ops: dict[str, dict[Outcome, int]]
    coverage: dict[str, StoredCoverage] = {}
    formats: dict[str, int]
    cards: dict[str, int] = {}
    set_aside: dict[str, str] = {}
    cpu_wrong: dict[str, int]
    elements: int = 0
    waivers: dict[Waiver, _Waived] = {}
    fallback_unknown: dict[str, int] = {}
    unchecked_failures: int
    not_compared: list[_NotCompared]
    tolerances: list[Tolerance] = []
    ledger: _Ledger | None = None
    baseline: dict[str, Any] | None = None


class _Finding(BaseModel):
    target: str
    case: StoredCase
    record: Record
    former_ids: tuple[str, ...] = ()
    acceptance: Acceptance | None = None
    found_at_s: float
    hits: int


class Report(BaseModel):
    seed: int | None
    shard: str | None = Field(None, pattern=r"^\d{1,5}/\d{1,5}$")
    exit_status: int
    elapsed_s: float
    by_target: dict[str, TargetReport]
    findings: list[_Finding]
    fixed: list[Acceptance]
    notes: list[str]
    problems: list[str]

    def key(self, target: str) -> str:
        return (target in self.by_target and self.by_target[target].key) or key_of(target)


def is_report(document: object) -> bool:
    return isinstance(document, dict) and "by_target" in document
