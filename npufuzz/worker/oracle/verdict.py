"""Judge a case whole, or in pieces if it is too large for that."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import Result
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.floats import identical
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.piecewise import Piecewise
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.torch_tensors import views_of

# In float64, a larger tensor and its reruns take gigabytes.
_MOST_WHOLE = 1 << 23


def verdict(
    case: Case,
    reference: Reference,
    observed: Observation,
    profile: Profile,
    tolerances: Sequence[Tolerance],
    alive: Callable[[], None],
) -> Result:
    if _needs_pieces(case, reference, observed):
        own, got = ([each.tensor for each in side.outputs] for side in (reference, observed))
        tensors = {n: t.detach() for n, t in views_of(reference.case, reference.buffers).items()}
        pieces = Piecewise(reference.case, tensors, got, profile, tolerances, alive)
        result = replace(pieces.result(fast=reference.fast), case=case)
        if result.failure is None or not pieces.also_rejects(own):
            # With the CPU's values in their place, only storages and aliases are left to judge.
            rest = Judgement(reference, replace(observed, outputs=reference.outputs), profile)
            harm = rest.failure and rest.failure.kind not in ("wrong_value", "wrong_gradient")
            return rest.result(case) if harm else result
    return Judgement(reference, observed, profile, tolerances).result(case)


def _needs_pieces(case: Case, reference: Reference, observed: Observation) -> bool:
    own, got = ([each.tensor for each in side.outputs] for side in (reference, observed))
    if (
        len(case.steps) > 1
        or case.step.mode
        or max([case.elements, *(t.numel() for t in own)]) <= _MOST_WHOLE
    ):
        return False
    alike = [(t.shape, t.dtype) for t in own] == [(t.shape, t.dtype) for t in got]
    return alike and not all(map(identical, own, got))
