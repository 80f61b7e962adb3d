"""Ops that make a tensor from a shape and some numbers."""

import math
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import DTYPES, EVERY, FLOATS, INEXACT, NUMBERS
from npufuzz_strategies.ops.transfers import memory_format
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import DEVICE, Call, Draw, DTypeArgument, Scalar, call, tensor
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("creation", policy=EXACT, dtypes=EVERY, backward=False)
_OWN = DTypeArgument()


def holding(*numbers: float) -> DTypeArgument:
    """A real dtype whose range has these numbers, and whose kind suits them."""
    offered = NUMBERS if all(isinstance(number, int) for number in numbers) else FLOATS
    low, high = min(numbers), max(numbers)
    return DTypeArgument(tuple(d for d in offered if DTYPES[d].min <= low <= high <= DTYPES[d].max))


def _rounded_offset(e: float, start: float, end: float = 0, *args: Any, **kwargs: Any) -> float:
    """An element is a sum, which may cancel, computed in float32 at least."""
    return 2 * min(e, DTYPES["float32"].eps) * max(abs(start), abs(end))


@op(torch.arange, policy=Policy(term=_rounded_offset), dtypes=NUMBERS, out=True)
def arange(draw: Draw) -> Call:
    count = draw.size()
    if draw.choice(False, False, False, True):
        return call(count, dtype=draw.maybe(holding(0, count)), device=DEVICE)
    start: float
    step: float
    end: float
    if draw.flag():
        start = draw.choice(0, 1, -3, 100, 2**24 + 1, 2**31 - 2, -(2**32) - 1)
        step = draw.choice(1, 2, -1, 3, -7, 1000)
        spare = draw.choice(0, step - (1 if step > 0 else -1)) if count else 0
        end = start + count * step - spare
    else:
        start, step = draw.choice(0.0, 0.5, -2.25, 1000.0), draw.choice(0.5, 1.0, -0.25, 0.1, -1e-3)
        # The count must not depend on how a quotient is rounded.
        whole = step % 0.25 == 0 and draw.flag()
        end = start + (count if whole else max(count, 1) - 0.5) * step
    dtype = draw.choice(*[holding(start, end, step)] * 3, None)
    return call(start, end, step, dtype=dtype, device=DEVICE)


def _rounded_step(e: float, start: float, end: float, **kwargs: Any) -> float:
    """The ends and the step may be rounded to the dtype."""
    return 2 * e * max(abs(start), abs(end))


def _truncates_either_way(
    start: int, end: int, steps: int, dtype: torch.dtype = torch.float64, **kwargs: Any
) -> Any:
    """With a fractional step, an element that should be whole may come out just short of it."""
    if dtype.is_floating_point or dtype.is_complex or steps < 3 or (end - start) % (steps - 1) == 0:
        return False
    exact = torch.linspace(start, end, steps, dtype=torch.float64)
    near = (exact - exact.round()).abs() <= _rounded_step(2 * DTYPES["float32"].eps, start, end)
    near[0] = near[-1] = False
    return near


@op(
    torch.linspace,
    policy=Policy(term=_rounded_step, undefined=_truncates_either_way),
    dtypes=NUMBERS + INEXACT,
    out=True,
)
def linspace(draw: Draw) -> Call:
    start, end = draw.choice(0, 1, -3, 100, 0.5, -0.1), draw.choice(1, 0, 10, -7, 1000, 2.5)
    dtype = draw.choice(holding(start, end), holding(start, end), DTypeArgument(INEXACT), None)
    return call(start, end, steps=draw.size(), dtype=dtype, device=DEVICE)


def _rounded_exponent(
    e: float, start: float, end: float, steps: int, base: float = 10.0, **kwargs: Any
) -> torch.Tensor:
    powers = torch.logspace(start, end, steps, base, dtype=torch.float64)
    return powers * math.expm1(_rounded_step(e, start, end) * abs(math.log(base)))


# No integers: a power that should be whole may come out just short of it.
@op(
    torch.logspace,
    policy=Policy(approximates=True, term=_rounded_exponent),
    dtypes=INEXACT,
    out=True,
)
def logspace(draw: Draw) -> Call:
    start, end = draw.choice(0, 1, -3, 0.5, -0.1), draw.choice(1, 0, 4, -2, 2.5)
    base, dtype = draw.maybe(2.0, math.e, 0.5, 1.0), draw.choice(_OWN, _OWN, _OWN, None)
    return call(start, end, steps=draw.size(), base=base, dtype=dtype, device=DEVICE)


@op(torch.full, out=True)
def full(draw: Draw) -> Call:
    dtype = draw.choice(_OWN, _OWN, _OWN, None)
    return call(size=draw.shape(), fill_value=Scalar(), dtype=dtype, device=DEVICE)


@op(torch.ones, out=True)
@op(torch.zeros, out=True)
def constant(draw: Draw) -> Call:
    return call(size=draw.shape(), dtype=draw.choice(_OWN, _OWN, _OWN, None), device=DEVICE)


@op(torch.full_like)
def full_like(draw: Draw) -> Call:
    shape = draw.shape()
    value, dtype = draw.choice((Scalar(), None), (Scalar(), None), (3, DTypeArgument(EVERY)))
    layout = memory_format(draw, shape)
    return call(tensor(*shape), fill_value=value, dtype=dtype, memory_format=layout)


@op(torch.zeros_like)
@op(torch.ones_like)
def constant_like(draw: Draw) -> Call:
    shape, device = draw.shape(), draw.choice(None, None, None, DEVICE)
    return call(
        tensor(*shape, host=device is not None),
        dtype=draw.maybe(DTypeArgument(EVERY)),
        device=device,
        memory_format=memory_format(draw, shape),
    )


@op(torch.eye, out=True)
def eye(draw: Draw) -> Call:
    sizes = (draw.size(), draw.size()) if draw.flag() else (draw.size(most=1025),)
    return call(*sizes, dtype=draw.choice(_OWN, _OWN, _OWN, None), device=DEVICE)


@op(torch.scalar_tensor)
def scalar_tensor(draw: Draw) -> Call:
    return call(Scalar(), dtype=_OWN, device=DEVICE)


def written_with_strides(result: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """Its values are undefined, but it must hold new ones, and have the strides that matter."""
    strides = zip(result.stride(), result.shape, strict=True)
    return result.fill_(1), [stride * (size > 1 and result.numel() > 0) for stride, size in strides]


def empty(**kwargs: Any) -> tuple[torch.Tensor, list[int]]:
    return written_with_strides(torch.empty(**kwargs))


def empty_strided(**kwargs: Any) -> tuple[torch.Tensor, list[int]]:
    return written_with_strides(torch.empty_strided(**kwargs))


@op(empty)
def _empty(draw: Draw) -> Call:
    shape = draw.shape()
    layout = memory_format(draw, shape, preserving=False)
    return call(size=shape, dtype=_OWN, device=DEVICE, memory_format=layout)


@op(empty_strided)
def _empty_strided(draw: Draw) -> Call:
    shape = draw.shape()
    order = draw.distinct(len(shape), len(shape))
    spans = [shape[dim] + (place < 2 and draw.choice(0, 0, 1)) for place, dim in enumerate(order)]
    step = draw.choice(1, 1, 2)
    strides = tuple(step * math.prod(spans[: order.index(dim)]) for dim in range(len(shape)))
    return call(size=shape, stride=strides, dtype=_OWN, device=DEVICE)
