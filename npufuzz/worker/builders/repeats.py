"""Choose the drawn cases whose call is repeated, and how often. Only counts decide."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.edits.roles import as_functional
from npufuzz.common.edits.tensors import plain
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.batch import Batch
from npufuzz_strategies.generate.streams import Drawn
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.draw import LARGE

# Enough calls of every op to tell whether memory grows.
_SHARE, _FEW = 1 / 32, 2
# The elements that all the repeats of a large call may read. A call costs as much as `_CALL` do.
_WORK, _MOST_WORK, _CALL = 1 << 20, 1 << 25, 1 << 15
_LARGE_SHARE, _LEAST_TUNED_WIDTH = 1 / 6, 1024
_SEVERAL_KERNELS_COST = 4


def with_repeats(stream: Iterator[Drawn], batch: Batch, target: TargetInfo) -> Iterator[Drawn]:
    eager = target.capabilities.torch_kernels and not target.capabilities.graphs
    # A worker's CPU has one thread, and no statistics of its memory.
    if not eager or target.device_type == "cpu" or batch.given or batch.links or batch.huge:
        return stream
    return _repeating(stream, batch)


def _repeating(stream: Iterator[Drawn], batch: Batch) -> Iterator[Drawn]:
    random = Random(f"{batch.seed}/{batch.op}/{batch.index}/repeats")
    for drawn in stream:
        case = drawn.case
        if case.kind != "calls" or len(case.steps) > 1:
            yield drawn
            continue
        matters = case.elements > LARGE and catalogue()[case.op].common
        if matters and _may_be_tuned(case):
            if (usual := _as_in_a_model(case, batch)) != case:
                yield drawn
            yield Drawn(repeated(usual, _repeats(usual, _MOST_WORK)))
        elif random.random() < (_LARGE_SHARE if matters else _SHARE):
            repeats = max(_repeats(case, _WORK) * matters, _FEW)
            yield drawn._replace(case=repeated(case, repeats))
        else:
            yield drawn


def _may_be_tuned(case: Case) -> bool:
    """Threads race where they share a row's total, and most in kernels written for one width."""
    policy = catalogue()[case.op].policy
    width = max(case.inputs.values(), key=lambda tensor: tensor.elements).shape[-1]
    shares_totals = policy.length is not None and not (policy.exact or policy.unit)
    return shares_totals and width >= _LEAST_TUNED_WIDTH and width.bit_count() == 1


def _as_in_a_model(case: Case, batch: Batch) -> Case:
    """Such kernels take only plain tensors."""
    if "functional" in batch.space.variants:
        case = as_functional(case)
    tensors = {name: plain(each) if each.view else each for name, each in case.tensors.items()}
    if not batch.space.formats_requested:
        tensors = {name: replace(each, format=None) for name, each in tensors.items()}
    return case.with_tensors(tensors)


def _repeats(case: Case, work: int) -> int:
    spec = catalogue()[case.op]
    if spec.policy.composite or spec.policy.unit or case.step.variant == "backward":
        work //= _SEVERAL_KERNELS_COST
    return work // (case.elements + _CALL)
