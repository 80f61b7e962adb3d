"""Keep what a script says of itself, and the verdicts on its calls."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from npufuzz.common.model.audit import Sample, Site, Verdict
from npufuzz.common.model.captured_calls import Call
from npufuzz.common.model.results import Failure
from npufuzz.common.protocol.audit_stream import LastOp
from npufuzz.parent.summary.audit import Audit, Layer, Mark, Place

# Of one op that fails in one way, so many signatures are made into cases.
_MOST_SIGNATURES = 6


@dataclass(eq=False)
class WrongCall:
    """The first failure of a signature, or the op in which the script died."""

    order: int
    place: Place
    signature: int
    failure: Failure
    verdict: Verdict
    sample: Sample | None
    count: int = 0
    modules: dict[str, None] = field(default_factory=dict)


def place_of(sample: Sample) -> Place:
    return Place(sample.call.name, sample.site, sample.step)


class Records:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.sites: dict[int, Site] = {}
        self.calls: dict[int, Call] = {}
        """By signature, as are the next two."""
        self.counts: Counter[int] = Counter()
        self.reasons: dict[int, str] = {}
        self.wrong: list[WrongCall] = []
        self._compared: set[int] = set()
        self._begun: Counter[int] = Counter()

    def place_of(self, op: LastOp) -> Place:
        return Place(self.calls[op.signature].name, self.sites[op.site], op.step)

    def note_begun(self, sample: Sample) -> None:
        """A script that dies or is stopped never sends its last counts."""
        self._begun[sample.signature] += 1
        if sample.site.is_part_of(sample.step):
            self.audit.steps = max(self.audit.steps, sample.step + 1)

    def add(self, sample: Sample, verdict: Verdict) -> WrongCall | None:
        """Gives a failure that is the first of its kind. Only the files of such ones are kept."""
        result, new = verdict.result, None
        self._note_distance(sample, verdict)
        if result is not None and result.compared and verdict.certain:
            self.audit.checks += 1
            self._compared.add(sample.signature)
        elif reason := verdict.reason or (result and result.reason):
            self.reasons[sample.signature] = reason
        if result is not None and result.failure is not None:
            new = self._add_failure(sample, verdict, result.failure)
        if new is None:
            Path(sample.path).unlink(missing_ok=True)
        return new

    def _add_failure(self, sample: Sample, verdict: Verdict, failure: Failure) -> WrongCall | None:
        def way(name: str, failure: Failure, verdict: Verdict) -> object:
            return name, failure.kind, failure.severity, verdict.certain

        own = way(sample.call.name, failure, verdict)
        alike = [w for w in self.wrong if way(w.place.kernel, w.failure, w.verdict) == own]
        wrong = next((each for each in alike if each.signature == sample.signature), None)
        if wrong is None and len(alike) < _MOST_SIGNATURES:
            place = place_of(sample)
            wrong = WrongCall(len(self.wrong), place, sample.signature, failure, verdict, sample)
            self.wrong.append(wrong)
        wrong = wrong or alike[-1]
        wrong.count += 1
        wrong.modules |= dict.fromkeys(filter(None, [sample.site.module]))
        return wrong if wrong.count == 1 else None

    def _note_distance(self, sample: Sample, verdict: Verdict) -> None:
        layers, marks, place = self.audit.layers, self.audit.marks, place_of(sample)
        if (distance := verdict.distance) is not None:
            marked = any(each.layer == len(layers) - 1 for each in marks)
            if layers and layers[-1].place.site.module == place.site.module and not marked:
                restarted = layers.pop().distance.restarted or distance.restarted
                distance = distance._replace(restarted=restarted)
            layers.append(Layer(place, distance))
        if (kind := verdict.non_finite) and all(each.kind != kind for each in marks):
            marks.append(Mark(kind, place, len(layers) - 1 if sample.plotted and layers else None))

    def count_calls(self) -> None:
        audit = self.audit
        self.counts |= self._begun
        audit.calls = self.counts.total()
        for signature in self.counts.keys() - self._compared:
            if reason := self.reasons.get(signature):
                audit.unchecked[self.calls[signature].name, reason] += self.counts[signature]
            elif all(each.signature != signature for each in self.wrong):
                audit.never_sampled += self.counts[signature]
