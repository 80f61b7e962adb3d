"""Reductions that add or multiply."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape, leaves
from npufuzz_strategies.model.dtypes import COMPLEX, DTYPES, EVERY, FLOATS, INEXACT, REALS, DType
from npufuzz_strategies.ops.running_totals import (
    limits_of,
    magnitudes,
    product_error,
    summed_gradient,
)
from npufuzz_strategies.ops.unary import marked
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.dimensions import distinct_dims, extent
from npufuzz_strategies.spec.draw import Call, Draw, DTypeArgument, Operand, call, tensor
from npufuzz_strategies.spec.index_operands import few_values, lone
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("reductions", out=True)
_SAME_KIND = DTypeArgument((*FLOATS, *COMPLEX, "int64", "int32"), same_kind=True)
_FLOAT32 = DTypeArgument(("float32",))


def reduced_length(input: torch.Tensor, dim: Any = None, **kwargs: Any) -> int:
    if dim is None or dim == () or not input.ndim:
        return input.numel()
    return math.prod(input.size(int(each)) for each in leaves(dim))


def dims(draw: Draw, shape: Shape) -> int | Shape:
    """One dimension, or several."""
    if len(shape) < 2 or draw.choice(True, True, False):
        return draw.dim(shape)
    return distinct_dims(draw, len(shape))


def over(draw: Draw, shape: Shape, *, whole: Shape | None = ()) -> dict[str, Any]:
    """`dim` and `keepdim`. `whole` is the op's `dim` for all dimensions."""
    dim = dims(draw, shape) if draw.choice(True, True, True, False) else whole
    return {"dim": dim, "keepdim": None if dim is None else draw.maybe(True)}


def result_dtype(draw: Draw) -> DTypeArgument | None:
    return draw.choice(None, None, None, None, _SAME_KIND, _FLOAT32)


def narrowed(input: torch.Tensor, dtype: torch.dtype | None = None, **kwargs: Any) -> bool:
    """Whether an integer is cast to a dtype that cannot hold it."""
    return dtype == torch.int32 and bool((input.int() != input).any())


def cast_error(eps: float, input: torch.Tensor, total: torch.Tensor, length: int) -> Any:
    """What `dtype=` adds to a sum whose magnitudes come to `total`."""
    if not (input.is_floating_point() or input.is_complex()):
        # Integers are rounded too, and the oracle cannot perturb them to measure the effect.
        return (1 + length / 8) * eps * total * (total * eps > 1)
    size = input.abs()
    return math.inf if (size.isfinite() & (size > limits_of(eps).max)).any() else 0.0


