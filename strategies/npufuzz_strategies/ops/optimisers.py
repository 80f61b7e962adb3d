"""What optimisers run: ops on whole lists of tensors."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import EVERY, INEXACT, NUMBERS
from npufuzz_strategies.ops.binary import FACTOR, NUMBER, SCALED, SUBTRACTABLE, beyond_range
from npufuzz_strategies.ops.ternary import ADDCDIV, ADDCMUL, LERP, WEIGHT
from npufuzz_strategies.ops.unary import APPROXIMATED, POSITIVE
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import Call, Draw, DTypeArgument, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.policy import EXACT, ROUNDED, Policy

op = family("optimisers")
# Kernels take from a few dozen to over a hundred tensors in one launch.
_MOST_TENSORS = 160
_TINY = ((1,), (2,), (3,), (), (2, 2), (5,), (1, 3))
# Sharding leaves some parameters empty. They take a place in a launch, and bring no work.
_EMPTY = ((0,), (0, 3))


def list_shapes(draw: Draw, least: int = 0, count: int | None = None) -> list[Shape]:
    count = count or draw.count(most=_MOST_TENSORS)
    shapes = [draw.shape(max_rank=4, least=least) for _ in range(count if count < 5 else 1)]
    others = _TINY + _EMPTY * (0 if least else draw.choice(0, 1, 4))
    shapes += [draw.choice(*others) for _ in range(count - len(shapes))]
    # The first shape gets most of the budget.
    first = draw.integer(0, count - 1)
    return [*shapes[first:], *shapes[:first]]


def tensors_of(shapes: list[Shape], **options: Any) -> tuple[Operand, ...]:
    return tuple(tensor(*shape, **options) for shape in shapes)


def _for_each(callback: Function | None) -> Function | None:
    """A policy's callback for one tensor, made to answer for each tensor of the lists."""
    if callback is None:
        return None

    def answers(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(each) for each in args if isinstance(each, tuple))
        # Only a tensor of numbers, one for each, has a dimension.
        own = (isinstance(each, tuple) or getattr(each, "ndim", 0) for each in args)
        columns = [each if has else [each] * count for each, has in zip(args, own, strict=True)]
        return [callback(*row, **kwargs) for row in zip(*columns, strict=True)]

    return answers


def _foreach(kernel: str, policy: Policy, dtypes: tuple[str, ...], **options: Any) -> Function:
    return op(
        getattr(torch, f"_foreach_{kernel}"),
        policy=replace(policy, term=_for_each(policy.term), undefined=_for_each(policy.undefined)),
        dtypes=dtypes,
        inplace=getattr(torch, f"_foreach_{kernel}_"),
        **options,
    )


def _second(draw: Draw, shapes: list[Shape], number: Any, *more: Any) -> Any:
    """A list of tensors, a number, a list of numbers, or one of the op's further forms."""
    others = tensors_of(shapes)
    return draw.choice(others, others, number, (number,) * len(shapes), *more)


def _sum(draw: Draw, *more: Any) -> Call:
    shapes = list_shapes(draw)
    other = _second(draw, shapes, NUMBER, *more)
    if isinstance(other, Operand):
        # Without `alpha`, torch treats this tensor as a number.
        return call(tensors_of(shapes), other, alpha=FACTOR)
    scalable = isinstance(other, tuple) and isinstance(other[0], Operand)
    return call(tensors_of(shapes), other, alpha=draw.maybe(FACTOR) if scalable else None)


@_foreach("add", SCALED, EVERY, common=True)
def add(draw: Draw) -> Call:
    # Autograd fails if this alone needs a gradient.
    return _sum(draw, tensor(differentiable=False))


@_foreach("sub", SCALED, SUBTRACTABLE)
def sub(draw: Draw) -> Call:
    return _sum(draw)


