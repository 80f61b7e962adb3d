"""Try a huge case on the CPU at small sizes: can the small case check it, and what will it cost?"""

import math
import time
import warnings
from dataclasses import dataclass, replace

import torch

from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.profile import Profile
from npufuzz.worker.execution.steps import Output, execute
from npufuzz.worker.huge.scaling import Growth, Scaled, far_view_bytes
from npufuzz.worker.huge.tensors import far_end
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.huge import (
    SPARE_BYTES,
    compact,
    is_padded,
    marks_of,
    past_of,
    with_past,
)
from npufuzz_strategies.model.validation import validate
from npufuzz_strategies.model.values import values_of
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import CPU, views_of

CPU_PROFILE = Profile(half_accumulators=True)
_ROWS_TRIED = (1, 2, 7)
_NEAR = 1 << 10
# In steps, so that a kernel that takes quadratic time is left early.
_ELEMENTS_TIMED = (1 << 13, 1 << 17, 1 << 20)


class Uncheckable(Exception):
    """The small case does not tell what the huge one should give."""


@dataclass(frozen=True)
class Plan:
    scaled: Scaled
    bytes: int
    """Of the inputs and results. A kernel may need more."""

    def cpu_seconds(self, most: float) -> float:
        """An estimate. It is infinite as soon as it is sure to be above `most`."""
        scaled, past = self.scaled, past_of(self.scaled.case)
        if not scaled.rows:
            return 0.0
        scale, seconds = max(past / _ELEMENTS_TIMED[-1], 1), 0.0
        for elements in _ELEMENTS_TIMED:
            smaller = replace(scaled, rows=max(scaled.rows * min(elements, past) // past, 1))
            if (seconds := min(_timed(smaller), _timed(smaller)) * scale) > most:
                return math.inf
        return seconds


def plan_of(case: Case) -> Plan:
    """It allocates nothing huge."""
    try:
        validate(case)
        with warnings.catch_warnings():
            # A wrong guess at what to pad is no news for the user.
            warnings.simplefilter("ignore")
            small = Scaled(case, Reference(compact(case), fast=True))
            return _with_padding(small) if is_padded(case) else _with_far_views(small)
    except Uncheckable:
        raise
    except Exception as error:
        raise Uncheckable(f"the CPU rejects it: {shortened(error_text(error))}") from None


def run_on_cpu(scaled: Scaled) -> tuple[list[Output], dict[str, torch.Tensor]]:
    buffers = scaled.buffers_on(CPU)
    return execute(scaled.case, views_of(scaled.case, buffers), CPU, side="cpu"), buffers


def cpu_agrees(scaled: Scaled) -> bool:
    return scaled.judge(scaled.observe(*run_on_cpu(scaled)), CPU_PROFILE).failure is None


def _timed(scaled: Scaled) -> float:
    """Infinite if the CPU disagrees: a tolerance may have hidden what a few rows of padding do."""
    started = time.thread_time()
    try:
        ran = run_on_cpu(scaled)
    except Exception:
        return math.inf
    seconds = time.thread_time() - started
    return math.inf if scaled.judge(scaled.observe(*ran), CPU_PROFILE).failure else seconds


def _with_far_views(small: Scaled) -> Plan:
    case = small.case
    if not cpu_agrees(replace(small, case=with_past(case, _NEAR))):
        raise Uncheckable("its results depend on where its tensors lie")
    return Plan(small, SPARE_BYTES + sum(far_view_bytes(case.tensors[n]) for n in marks_of(case)))


def _with_padding(small: Scaled) -> Plan:
    case = small.case
    if catalogue()[case.op].policy.canonical:
        raise Uncheckable("its results can only be judged whole")
    if catalogue()[case.op].family == "streams":
        raise Uncheckable("it holds more copies of its input than a plan counts")
    one, two = (run_on_cpu(replace(small, rows=rows)) for rows in (1, 2))
    given = replace(small, rows=1).buffers_on(CPU)
    if any(given[name].numel() and given[name].shape != one[1][name].shape for name in given):
        raise Uncheckable("an `out=` tensor is not padded as its result is")
    if _has_a_free_choice(small):
        raise Uncheckable("with padding it has more than one result")
    pairs = zip(small.reference.outputs, one[0], two[0], strict=True)
    small = replace(small, growths=[_growth(*(each.tensor for each in trio)) for trio in pairs])
    if not all(cpu_agrees(replace(small, rows=rows)) for rows in _ROWS_TRIED):
        raise Uncheckable("padding changes the results of the far rows")
    before, after = ([*(o.tensor for o in outputs), *ins.values()] for outputs, ins in (one, two))
    elements = max(b.numel() - a.numel() for a, b in zip(before, after, strict=True))
    rows = -(-past_of(case) // elements)
    for name, mark in marks_of(case).items():
        tensor = case.tensors[name]
        if mark.how == "shifted" and int(values_of(tensor).max()) + rows > DTYPES[tensor.dtype].max:
            raise Uncheckable(f"{tensor.dtype} cannot hold the indices of the far rows")
    needed = _bytes(before) + (rows - 1) * (_bytes(after) - _bytes(before))
    return Plan(replace(small, rows=rows), SPARE_BYTES + needed)


def _has_a_free_choice(small: Scaled) -> bool:
    """Padding may tie with the small case's values, or write to the same places."""
    case, buffers = small.reference.case, replace(small, rows=2).buffers_on(CPU)
    if small.reference.by_property:
        fills = ((n, mark.fill) for n, mark in marks_of(small.case).items() if mark.how == "padded")
        return any((values_of(case.tensors[name]) == fill).any() for name, fill in fills)
    grown = {
        name: replace(case.tensors[name], shape=tuple(buffers[name].shape))
        for name in marks_of(small.case)
    }
    return Reference(case.with_tensors(grown), buffers).has_undefined(0)


def _growth(small: torch.Tensor, one: torch.Tensor, two: torch.Tensor) -> Growth:
    """From a result with no padding, and with one and two rows of it."""
    shape = tuple(b - a for a, b in zip(one.shape, two.shape, strict=True))
    if min(shape, default=0) < 0 or sum(map(bool, shape)) > 1:
        raise Uncheckable("a result does not grow along one axis")
    if small.dtype != torch.int64 or not small.numel():
        return Growth(shape)
    first, second = (far_end(each, tuple(small.shape), 0) for each in (one, two))
    return Growth(shape, int((second - first).max()))


def _bytes(tensors: list[torch.Tensor]) -> int:
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
