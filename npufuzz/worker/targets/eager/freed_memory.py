"""What is left in a device's freed memory before an op, so that an unwritten result shows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from npufuzz.worker.execution.steps import written_by
from npufuzz.worker.execution.target import Job
from npufuzz_strategies.model.symbols import GUARD

_LARGEST_INTEGERS = (2**7 - 1, 2**8 - 1, 2**15 - 1, 2**31 - 1, 2**63 - 1)


def poison_before(job: Job) -> list[torch.Tensor]:
    """One for each result that the op will allocate."""
    for name in written_by(job.case.step):
        if name in job.buffers and job.buffers[name].numel():
            return []
    new = [output.tensor for output in job.expected if output.views is None]
    return [poison_for(tensor, usual=job.usual_poison) for tensor in new if tensor.numel()]


def poison_for(expected: torch.Tensor, *, usual: bool = True) -> torch.Tensor:
    """A new tensor like the result. NaN also shows where a kernel only adds to what it finds."""
    if expected.dtype == torch.bool:
        return ~expected if usual else expected.clone()
    inexact = expected.dtype.is_floating_point or expected.dtype.is_complex
    fill = (math.nan if inexact else GUARD) if usual else GUARD // 2
    return torch.full(expected.shape, fill, dtype=expected.dtype)


@contextmanager
def poisoned_allocations(job: Job) -> Iterator[None]:
    """Have `torch.empty` give NaN, or the largest integer: the host reuses memory as it likes."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn" if job.usual_poison else before)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def may_be_poison(value: Any) -> bool:
    return isinstance(value, bool) or value != value or value in (GUARD, *_LARGEST_INTEGERS)
