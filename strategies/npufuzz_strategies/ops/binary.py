"""Elementwise arithmetic on two operands, which broadcast and promote."""

import math
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import COMPLEX, DTYPES, EVERY, FLOATS, NUMBERS, REALS
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("binary", out=True)
NUMBER = Scalar(promoting=True)
FACTOR = Scalar(within=(-256, 256))
SUBTRACTABLE = NUMBERS + COMPLEX
_NUMBER_FIRST_SHARE = 0.1
_FORMS = (*["tensor"] * 4, "smaller first", "crossed", "0-d", "same", "scalar", "scalar")


def pair(draw: Draw, *, scalars: tuple[Any, ...] = (NUMBER,), **second: Any) -> tuple[Operand, Any]:
    """A tensor, and a second operand: a tensor that broadcasts, a scalar, or the first again.

    Keywords go to the second tensor.
    """
    shape = draw.shape()
    match draw.choice(*_FORMS):
        case "smaller first":
            return tensor(*draw.broadcastable(shape)), tensor(*shape, **second)
        case "crossed":
            parts = [draw.choice((size, 1), (1, size), (size, size)) for size in shape]
            return tensor(*(n for n, _ in parts)), tensor(*(n for _, n in parts), **second)
        case "0-d":
            return tensor(*shape), tensor(**second)
        case "same":
            return (both := tensor(*shape, **second)), both
        case "scalar" if scalars:
            return tensor(*shape), draw.choice(*scalars)
    return tensor(*shape), tensor(*draw.broadcastable(shape), **second)


def wide(operand: Any) -> torch.Tensor:
    """A tensor or a Python number, in float64 or complex128."""
    imaginary = operand.is_complex() if torch.is_tensor(operand) else isinstance(operand, complex)
    return torch.as_tensor(operand, dtype=torch.complex128 if imaginary else torch.float64)


def wraps(*args: Any, **kwargs: Any) -> bool:
    """Whether a 0-d integer is too large for the dtype that the other operands make it take."""
    given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor | int)]
    shaped = [each for each in given if isinstance(each, torch.Tensor) and each.ndim]
    lone = [torch.as_tensor(each) for each in given if not getattr(each, "ndim", 0)]
    return any(
        not (number.is_floating_point() or number.is_complex())
        and bool(number.to(torch.result_type(other, number)).to(number.dtype) != number)
        for other in shaped
        for number in lone
    )


def beyond_range(eps: float, *steps: torch.Tensor) -> torch.Tensor:
    """An infinite tolerance where an intermediate value leaves the kernel's range."""
    limits = DTYPES["float64" if eps < DTYPES["float32"].eps else "float32"]
    sizes = torch.stack(torch.broadcast_tensors(*(step.abs() for step in steps)))
    beyond = (sizes > limits.max) | ((sizes > 0) & (sizes < limits.smallest_normal))
    return torch.where(beyond.any(0), math.inf, 0.0)


def binary(
    function: Function,
    *,
    dtypes: tuple[str, ...] = REALS,
    scalars: tuple[Any, ...] = (NUMBER,),
    usually: tuple[float, float] | None = None,
    number_first: bool = False,
    **options: Any,
) -> None:
    """An op of another family must pass `family=`. `number_first` is for an op that has an
    overload for `function(2, tensor)`."""
    inplace = hasattr(torch.Tensor, f"{function.__name__}_")

    @op(function, dtypes=dtypes, inplace=inplace, promotes=True, **options)
    def strategy(draw: Draw) -> Call:
        input, other = pair(draw, scalars=scalars, usually=usually)
        if number_first and isinstance(other, Operand) and draw.chance(_NUMBER_FIRST_SHARE):
            return call(draw.choice(*scalars), other)
        return call(input, other)


def scaling_error(eps: float, input: Any, other: Any, alpha: Any = 1) -> Any:
    """The scaled operand may be rounded, or overflow, before it is added."""
    if alpha == 1:
        return 0.0
    scaled = abs(alpha) * wide(other).abs()
    return eps * scaled + beyond_range(eps, scaled.clamp_min(1))