def _sum_term(
    eps: float, input: torch.Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if dtype is None:
        return 0.0
    total = magnitudes(input).sum(dim, keepdim)
    return cast_error(eps, input, total, reduced_length(input, dim))


_SUM = Policy(length=reduced_length, sums="plain", term=_sum_term, undefined=narrowed)


@op(torch.nansum, policy=_SUM, dtypes=REALS)
@op(torch.mean, policy=replace(_SUM, sums="scaled"), dtypes=INEXACT, common=True)
@op(torch.sum, policy=_SUM, dtypes=EVERY, common=True)
def summing(draw: Draw) -> Call:
    shape = draw.shape()
    where = over(draw, shape, whole=draw.choice((), (), (), None))
    return call(tensor(*shape), **where, dtype=result_dtype(draw))


@op(torch.nanmean, policy=replace(_SUM, sums="scaled", composite=True))
def nanmean(draw: Draw) -> Call:
    input = marked(draw, (math.nan,), None)
    dtype = draw.choice(None, None, None, DTypeArgument(FLOATS))
    return call(input, **over(draw, input.shape, whole=None), dtype=dtype)


def factors(draw: Draw, shape: Shape, length: int) -> Operand:
    """Often so near 1 that a product of this many stays in range."""
    spread = 8 / max(length, 16)
    near = ((1 - spread, 1 + spread), (-1 - spread, -1 + spread))
    return tensor(*shape, usually=draw.choice(None, *near))


def _prod_term(eps: float, input: torch.Tensor, dtype: Any = None, **where: Any) -> torch.Tensor:
    length = reduced_length(input, **where)
    return product_error(eps, length, lambda change: change(input).prod(**where))


def _prod_gradient_term(
    eps: float, name: str, input: torch.Tensor, dtype: Any = None, **where: Any
) -> torch.Tensor:
    input = input.real if input.is_complex() and dtype == torch.float64 else input
    others = summed_gradient(torch.prod, magnitudes(input), **where)
    unbounded = _prod_term(eps, input, **where | ({"keepdim": True} if where else {})).isinf()
    return torch.where(unbounded, math.inf, eps * reduced_length(input, **where) * others)


@op(
    torch.prod,
    policy=Policy(
        length=reduced_length,
        term=_prod_term,
        gradient_term=_prod_gradient_term,
        undefined=narrowed,
    ),
    dtypes=EVERY,
)
def prod(draw: Draw) -> Call:
    shape = draw.shape()
    dtype = draw.choice(None, None, None, _SAME_KIND)
    if draw.integer(0, 7) == 7:
        return call(factors(draw, shape, math.prod(shape)), dtype=dtype)
    dim = draw.dim(shape)
    input = factors(draw, shape, extent(shape, dim))
    return call(input, dim=dim, keepdim=draw.maybe(True), dtype=dtype)


def _accumulator(eps: float) -> DType:
    return DTYPES["float32"] if limits_of(eps).half else limits_of(eps)


def _spread(function: Function, *, root: bool = False, out: bool = True) -> None:
    def term(
        eps: float, input: torch.Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any
    ) -> torch.Tensor:
        """The squares may overflow or vanish, though the result would not."""
        limits, squares = _accumulator(eps), (2 * input.abs()).square().sum(dim, keepdim)
        vanished = (reduced_length(input, dim) * limits.smallest_normal) ** (0.5 if root else 1)
        return torch.where(squares > limits.max, math.inf, torch.full_like(squares, vanished))

    def gradient_term(eps: float, name: str, input: torch.Tensor, dim: Any = None, **_: Any) -> Any:
        free = term(eps, input, dim, keepdim=True).isinf()
        if root and reduced_length(input, dim) > 1:
            # A root has no gradient at 0, and a rounded mean may leave equal values just above it.
            mean = input.mean(dim, keepdim=True)
            spread = (input - mean).abs().square().mean(dim, keepdim=True).sqrt()
            free |= spread < 4 * _accumulator(eps).eps * mean.abs()
        return torch.where(free, math.inf, 0.0)

    policy = Policy(length=reduced_length, term=term, gradient_term=gradient_term)

    @op(function, policy=policy, dtypes=INEXACT, out=out)
    def strategy(draw: Draw) -> Call:
        shape = draw.shape()
        # A mean far from 0 exposes a variance that is computed from the sum of squares.
        input = tensor(*shape, usually=draw.choice(None, None, None, (1000, 1004)))
        where = over(draw, shape, whole=None)
        if where["dim"] is not None and draw.choice(False, False, False, True):
            return call(input, **where, unbiased=draw.flag())
        return call(input, **where, correction=draw.choice(None, None, 0, 0, 1, 2, 0.5, -1, 7))


_spread(torch.var)
_spread(torch.std, root=True)
_spread(torch.var_mean, out=False)
_spread(torch.std_mean, root=True, out=False)


def _norm_term(
    eps: float, input: torch.Tensor, ord: float = 2, dtype: Any = None, **where: Any
) -> Any:
    """The powers may overflow or vanish, and the root's exponent is rounded."""
    if ord in (0, 1, math.inf, -math.inf):
        return 0.0
    limits, norm = _accumulator(eps), torch.linalg.vector_norm(input, ord, **where)
    total, lost = norm**ord, reduced_length(input, **where) * limits.smallest_normal
    vanished = ((total - lost).clamp_min(0) ** (1 / ord) - norm).abs()
    rounded = 0 if ord == 2 else 2 * limits.eps * torch.xlogy(norm, norm).abs()
    error = vanished + rounded + (lost ** (1 / ord) if ord > 0 else 0)
    return torch.where(total > limits.max / 2, math.inf, error)


@op(
    torch.linalg.vector_norm,
    name="vector_norm",
    policy=Policy(length=reduced_length, term=_norm_term),
    dtypes=INEXACT,
    aten="linalg_vector_norm",
)
def vector_norm(draw: Draw) -> Call:
    order = draw.choice(None, None, 2, 1, 1, 0, math.inf, -math.inf, 3, 0.5, 1.5, -1, -2)
    shape = draw.shape(least=int(order is not None and not 0 <= order < math.inf))
    # It refuses to narrow, so a dtype must hold every input.
    if draw.choice(False, False, False, False, True):
        input = tensor(*shape, dtype=draw.choice("float16", "float32"))
        return call(input, ord=order, **over(draw, shape, whole=None), dtype=_FLOAT32)
    return call(tensor(*shape), ord=order, **over(draw, shape, whole=None))


def _p_norm_term(eps: float, input: torch.Tensor, p: float = 2, dim: Any = (), **rest: Any) -> Any:
    return _norm_term(eps, input, p, dim=dim or None, **rest)


# `torch.norm` calls `vector_norm`. This kernel serves `weight_norm` and `pairwise_distance`.
@op(torch.ops.aten.norm, policy=Policy(length=reduced_length, term=_p_norm_term), dtypes=INEXACT)
def norm(draw: Draw) -> Call:
    drawn = vector_norm(draw)
    options = {"p" if key == "ord" else key: value for key, value in drawn.kwargs.items()}
    if "dim" in options:
        options |= {"dim": tuple(leaves(options["dim"])), "keepdim": "keepdim" in options}
    return call(*drawn.args, **{"p": 2} | options)


@op(
    torch.logsumexp,
    policy=Policy(length=reduced_length, composite=True, logarithm=True),
    dtypes=REALS,
)
def logsumexp(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dim=dims(draw, shape), keepdim=draw.maybe(True))


def truths(draw: Draw, shape: Shape) -> Operand:
    """Values that are often zero, as drawn floats hardly ever are."""
    pattern = draw.choice(None, lone, few_values)
    return pattern(draw, shape) if pattern else tensor(*shape)


@op(torch.all, policy=EXACT, dtypes=EVERY, backward=False)
@op(torch.any, policy=EXACT, dtypes=EVERY, backward=False)
def logical(draw: Draw) -> Call:
    shape = draw.shape()
    return call(truths(draw, shape), **over(draw, shape, whole=draw.choice(None, None, ())))


@op(torch.count_nonzero, policy=EXACT, dtypes=EVERY, backward=False, out=False)
def count_nonzero(draw: Draw) -> Call:
    shape = draw.shape()
    return call(truths(draw, shape), dim=dims(draw, shape) if draw.flag() else None)
