"""Every element that the oracle rejects, where a verdict names only the worst."""

from collections.abc import Sequence
from contextlib import nullcontext
from unittest.mock import patch

import torch

from npufuzz.oracle import judge
from npufuzz.oracle.floats import FloatCheck, Miss
from npufuzz.oracle.reference import Reference
from npufuzz.oracle.tolerances import Tolerance
from npufuzz.targets.profile import Profile
from npufuzz.verdict import Failure, Kind
from npufuzz.worker.runner import CaseRunner
from npufuzz_strategies.case import Case


def wrong_elements(
    case: Case, runner: CaseRunner, profile: Profile, tolerances: Sequence[Tolerance]
) -> tuple[str, torch.Tensor] | None:
    """The name of the result that is wrong, and a mask of it. None if no element is to blame."""
    reference = Reference(case)
    if (observed := runner.watch(reference, nullcontext())) is None:
        return None
    masks: list[torch.Tensor] = []
    by_detail: dict[str, tuple[str, torch.Tensor]] = {}

    # The masks are taken from the oracle itself, so that a picture never disagrees with it.
    class MarkingCheck(FloatCheck):
        def _worst(self, failing: torch.Tensor, bound: torch.Tensor) -> Miss:
            masks.append(failing)
            return super()._worst(failing, bound)

    class MarkingJudgement(judge.Judgement):
        def _compare(self, place: int, undefined: torch.Tensor | None) -> Failure | None:
            if (failure := super()._compare(place, undefined)) is not None:
                by_detail[failure.detail] = self._name(reference.outputs[place]), masks[-1]
            return failure

        def _exactly(
            self,
            want: torch.Tensor,
            have: torch.Tensor,
            differs: torch.Tensor,
            place: int,
            name: str,
            kind: Kind,
        ) -> Failure | None:
            masks.append(differs)
            if (failure := super()._exactly(want, have, differs, place, name, kind)) is not None:
                by_detail[failure.detail] = name, differs
            return failure

    with patch.object(judge, "FloatCheck", MarkingCheck):
        failure = MarkingJudgement(reference, observed, profile, tolerances).failure
    return None if failure is None else by_detail.get(failure.detail)
