"""Judge the values of a large call piece by piece. Whole, it would take gigabytes in float64."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch

from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import LABELS, Failure, Result
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.model.waivers import Waiver
from npufuzz.worker.execution.steps import same
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.floats import worst_place
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.pieces import Piece, Splitter
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case

_SIZES = (1 << 19, 1 << 20, 1 << 21, 1 << 22)
_MOST_REPEATED = 4
# Without float64 and reruns, a piece may be larger.
_ON_THE_CPU_ALONE, _MOST_SUSPECTS = 1 << 24, 24


def _errors(got: torch.Tensor, cpu: torch.Tensor) -> torch.Tensor:
    """Relative to each element, but one that cancels is not made to stand out."""
    if not (got.is_floating_point() or got.is_complex()):
        return (got != cpu).float()
    sizes = cpu.abs().float().nan_to_num_(0, 0)
    errors = (got - cpu).abs().float().div_(sizes.add_(sizes.mean()))
    return errors.nan_to_num_(math.inf, math.inf).masked_fill_(same(got, cpu), 0)


class Piecewise:
    """`got` are the target's results, judged from `first` on. `after_each` follows each piece."""

    def __init__(
        self,
        case: Case,
        tensors: Mapping[str, torch.Tensor],
        got: Sequence[torch.Tensor],
        profile: Profile,
        tolerances: Sequence[Tolerance],
        after_each: Callable[[], None],
        first: int = 0,
    ) -> None:
        self._case, self._tensors, self._got = case, tensors, got
        self._profile, self._tolerances, self._after_each = profile, tolerances, after_each
        self.splitter = splitter = Splitter(case, tensors, [tuple(t.shape) for t in got], first)
        # A long sum is in every piece, so with small ones the same work is done too often.
        whole = splitter.elements(Piece(()))
        cheap = (most for most in _SIZES if splitter.work(most) <= _MOST_REPEATED * whole)
        self._most = next(cheap, _SIZES[-1])
        self.largest = splitter.largest(self._most)
        self._failed: Piece | None = None

    def result(self, *, fast: bool = False, most_work: float = math.inf) -> Result:
        """Past `most_work` elements, only the pieces that differ most from the CPU's are judged."""
        is_too_much = self.splitter.work(self._most) > most_work
        pieces = self._suspects() if is_too_much else self.splitter.pieces(self._most)
        waived: Counter[Waiver] = Counter()
        results, worst = [], None
        for piece in pieces:
            results.append(result := self._judged(piece, self._got, fast))
            waived.update(dict(result.waived))
            if (failure := result.failure) is not None:
                if worst is None or LABELS.index(failure.label) > LABELS.index(worst.label):
                    worst, self._failed = self._in_the_whole(failure, piece), piece
                if failure.label == "wrong":
                    break
        if worst is not None:
            return Result(self._case, "failed", worst)
        return replace(
            next((each for each in results if each.outcome == "passed"), results[0]),
            case=self._case,
            cpu_wrong=any(each.cpu_wrong for each in results),
            elements=sum(each.numel() for each in self._got),
            waived=tuple(waived.most_common()),
        )

    def _suspects(self) -> list[Piece]:
        spots = []
        for piece in self.splitter.pieces(_ON_THE_CPU_ALONE):
            outputs = Reference(*piece.call(self._case, self._tensors), wide_products=True).outputs
            for place in (place for place in piece.outputs if self._got[place].numel()):
                errors = _errors(piece.of_output(place, self._got[place]), outputs[place].tensor)
                index = worst_place(errors)
                spots.append((float(errors[index]), place, piece.in_the_whole(place, index)))
            self._after_each()
        worst = sorted(spots, reverse=True)[:_MOST_SUSPECTS]
        around = (self.splitter.piece_around(n, index, self._most) for _, n, index in worst)
        return list(dict.fromkeys(around))

    def also_rejects(self, others: Sequence[torch.Tensor]) -> bool:
        """Whether the piece that failed does so on the CPU's results too, and so shows nothing."""
        assert self._failed is not None
        return self._judged(self._failed, others, fast=True).failure is not None

    def _judged(self, piece: Piece, got: Sequence[torch.Tensor], fast: bool) -> Result:
        case, buffers = piece.call(self._case, self._tensors)
        reference = Reference(case, buffers, fast=fast, wide_products=True)
        outputs = [
            own.holding(piece.of_output(place, got[place]).contiguous())
            if place in piece.outputs
            else own
            for place, own in enumerate(reference.outputs[: len(got)])
        ]
        observed = Observation(outputs, {}, {})
        result = Judgement(reference, observed, self._profile, self._tolerances).result(case)
        self._after_each()
        return result

    def _in_the_whole(self, failure: Failure, piece: Piece) -> Failure:
        if (spot := failure.spot) is None or failure.result is None or not piece.spans:
            return failure
        # A property has a shape of its own.
        if spot.output not in piece.outputs or len(spot.index) != self._got[spot.output].dim():
            return replace(failure, spot=None)
        index = piece.in_the_whole(spot.output, spot.index)
        return replace(
            failure,
            detail=failure.detail.replace(f"{list(spot.index)}:", f"{list(index)}:", 1),
            spot=replace(spot, index=index),
            result=(tuple(self._got[spot.output].shape), failure.result[1]),
        )
