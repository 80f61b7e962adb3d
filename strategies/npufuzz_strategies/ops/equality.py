"""Whether two tensors are equal, or close."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import DTYPES, EVERY
from npufuzz_strategies.ops.binary import pair, wide
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.choices import draw_place
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.index_operands import few_values
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("equality", dtypes=EVERY, backward=False)
# A kernel that compares in a narrower dtype takes these for equal.
_NEIGHBOURS = (("float32", 1, 1 + 2**-23), ("int32", 2**24, 2**24 + 1), ("int64", 2**53, 2**53 + 1))


@op(torch.equal, policy=EXACT)
def equal(draw: Draw) -> Call:
    shape = draw.shape()
    match draw.choice("copy", "one differs", "one differs", "neighbours", "same", "other shape"):
        case "same":
            return call(both := tensor(*shape), both)
        case "other shape":
            other = draw.choice((1, *shape[:7]), shape[::-1], shape[1:])
            return call(tensor(*shape, within=(1, 1)), tensor(*other, within=(1, 1)))
        case "copy":
            first = few_values(draw, shape)
            return call(first, replace(first, own_dtype=draw.choice(False, False, True)))
        case form:
            dtype, usual, odd = draw.choice(*_NEIGHBOURS) if form == "neighbours" else (None, 1, 0)
    plain, count = tensor(*shape, dtype=dtype, within=(usual, usual)), math.prod(shape)
    marked = replace(plain, planted=((draw_place(draw, count), odd),) if count else ())
    return call(*draw.choice((plain, marked), (marked, plain)))


def _near_the_limit(
    input: torch.Tensor, other: torch.Tensor, rtol: float = 1e-5, atol: float = 1e-8, **_: Any
) -> torch.Tensor:
    """The distance and its limit may be rounded to the dtype, or flushed to 0."""
    distance, limit = (wide(input) - wide(other)).abs(), atol + rtol * wide(other).abs()
    slack = 2 * DTYPES["bfloat16"].eps * limit + DTYPES["float32"].smallest_normal
    is_rounded = (distance > 0) & ((distance != limit) | (rtol > 0))
    return is_rounded & limit.isfinite() & ((distance - limit).abs() <= slack)


@op(torch.isclose, policy=Policy(exact=True, undefined=_near_the_limit))
def isclose(draw: Draw) -> Call:
    return call(
        *pair(draw, scalars=()),
        rtol=draw.maybe(0.0, 0.125, 0.5, 2.0),
        atol=draw.maybe(0.0, 0.25, 1.0, 2.0),
        equal_nan=draw.maybe(True),
    )