def scaled_away(input: Any, other: Any, alpha: Any = 1) -> Any:
    """A kernel may skip an operand that is scaled by 0, or get NaN from it."""
    return alpha == 0 and ~wide(other).isfinite()


SCALED = Policy(term=scaling_error, undefined=scaled_away)
_REVERSED = Policy(
    term=lambda eps, input, other, alpha=1: scaling_error(eps, other, input, alpha),
    undefined=lambda input, other, alpha=1: scaled_away(other, input, alpha),
)


@op(torch.add, policy=SCALED, dtypes=EVERY, inplace=True, promotes=True, common=True)
@op(torch.sub, policy=SCALED, dtypes=SUBTRACTABLE, inplace=True, promotes=True)
@op(torch.rsub, policy=_REVERSED, dtypes=SUBTRACTABLE, promotes=True, out=False)
def scaled_sum(draw: Draw) -> Call:
    return call(*pair(draw), alpha=draw.maybe(FACTOR))


def _sign_of_nan(input: torch.Tensor, other: Any) -> torch.Tensor:
    return wide(other).isnan()


binary(torch.mul, dtypes=EVERY, scalars=(NUMBER, NUMBER, 0.1), common=True)
binary(torch.atan2, policy=Policy(approximates=True), scalars=())
binary(torch.hypot, dtypes=FLOATS, scalars=())
for _added in (torch.logaddexp, torch.logaddexp2):
    binary(_added, policy=Policy(approximates=True, logarithm=True), dtypes=FLOATS, scalars=())
binary(torch.xlogy, policy=Policy(approximates=True), usually=(0.01, 8.0), number_first=True)
binary(torch.copysign, policy=Policy(exact=True, undefined=_sign_of_nan))


def _unspecified_power(input: Any, exponent: Any) -> Any:
    base, power = wide(input), wide(exponent)
    dtype = torch.result_type(input, exponent)
    if dtype.is_complex:
        return base == 0
    if dtype.is_floating_point:
        # A square root, which kernels take for these exponents, differs from a power here.
        return (power.abs() == 0.5) & ((base == -math.inf) | ((base == 0) & base.signbit()))
    # Overflow, which includes 0 to a negative power.
    return (base.pow(power).abs() > torch.iinfo(dtype).max) | wraps(input, exponent)


@op(
    torch.pow,
    policy=Policy(approximates=True, undefined=_unspecified_power),
    dtypes=SUBTRACTABLE,
    params="input exponent",
    inplace=True,
    promotes=True,
    # The gradient of the exponent calls `logical_and` on the base.
    first_on_device=("backward",),
    common=True,
)
def power(draw: Draw) -> Call:
    match draw.choice("tensors", "tensors", "scalar exponent", "scalar exponent", "scalar base"):
        case "scalar exponent":
            # The CPU refuses integers to a negative integer power.
            any_size = Scalar(promoting=True, within=(0, 256))
            exponent = draw.choice(2, any_size, any_size, 3, 0.5, -0.5, -1.0, -2.0, -1.5, -3.0)
            return call(tensor(*draw.shape(), usually=draw.maybe((0.01, 8.0))), exponent)
        case "scalar base":
            return call(draw.choice(2, NUMBER, NUMBER, 10.0, 8192.0), tensor(*draw.shape()))
    base, exponent = pair(draw, scalars=(), usually=draw.maybe((0, 5)))
    return call(tensor(*base.shape, usually=(0.01, 8.0)) if draw.flag() else base, exponent)


# Half precision would make complex32, which almost no op takes.
_PARTS = ("float32", "float64")


@op(torch.complex, policy=Policy(exact=True), dtypes=_PARTS, params="real imag")
def from_parts(draw: Draw) -> Call:
    return call(*pair(draw, scalars=()))


@op(torch.polar, policy=Policy(approximates=True), dtypes=_PARTS, params="abs angle")
def polar(draw: Draw) -> Call:
    length, angle = pair(draw, scalars=())
    # A negative length is undefined.
    return call(tensor(*length.shape, within=draw.choice((0, 4), (1, 1), (0, 1e6))), angle)
