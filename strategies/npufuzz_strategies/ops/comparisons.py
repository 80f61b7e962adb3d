"""Elementwise tests, whose results are booleans."""

import functools
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import DTYPES, EVERY, REALS
from npufuzz_strategies.ops.binary import binary, wide, wraps
from npufuzz_strategies.ops.unary import NOT_FINITE, marked
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("comparisons", backward=False)


def _subnormal(operand: Any) -> torch.Tensor:
    size = wide(operand).abs()
    single, double = DTYPES["float32"], DTYPES["float64"]
    in_single = (size >= single.smallest_normal * single.eps) & (size < single.smallest_normal)
    return in_single | ((size > 0) & (size < double.smallest_normal))


def _may_flush(*operands: Any) -> torch.Tensor:
    """A device may treat subnormal numbers as 0."""
    return functools.reduce(torch.logical_or, map(_subnormal, operands))


def _may_flush_to_equal(input: torch.Tensor, other: Any) -> torch.Tensor:
    first, second = (_subnormal(each) | (wide(each) == 0) for each in (input, other))
    return (first & second & _may_flush(input, other)) | wraps(input, other)


_COMPARED = Policy(exact=True, undefined=_may_flush_to_equal)
_TRUTH = Policy(exact=True, undefined=lambda *operands: _may_flush(*operands) | wraps(*operands))
# In place, only a boolean tensor fits the result.
_MOSTLY_BOOL = (*EVERY, *["bool"] * 7)
_relation = functools.partial(binary, family="comparisons", backward=False)

for _function in (torch.eq, torch.ne):
    _relation(_function, policy=_COMPARED, dtypes=(*EVERY, "bool", "bool"))
for _function in (torch.lt, torch.le, torch.gt, torch.ge):
    _relation(_function, policy=_COMPARED, dtypes=(*REALS, "bool", "bool"))
for _logical in (torch.logical_and, torch.logical_or, torch.logical_xor):
    # torch allocates their result on the device of the first operand.
    _relation(
        _logical, policy=_TRUTH, dtypes=_MOSTLY_BOOL, scalars=(), first_on_device=("functional",)
    )

# The sign of a NaN means nothing, and need not survive a copy.
_SIGN = Policy(exact=True, undefined=lambda input: input.isnan() | _subnormal(input))


@op(torch.logical_not, policy=_TRUTH, dtypes=_MOSTLY_BOOL, inplace=True, out=True)
@op(torch.signbit, policy=_SIGN, dtypes=REALS, out=True)
def about_zero(draw: Draw) -> Call:
    return call(marked(draw, (0.0, -0.0), None))


@op(torch.isnan, policy=EXACT, dtypes=EVERY)
@op(torch.isinf, policy=EXACT, dtypes=EVERY)
@op(torch.isposinf, policy=EXACT, dtypes=REALS, out=True)
@op(torch.isneginf, policy=EXACT, dtypes=REALS, out=True)
@op(torch.isfinite, policy=EXACT, dtypes=EVERY)
def classified(draw: Draw) -> Call:
    return call(marked(draw, (*NOT_FINITE, 65504.0, -65504.0), None))
