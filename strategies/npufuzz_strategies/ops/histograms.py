"""Counting values in bins of equal width."""

import math
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("histograms", backward=False)


def histc_of_any(input: torch.Tensor, out: Any = None, **options: Any) -> Any:
    """Devices also count integers, as a mixture of experts needs. The CPU does not."""
    wide = input if input.is_floating_point() else input.double()
    counts = torch.histc(wide, **options).to(input.dtype)
    return counts if out is None else out.resize_(counts.shape).copy_(counts)


def _beside_a_close_call(input: torch.Tensor, bins: int = 100, **ends: float) -> torch.Tensor:
    """A value within rounding of an edge may be counted in either bin."""
    values = input[input.isfinite()].double()
    low, high = ends.get("min", 0), ends.get("max", 0)
    if low == high and len(values):
        low, high = map(float, values.aminmax())
    if low == high:
        low, high = low - 1, high + 1
    width = (high - low) / bins
    edges = ((values - low) / width).round().clamp(0, bins)
    distance = (values - (low + edges * width)).abs()
    close = distance <= 8 * DTYPES["float32"].eps * max(abs(low), abs(high))
    # Nothing is rounded at the ends, nor on an edge if the width is a power of two.
    close &= (values != low) & (values != high) & ((distance > 0) | (math.frexp(width)[0] != 0.5))
    free = edges[close].long().bincount(minlength=bins + 1) > 0
    return free[:-1] | free[1:]


@op(
    torch.histc,
    reference=histc_of_any,
    policy=Policy(exact=True, undefined=_beside_a_close_call),
    # In half precision, the CPU rounds each value's place, and its counts stop growing.
    dtypes=("float32", "float64", "int32", "int64"),
    out=True,
)
def histc(draw: Draw) -> Call:
    shape, bins = draw.shape(), draw.choice(None, 1, 2, 3, 8, 16, 17, 64, 160, 256, 1025)
    match draw.choice("given", "given", "experts", "measured"):
        case "experts":
            experts = bins or 100
            last = draw.choice(experts - 1, experts)
            return call(tensor(*shape, within=(0, experts)), bins=bins, min=0, max=last)
        case "measured":
            # Equal ends stand for the input's own, which must be finite.
            within, end = draw.choice((-4, 4), (0, 100), (3, 3)), draw.maybe(2)
            return call(tensor(*shape, within=within), bins=bins, min=end, max=end)
    low, high = draw.choice((0, 1), (-4, 4), (-1, 2), (1, 3), (-0.5, 2.5), (-100, 28))
    return call(tensor(*shape), bins=bins, min=low, max=high)
