"""Writing by index or by mask. Of several writes to one element, any may win."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import EVERY, NUMBERS
from npufuzz_strategies.ops.indexing import index_shape, subscripts
from npufuzz_strategies.ops.running_totals import (
    half_total,
    limits_of,
    magnitudes,
    product_error,
    summed_gradient,
)
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.dimensions import extent, mostly_filled, resized
from npufuzz_strategies.spec.draw import Call, Draw, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.index_operands import destinations, mask, positions
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("scattering", dtypes=EVERY, inplace=True, out=True)


def _writes(add: Function, input: torch.Tensor, *args: Any) -> torch.Tensor:
    """How many writes each element gets. `add` is the op that sums them, from its last argument."""
    zeros, ones = (torch.ones(each.shape, dtype=torch.float64) for each in (input, args[-1]))
    writes: torch.Tensor = add(zeros.zero_(), *args[:-1], ones)
    return writes


def _competing(add: Function) -> Function:
    def undefined(*args: Any, accumulate: bool = False) -> torch.Tensor | bool:
        several = isinstance(args[-1], torch.Tensor) and args[-1].numel() > 1
        return several and not accumulate and _writes(add, *args) > 1

    return undefined


def _most_writes(add: Function) -> Function:
    def length(*args: Any, **kwargs: Any) -> int:
        return int(_writes(add, *args).max()) if args[0].numel() else 0

    return length


def _atomic(add: Function) -> Function:
    def term(eps: float, input: torch.Tensor, *args: Any, alpha: Any = 1) -> Any:
        if not limits_of(eps).half:
            return 0.0
        total = add(input.abs(), *args[:-1], (alpha * args[-1]).abs())
        return half_total(eps, _writes(add, input, *args), total)

    return term


def _adding(add: Function) -> Policy:
    return Policy(length=_most_writes(add), sums="plain", term=_atomic(add))


def _scattered(draw: Draw) -> tuple[Operand, int, Operand, Operand]:
    shape = mostly_filled(draw)
    dim = draw.dim(shape)
    size = extent(shape, dim)
    length = size and (draw.choice(1, size, -(-size // 2)) if draw.flag() else draw.size())
    given = index_shape(draw, shape, dim, length)
    source = tensor(*given)
    if len(shape) > 0 and draw.choice(False, False, False, False, True):
        # The source may be larger than the index, but then it has no gradient.
        larger = resized(shape, dim, max(size, length))
        source = tensor(*larger, differentiable=larger == given)
    return tensor(*shape), dim, destinations(draw, given, size, dim), source


@op(
    torch.scatter,
    policy=Policy(exact=True, undefined=_competing(torch.scatter_add)),
    params="input dim index src",
)
def scatter(draw: Draw) -> Call:
    *where, source = _scattered(draw)
    return call(*where, draw.choice(source, source, Scalar()))


@op(torch.scatter_add, policy=_adding(torch.scatter_add), params="input dim index src")
def scatter_add(draw: Draw) -> Call:
    return call(*_scattered(draw))


def _reduce_term(eps: float, *args: Any, reduce: str, include_self: bool = True) -> Any:
    input, dim, index, src = args
    writes = _writes(torch.scatter_add, *args)
    if reduce == "prod":
        return product_error(
            eps,
            writes,
            lambda change: change(input).scatter_reduce(
                dim, index, change(src), reduce, include_self=include_self
            ),
        )
    if reduce in ("amax", "amin"):
        return 0.0
    total = input.abs().scatter_reduce(dim, index, src.abs(), "sum", include_self=include_self)
    return half_total(eps, writes, total) / (writes.clamp_min(1) if reduce == "mean" else 1)


def _reduce_gradient_term(eps: float, name: str, *args: Any, **options: Any) -> Any:
    """Products, and the counts that a gradient is divided by, are running totals too."""
    input, dim, index, src = args
    error = eps * _writes(torch.scatter_add, *args)
    if options["reduce"] != "prod":
        error = error * (options["reduce"] != "sum")
        return error if name == "input" else error.gather(dim, index)
    error = torch.where(_reduce_term(eps, *args, **options).isinf(), math.inf, error)
    if name == "input":
        others = summed_gradient(torch.scatter_reduce, *args, **options)
    else:
        error = error.gather(dim, index)
        others = summed_gradient(lambda x: input.scatter_reduce(dim, index, x, **options), src)
    return torch.where(error.isinf(), error, error * others)


def _integer_mean_overflows(*args: Any, reduce: str, **kwargs: Any) -> torch.Tensor | bool:
    """The total, or the count, may wrap before the division or be kept wider."""
    input, dim, index, src = args
    if reduce != "mean" or input.is_floating_point():
        return False
    total = magnitudes(input).scatter_add(dim, index, magnitudes(src))
    writes = _writes(torch.scatter_add, *args)
    return (writes > 0) & (total.maximum(writes) >= torch.iinfo(input.dtype).max)


@op(
    torch.scatter_reduce,
    policy=Policy(
        length=_most_writes(torch.scatter_add),
        term=_reduce_term,
        gradient_term=_reduce_gradient_term,
        undefined=_integer_mean_overflows,
    ),
    dtypes=NUMBERS,
    params="input dim index src",
)
def scatter_reduce(draw: Draw) -> Call:
    input, dim, index, source = _scattered(draw)
    return call(
        replace(input, differentiable=source.differentiable),
        dim,
        index,
        source,
        reduce=draw.choice("sum", "amax", "amin", "mean", "prod"),
        include_self=draw.maybe(False),
    )


def _as_scatter_reduce(*args: Any, reduce: str) -> tuple[tuple[Any, ...], str]:
    input, dim, index, src = args
    if not isinstance(src, torch.Tensor):
        src = input.new_full(index.shape, src)
    return (input, dim, index, src), "sum" if reduce == "add" else "prod"


def _older_reduce_length(*args: Any, reduce: str) -> Any:
    return _most_writes(torch.scatter_add)(*_as_scatter_reduce(*args, reduce=reduce)[0])


def _older_reduce_term(eps: float, *args: Any, reduce: str) -> Any:
    args, reduce = _as_scatter_reduce(*args, reduce=reduce)
    return _reduce_term(eps, *args, reduce=reduce)


# Separate from `scatter`, which is exact and has a gradient.
@op(
    torch.scatter,
    name="scatter_with_reduce",
    policy=Policy(length=_older_reduce_length, term=_older_reduce_term),
    dtypes=NUMBERS,
    params="input dim index src",
    backward=False,
)
def scatter_with_reduce(draw: Draw) -> Call:
    *where, source = _scattered(draw)
    return call(*where, draw.choice(source, Scalar()), reduce=draw.choice("add", "multiply"))


def _put_adding(input: torch.Tensor, indices: Any, values: torch.Tensor) -> Any:
    return torch.ops.aten.index_put(input, indices, values, True)


def _put_term(eps: float, *args: Any, accumulate: bool = False) -> Any:
    return _atomic(_put_adding)(eps, *args) if accumulate else 0.0


@op(
    torch.ops.aten.index_put,
    policy=Policy(
        length=_most_writes(_put_adding), term=_put_term, undefined=_competing(_put_adding)
    ),
    params="input indices values",
    inplace=torch.ops.aten.index_put_,
    common=True,
    out=False,
)
def index_put(draw: Draw) -> Call:
    shape = mostly_filled(draw, min_rank=1)
    slots, taken = subscripts(draw, shape)
    values = tensor(*draw.broadcastable(taken))
    if draw.choice(False, False, False, False, True):
        values = tensor(host=draw.flag())
    return call(tensor(*shape), slots, values, accumulate=draw.maybe(True))


def _slices(draw: Draw, *, int32: bool = False) -> tuple[Operand, int, Operand, Operand]:
    shape = mostly_filled(draw)
    dim = draw.dim(shape)
    size = extent(shape, dim)
    count = size and (draw.size() if shape and draw.flag() else draw.choice(size, -(-size // 2)))
    index = destinations(draw, () if count == 1 and draw.flag() else (count,), size, int32=int32)
    return tensor(*shape), dim, index, tensor(*resized(shape, dim, count))


@op(torch.index_add, policy=_adding(torch.index_add), params="input dim index source")
def index_add(draw: Draw) -> Call:
    return call(*_slices(draw, int32=True), alpha=draw.maybe(Scalar(within=(-8, 8), nonzero=True)))


@op(
    torch.index_copy,
    policy=Policy(exact=True, undefined=_competing(torch.index_add)),
    params="input dim index source",
)
def index_copy(draw: Draw) -> Call:
    return call(*_slices(draw))


@op(torch.index_fill, policy=EXACT, params="input dim index value", out=False)
def index_fill(draw: Draw) -> Call:
    input, dim, index, _ = _slices(draw)
    index = positions(draw, index.shape, extent(input.shape, dim), negative=True)
    return call(input, dim, index, draw.choice(Scalar(), Scalar(), tensor()))


@op(torch.masked_scatter, policy=EXACT, params="input mask source", out=False)
def masked_scatter(draw: Draw) -> Call:
    shape = draw.shape()
    input, chosen = draw.choice(*[(shape, other := draw.broadcastable(shape))] * 3, (other, shape))
    source = draw.choice(shape, shape[::-1], (math.prod(shape),))
    return call(tensor(*input), mask(draw, chosen), tensor(*source))
