"""Judge the values of a large call piece by piece. Whole, it would take gigabytes in float64."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch

from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import LABELS, Failure, Result
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.common.model.waivers import Waiver
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.pieces import Piece, Splitter
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case

_PIECE = 1 << 19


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
        splitter = Splitter(case, tensors, [tuple(each.shape) for each in got])
        self.pieces = splitter.pieces(_PIECE, first)
        self.largest = max(map(splitter.elements, self.pieces))
        self._failed: Piece | None = None

    def result(self, *, fast: bool = False) -> Result:
        waived: Counter[Waiver] = Counter()
        results, worst = [], None
        for piece in self.pieces:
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
