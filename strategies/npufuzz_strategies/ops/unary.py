"""Elementwise ops of one tensor."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import COMPLEX, EVERY, FLOATS, NUMBERS, REALS
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.policy import EXACT, ROUNDED, Policy

op = family("unary", inplace=True, out=True)
APPROXIMATED = Policy(approximates=True)
POSITIVE = (0.01, 8.0)
UNIT = (-1.0, 1.0)
NOT_FINITE = (math.nan, math.inf, -math.inf)
_HALVES = (0.5, -0.5, 1.5, 2.5, -2.5, -3.5, 1.0, -1.0, 0.5 - 2**-25, 1023.5, 2049.0)


def marked(draw: Draw, marks: tuple[float, ...], usually: tuple[float, float] | None) -> Operand:
    """A tensor that often holds some of the marks: values too rare in a random draw."""
    shape = draw.shape()
    if not marks or draw.choice(True, True, False):
        return tensor(*shape, usually=usually)
    count = math.prod(shape)
    places = {0, count - 1, *(draw.integer(0, count - 1) for _ in range(4))} if count else set()
    planted = tuple((place, draw.choice(*marks)) for place in sorted(places))
    # The case's own dtype may be one that cannot hold them.
    dtype = draw.choice("float32", "float16")
    return Operand(shape, dtype, within=usually or (-4, 4), planted=planted)


def _conversion_error(function: Function, eps: float, input: torch.Tensor) -> Any:
    """Integers are rounded to float32 first, and the oracle does not perturb integers."""
    if input.is_floating_point() or input.is_complex():
        return 0.0
    return 2 * (function(input.float().double()) - function(input.double())).abs()


def unary(
    function: Function,
    *,
    policy: Policy = APPROXIMATED,
    dtypes: tuple[str, ...] = EVERY,
    usually: tuple[float, float] | None = None,
    marks: tuple[float, ...] = (),
    **options: Any,
) -> None:
    if policy.approximates:
        policy = replace(policy, term=partial(_conversion_error, function))

    @op(function, policy=policy, dtypes=dtypes, **options)
    def strategy(draw: Draw) -> Call:
        return call(marked(draw, marks, usually))


unary(torch.abs, policy=EXACT, dtypes=NUMBERS)
unary(torch.abs, name="abs_complex", policy=ROUNDED, dtypes=COMPLEX, inplace=False)
unary(torch.neg, policy=EXACT, dtypes=NUMBERS + COMPLEX)
unary(torch.conj_physical, policy=EXACT)
unary(torch.sgn, policy=ROUNDED, marks=(0.0, -0.0), backward=False)
unary(torch.angle, policy=ROUNDED, inplace=False)
unary(torch.sign, policy=EXACT, dtypes=REALS, marks=(0.0, -0.0), backward=False)

# Their gradients are always 0, and have no kernel to test.
unary(torch.ceil, policy=EXACT, dtypes=NUMBERS, marks=_HALVES, backward=False)
unary(torch.floor, policy=EXACT, dtypes=NUMBERS, marks=_HALVES, backward=False)
unary(torch.round, policy=EXACT, dtypes=NUMBERS, marks=_HALVES, backward=False)
unary(torch.trunc, policy=EXACT, dtypes=NUMBERS, marks=_HALVES, backward=False)
unary(torch.frac, policy=EXACT, dtypes=FLOATS, marks=_HALVES)

unary(torch.reciprocal)
unary(torch.sqrt, usually=POSITIVE)
unary(torch.rsqrt, usually=POSITIVE, common=True)
unary(torch.exp)
unary(torch.exp2)
unary(torch.expm1)
unary(torch.log, usually=POSITIVE)
unary(torch.log2, usually=POSITIVE)
unary(torch.log10, usually=POSITIVE)
unary(torch.log1p, usually=(-0.99, 8.0))

unary(torch.sin)
unary(torch.cos)
unary(torch.tan)
unary(torch.sinc, marks=(0.0, 1.0, -2.0))
unary(torch.asin, usually=UNIT)
unary(torch.acos, usually=UNIT)
unary(torch.atan)
unary(torch.sinh)
unary(torch.cosh)
unary(torch.asinh)
unary(torch.acosh, usually=(1.0, 8.0))
unary(torch.atanh, usually=UNIT)

unary(torch.erf, dtypes=REALS)
unary(torch.erfc, dtypes=REALS)
unary(torch.erfinv, dtypes=REALS, usually=UNIT, marks=(1.0, -1.0, 0.999, -0.999, 0.7, 1e-4))
unary(torch.lgamma, dtypes=REALS, usually=(-4.0, 12.0))


def _near_a_tie(eps: float, input: torch.Tensor, *, decimals: int) -> torch.Tensor:
    """The scaled value is rounded before it becomes an integer, so it may go either way."""
    scaled = input * 10.0**decimals
    near = (scaled.frac().abs() - 0.5).abs() <= eps * scaled.abs()
    # The scaled value may also overflow float32.
    return torch.where(scaled.abs() > 2.0**127, math.inf, near.double() * 10.0**-decimals)


# Separate from `round`, whose ties must go to the even side.
@op(torch.round, name="round_decimals", policy=Policy(term=_near_a_tie), backward=False)
def round_decimals(draw: Draw) -> Call:
    decimals = draw.choice(1, 2, 0, -1, 3, -2, 4)
    usually = (-900.0, 900.0) if decimals < 0 else None
    return call(tensor(*draw.shape(), usually=usually), decimals=decimals)


@op(torch.logit, policy=APPROXIMATED, dtypes=REALS)
def logit(draw: Draw) -> Call:
    # Powers of two, since 1 - eps is rounded otherwise.
    return call(tensor(*draw.shape(), usually=(0, 1)), eps=draw.maybe(0.25, 2**-6, 2**-20, 0.0))


@op(torch.nan_to_num, policy=EXACT, dtypes=REALS)
def nan_to_num(draw: Draw) -> Call:
    number = Scalar(within=(-256, 256))
    replacements = {name: draw.maybe(number) for name in ("nan", "posinf", "neginf")}
    return call(marked(draw, NOT_FINITE, None), **replacements)
