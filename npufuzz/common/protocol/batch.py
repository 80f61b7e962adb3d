"""A batch of cases as the parent asks for it, and the worker's report on it."""

import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

from npufuzz.common.edits.triggers import Trigger
from npufuzz.common.model.coverage import OpCoverage
from npufuzz.common.model.results import Failure, Outcome, Result
from npufuzz.common.model.signature import Signature
from npufuzz.common.model.waivers import WaiverCounts
from npufuzz.common.text.wording import call_text
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.huge import HugeRequest
from npufuzz_strategies.spec.search_space import SearchSpace


class SuspectCase(NamedTuple):
    """What ended a batch, and the likeliest case. It stands if no case does the same alone."""

    position: int
    failure: Failure


@dataclass(frozen=True)
class Batch:
    """Draw and run the first `count` cases of (seed, op, index)."""

    seed: int
    op: str
    index: int
    count: int
    space: SearchSpace
    unsupported: frozenset[str] = frozenset()
    """The variants, dtypes and so on in which the target has only declined the op."""
    avoid: tuple[Trigger, ...] = ()
    """Known failures that are expensive, whose triggers the cases just avoid."""
    links: tuple[str, ...] = ()
    """For a batch of chains, the ops that they are made of."""
    batched: bool = True
    suspect: SuspectCase | None = None
    given: tuple[Case, ...] = field(default=(), repr=False, compare=False)
    """The cases to run, if they are not to be drawn."""
    logged: bool = False
    """The report is to have an entry for each case."""
    huge: HugeRequest | None = None
    resolved: frozenset[tuple[str, bool]] = frozenset()
    """`OpCoverage.resolved` so far, which a new worker need not measure again."""

    def random(self) -> Random:
        return Random(f"{self.seed}/{self.op}/{self.index}")

    def up_to(self, position: int) -> "Batch":
        return replace(self, count=position, suspect=None)

    def singly(self, suspect: SuspectCase | None) -> "Batch":
        return replace(self, batched=False, suspect=suspect)


def _digest(case: Case) -> int:
    """A hash of everything but the values."""
    tensors = [
        (
            t.shape,
            t.dtype,
            t.view and (t.view.strides, t.view.offset, t.view.tail),
            t.format,
            t.device_dtype,
            t.host,
            t.requires_grad,
            t.constant,
            t.dynamic,
            t.huge,
        )
        for t in case.tensors.values()
    ]
    steps = [(s.action or s.op, s.mode or s.variant, s.args, s.kwargs) for s in case.steps]
    return zlib.crc32(repr((steps, tensors)).encode())


@dataclass
class BatchReport:
    outcomes: Counter[tuple[Signature, Outcome, str]] = field(default_factory=Counter)
    """Counts by signature, outcome and the reason for it."""
    formats: Counter[str] = field(default_factory=Counter)
    """Compared cases, by the formats that were read back."""
    coverage: defaultdict[str, OpCoverage] = field(default_factory=lambda: defaultdict(OpCoverage))
    notable: list[Result] = field(default_factory=list)
    """The cases that failed or were declined."""
    cpu_wrong: Counter[str] = field(default_factory=Counter)
    digests: list[int] = field(default_factory=list)
    """One for each compared case. Cases that differ only in their values have the same."""
    requirements: Counter[tuple[tuple[str, ...], bool]] = field(default_factory=Counter)
    """Counts by what a case required, and by whether the target took it."""
    waivers: WaiverCounts = field(default_factory=WaiverCounts)
    fallback_unknown: Counter[str] = field(default_factory=Counter)
    fell_back: int = 0
    oracle_error: str = ""
    """The traceback, if the oracle raised on a drawn case."""
    chained: set[str] = field(default_factory=set)
    """The ops in the compared chains."""
    chains: int = 0
    """How many of the compared cases were chains."""
    lost_worker: bool = False
    again: Batch | None = None
    """What is to run again: all of a batch that was given up, or the cases before a crash."""
    card: str = ""
    past: tuple[Batch, ...] = ()
    """If a case failed: recent batches of its worker, and last of all this one."""
    entries: dict[int, str] = field(default_factory=dict)
    """For a ledger, by position."""
    compiling_s: float = 0.0
    elapsed_s: float = 0.0
    """With the restart, if it cost a worker."""

    def add(self, result: Result) -> None:
        # Rejecting a case does not show that the target runs its like.
        case, signature = result.case, Signature.of(result.case)
        signature = signature._replace(variant="rejected") if result.rejected else signature
        self.outcomes[signature, result.outcome, result.reason] += 1
        self.fell_back += result.outcome == "fallback"
        if result.cpu_wrong:
            self.cpu_wrong[case.op] += 1
        if result.fallback_unknown:
            self.fallback_unknown[case.op] += 1
        self.waivers.add(result.elements, result.waived)
        if case.kind == "calls":
            self.coverage[case.op].add(result, call_text)
        if result.compared:
            self.digests.append(_digest(case))
            if case.is_chain:
                self.chains += 1
                self.chained.update(step.op for step in case.steps)
            for name in case.formats:
                self.formats[name] += 1
        if result.failure or result.decline:
            self.notable.append(result)

    def recount(self, failed: Result, blamed: Result) -> None:
        """Count a failure under the op that turned out to cause it."""
        self.outcomes -= Counter([(Signature.of(failed.case), failed.outcome, "")])
        self.outcomes[Signature.of(blamed.case), "failed", ""] += 1
