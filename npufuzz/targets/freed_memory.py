"""What is left in a device's freed memory before an op, so that an unwritten result shows."""

import math
from typing import Any

import torch

from npufuzz_strategies.symbols import GUARD


def dirt_for(expected: torch.Tensor, *, usual: bool = True) -> torch.Tensor:
    """A host tensor like the result. NaN also shows where a kernel only adds to what it finds."""
    if expected.dtype == torch.bool:
        return ~expected if usual else expected
    inexact = expected.is_floating_point() or expected.is_complex()
    fill = (math.nan if inexact else GUARD) if usual else GUARD // 2
    return torch.full(expected.shape, fill, dtype=expected.dtype)


def may_be_dirt(value: Any) -> bool:
    return isinstance(value, bool) or value != value or value == GUARD
