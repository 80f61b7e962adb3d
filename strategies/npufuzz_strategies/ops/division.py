"""Quotients and remainders."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import EVERY, INTEGERS, NUMBERS
from npufuzz_strategies.ops.binary import NUMBER, binary, pair, wide, wraps
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("division", dtypes=NUMBERS, inplace=True, out=True, promotes=True)
# With integers, the CPU refuses to divide by 0, and can crash dividing the least of them by -1.
_DIVISORS = ((0.25, 9), (1, 3), (-9, -2), (2, 2), (0.01, 2**40), (1, 300))
_SCALAR_DIVISORS = (
    Scalar(promoting=True, within=(0.01, math.inf)),
    Scalar(promoting=True, within=(-math.inf, -1.5)),
)


def _operands(draw: Draw) -> tuple[Operand, Any]:
    if draw.choice(True, True, True, False):
        return pair(draw, scalars=_SCALAR_DIVISORS, within=draw.choice(*_DIVISORS))
    # Floats may be divided by anything.
    dtype = draw.choice("float32", "float16")
    input, other = pair(draw, scalars=(0.0, -1.0, -0.75, math.inf))
    return replace(input, dtype=dtype), (
        replace(other, dtype=dtype) if isinstance(other, Operand) else other
    )


def _near_whole(eps: float, input: Any, other: Any, **kwargs: Any) -> torch.Tensor:
    """A quotient may be rounded before it is truncated."""
    quotient = wide(input) / wide(other)
    return ((quotient - quotient.round()).abs() < eps * quotient.abs()).double()


def _remainder_error(eps: float, input: Any, other: Any) -> torch.Tensor:
    """Many kernels subtract a rounded multiple. That passes if small beside the divisor."""
    dividend, divisor = wide(input).abs(), wide(other).abs()
    return torch.minimum(2 * eps * dividend.maximum(divisor), divisor / 1024).nan_to_num(0, 0)


binary(torch.div, dtypes=EVERY, scalars=(NUMBER, NUMBER, 0.1), common=True, family="division")

_QUOTIENT = Policy(term=_near_whole, undefined=wraps)
_REMAINDER = Policy(term=_remainder_error, undefined=wraps)


@op(torch.fmod, policy=_REMAINDER)
@op(torch.remainder, policy=_REMAINDER)
@op(torch.floor_divide, policy=_QUOTIENT, backward=False)
def whole_division(draw: Draw) -> Call:
    return call(*_operands(draw))


# Separate from `remainder`, since this overload has no gradient and no `out`.
@op(
    torch.remainder,
    name="remainder_of_number",
    policy=_REMAINDER,
    inplace=False,
    out=False,
    backward=False,
)
def remainder_of_number(draw: Draw) -> Call:
    return call(NUMBER, tensor(*draw.shape(), within=draw.choice(*_DIVISORS)))


# Separate from `div`, which also takes booleans, complex numbers and integer zeros.
@op(torch.div, name="div_rounding", policy=_QUOTIENT, backward=False)
def div_rounding(draw: Draw) -> Call:
    return call(*_operands(draw), rounding_mode=draw.choice("trunc", "floor"))


def _has_no_magnitude(input: torch.Tensor, other: torch.Tensor) -> Any:
    """The magnitude of a signed dtype's least number overflows."""
    dtype = torch.result_type(input, other)
    least = torch.iinfo(dtype).min
    return ((input == least) | (other == least)) & dtype.is_signed | wraps(input, other)


binary(
    torch.gcd,
    policy=Policy(exact=True, undefined=_has_no_magnitude),
    dtypes=INTEGERS,
    scalars=(),
    backward=False,
    family="division",
)