@_foreach("mul", ROUNDED, EVERY)
@_foreach("div", ROUNDED, EVERY)
def product(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    return call(tensors_of(shapes), _second(draw, shapes, NUMBER, tensor(), 0.999))


@_foreach("maximum", EXACT, NUMBERS)
def maximum(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    return call(tensors_of(shapes), _second(draw, shapes, Scalar()))


def _scaled_term(draw: Draw, input: Any, first: Any, second: Any) -> Call:
    if draw.choice(False, False, True):
        return call(input, first, second, (FACTOR,) * len(input))
    return call(input, first, second, value=draw.maybe(FACTOR))


@_foreach("addcmul", ADDCMUL, SUBTRACTABLE, params="input first second scalars")
def addcmul(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    first = tensors_of(shapes)
    return _scaled_term(draw, tensors_of(shapes), first, draw.choice(tensors_of(shapes), first))


@_foreach("addcdiv", ADDCDIV, INEXACT, params="input first second scalars")
def addcdiv(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    # Autograd's formula for the divisors raises an IndexError on most shapes.
    divisors = tensors_of(shapes, differentiable=False)
    return _scaled_term(draw, tensors_of(shapes), tensors_of(shapes), divisors)


# Separate from those two, since these overloads have no gradient.
_PACKED = {"params": "input first second scalars", "backward": False}


@_foreach("addcdiv", ADDCDIV, INEXACT, name="_foreach_addcdiv_tensor", **_PACKED)
@_foreach("addcmul", ADDCMUL, SUBTRACTABLE, name="_foreach_addcmul_tensor", **_PACKED)
def scaled_by_a_tensor(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    scalars = Operand((len(shapes),), within=(1, 3), host=True, contiguous=True)
    return call(*(tensors_of(shapes) for _ in range(3)), scalars)


@_foreach("lerp", LERP, INEXACT, params="input end weight")
def lerp(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    weight = draw.choice(WEIGHT, 0.1, (WEIGHT,) * len(shapes), tensors_of(shapes, usually=(0, 1)))
    return call(tensors_of(shapes), tensors_of(shapes), weight)


@_foreach("sqrt", APPROXIMATED, EVERY)
def sqrt(draw: Draw) -> Call:
    return call(tensors_of(list_shapes(draw), usually=POSITIVE))


@_foreach("neg", EXACT, SUBTRACTABLE)
def neg(draw: Draw) -> Call:
    return call(tensors_of(list_shapes(draw)))


@op(
    torch.ops.aten._foreach_copy,
    policy=EXACT,
    dtypes=EVERY,
    params="input src",
    inplace=torch._foreach_copy_,
    backward=False,
)
def copy(draw: Draw) -> Call:
    shapes = list_shapes(draw)
    # Every dtype holds these, so the cast is defined.
    cast = {"dtype": draw.choice("float32", "float16"), "within": (0, 100)} if draw.flag() else {}
    return call(tensors_of(shapes), tensors_of(shapes, **cast), non_blocking=draw.maybe(True))


def _powers_beyond_range(
    eps: float, input: tuple[torch.Tensor, ...], ord: float = 2, **kwargs: Any
) -> list[Any]:
    if ord in (0, 1, math.inf):
        return [0.0] * len(input)
    # Their mean too, since a total of subnormal ones may be normal.
    powers = [each.abs().pow(ord) for each in input]
    return [beyond_range(eps, each.sum(), each.mean()) for each in powers]


_NORM = Policy(
    length=lambda input, **kwargs: max(each.numel() for each in input), term=_powers_beyond_range
)


@op(torch._foreach_norm, policy=_NORM, dtypes=INEXACT)
def norm(draw: Draw) -> Call:
    order = draw.choice(None, 2, 1, math.inf, 3, 0.5)
    shapes = list_shapes(draw, least=int(order == math.inf))
    if draw.choice(False, False, False, True):
        # It may only widen.
        wider = DTypeArgument(("float32", "float64"))
        return call(tensors_of(shapes, dtype="float16"), ord=order, dtype=wider)
    return call(tensors_of(shapes), ord=order)
