"""Count what was compared and what was not."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from npufuzz.common.model.coverage import CONTIGUOUS, NOT_CAST, OpCoverage
from npufuzz.common.model.error_text import normalised
from npufuzz.common.model.op_info import CHAIN, OpInfo
from npufuzz.common.model.results import Outcome, Result
from npufuzz.common.model.signature import Signature
from npufuzz.common.model.target import Capabilities
from npufuzz.common.model.waivers import WaiverCounts
from npufuzz.common.protocol.batch import BatchReport
from npufuzz.parent.summary.distinct_counter import DistinctCounter
from npufuzz.parent.summary.hash_set import HashSet
from npufuzz_strategies.model.layouts import LAYOUTS

# How many signatures are checked for one op and one reason of declining.
_MOST_SUSPECTS = 6
# So many declined cases wait for their signature to run. An older one waits again if it recurs.
_MOST_DECLINED = 512


class Support(NamedTuple):
    """What the support matrix shows of a case."""

    dtypes: frozenset[str]
    formats: frozenset[str]
    outcome: Outcome


@cache
def _shared(key: Support) -> Support:
    """One for all the ops, since each report brings its own copy, of 600 bytes."""
    return key


class Tally:
    def __init__(self) -> None:
        self.cases = 0
        self.compared = 0
        self.chains = 0
        self.signatures = DistinctCounter()
        self.coverage: defaultdict[str, OpCoverage] = defaultdict(OpCoverage)
        self.missing_dtypes: tuple[str, ...] = ()
        """Those that the target was found to lack, which are no holes."""
        self.formats: Counter[str] = Counter()
        self.cards: Counter[str] = Counter()
        self.cpu_wrong: Counter[str] = Counter()
        self.waivers = WaiverCounts()
        self.fallback_unknown: Counter[str] = Counter()
        self.oracle_error = ""
        self.chained: set[str] = set()
        """The ops in the compared chains, which are counted under their last op alone."""
        self.ops: defaultdict[str, Counter[Outcome]] = defaultdict(Counter)
        self.reasons: defaultdict[str, Counter[tuple[Outcome, str]]] = defaultdict(Counter)
        """Reasons that differ only in their numbers are counted under the first one."""
        self._examples: dict[tuple[str, str], str] = {}
        self.support: defaultdict[str, Counter[Support]] = defaultdict(Counter)
        self._ran, self._ran_dtypes = HashSet(), HashSet()
        self._declined: dict[tuple[Signature, str], Result] = {}
        self._declined_counts: Counter[tuple[Signature, str]] = Counter()
        self._suspects: defaultdict[tuple[str, str], set[Signature]] = defaultdict(set)

    @property
    def totals(self) -> Counter[Outcome]:
        return sum(self.ops.values(), Counter[Outcome]())

    @property
    def never_compared(self) -> list[str]:
        return [op for op, n in sorted(self.ops.items()) if not (n["passed"] or n["failed"])]

    def has_run(self, op: str) -> bool:
        outcomes = +self.ops.get(op, Counter())
        return bool(outcomes.keys() - {"unsupported", "invalid"}) or op in self.chained

    def add(self, report: BatchReport) -> None:
        for (signature, outcome, reason), count in report.outcomes.items():
            self.cases += count
            self._count(signature, outcome, reason, count)
            if outcome in ("passed", "waived"):
                self.note_ran(signature)
        self.signatures.update(report.digests)
        for op, coverage in report.coverage.items():
            self.coverage[op].update(coverage)
        self.chains += report.chains
        if report.card:
            self.cards[report.card] += len(report.digests)
        self.formats += report.formats
        self.cpu_wrong += report.cpu_wrong
        self.waivers.update(report.waivers)
        self.fallback_unknown += report.fallback_unknown
        self.oracle_error = self.oracle_error or report.oracle_error
        self.chained |= report.chained
        for result in report.notable:
            if result.decline is not None:
                key = (Signature.of(result.case), normalised(result.reason))
                self._declined_counts[key] += 1
                smallest = self._declined.pop(key, result)
                self._declined[key] = min(smallest, result, key=lambda each: each.case.elements)

    def _count(self, signature: Signature, outcome: Outcome, reason: str, count: int) -> None:
        self.ops[signature.op][outcome] += count
        self.count_support(signature, outcome, count)
        if outcome in ("passed", "failed"):
            self.compared += count
        else:
            self.count_reason(signature.op, outcome, reason, count)

    def count_support(self, signature: Signature, outcome: Outcome, count: int = 1) -> None:
        # Neither says what its op supports: a chain's outcome may be any step's.
        if signature.variant not in (CHAIN, "rejected") and outcome != "invalid":
            formats = frozenset(name for _, name in signature.private)
            key = _shared(Support(signature.dtypes, formats, outcome))
            self.support[signature.op][key] += count

    def note_offered(self, ops: Mapping[str, OpInfo], capabilities: Capabilities) -> None:
        """So that what no case had shows as a hole."""
        for op in (ops[name] for name in self.ops if name in ops and not ops[name].framework):
            coverage = self.coverage[op.name]
            coverage.offer("dtypes", (d for d in op.dtypes if d not in self.missing_dtypes))
            coverage.offer("variants", (v for v in op.variants if v in capabilities.variants))
            coverage.offer("formats", (NOT_CAST, *capabilities.formats))
            coverage.offer("layouts", (CONTIGUOUS, *LAYOUTS * capabilities.views))

    def count_reason(self, op: str, outcome: Outcome, reason: str, count: int) -> None:
        example = self._examples.setdefault((op, normalised(reason)), reason)
        self.reasons[op][outcome, example] += count

    def note_ran(self, signature: Signature) -> None:
        self._ran.add(signature)
        self._ran_dtypes.add((signature.op, signature.dtypes))

    def take_doubtful_declines(self) -> list[Result]:
        """Declined cases whose signature has never run, though their op runs in those dtypes."""
        doubtful = []
        for (signature, reason), result in self._declined.items():
            suspects = self._suspects[signature.op, reason]
            is_new = signature not in suspects and len(suspects) < _MOST_SUSPECTS
            if is_new and signature not in self._ran and self.runs_dtypes(signature):
                suspects.add(signature)
                doubtful.append(result)
        for key in list(self._declined)[:-_MOST_DECLINED]:
            if key[0] not in self._suspects[key[0].op, key[1]]:
                del self._declined[key], self._declined_counts[key]
        return doubtful

    def runs_dtypes(self, signature: Signature) -> bool:
        return (signature.op, signature.dtypes) in self._ran_dtypes

    def take_failed_declines(self) -> list[Result]:
        """The declined cases whose op, dtypes and formats have run since: they count as failed."""
        failures = []
        for key in [key for key in self._declined if key[0] in self._ran]:
            signature, count = key[0], self._declined_counts.pop(key)
            self._count(signature, "unsupported", self._declined[key].reason, -count)
            self._count(signature, "failed", "", count)
            failures.append(as_failure(self._declined.pop(key)))
        return failures


def as_failure(declined: Result) -> Result:
    return replace(declined, outcome="failed", failure=declined.decline, decline=None, reason="")
