"""Sorting. Equal values may come in any order, so indices are checked by what they select."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import NUMBERS, REALS
from npufuzz_strategies.ops.unary import marked
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.dimensions import extent, resized
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("sorting", dtypes=NUMBERS, out=True)


def selected(input: torch.Tensor, dim: int, indices: torch.Tensor) -> torch.Tensor:
    return input.gather(dim, indices.clamp(0, input.size(dim) - 1 if input.ndim else 0))


def in_range(input: torch.Tensor, dim: int, indices: torch.Tensor) -> torch.Tensor:
    return (indices >= 0) & (indices < (input.size(dim) if input.ndim else 1))


def _tied(input: torch.Tensor, dim: int, ranks: slice, descending: bool = False) -> bool:
    """Whether any of the values of these ranks are equal."""
    ordered = torch.atleast_1d(input).sort(dim, descending).values.movedim(dim, 0)[ranks]
    first, second = ordered[:-1], ordered[1:]
    return bool(((first == second) | (first.isnan() & second.isnan())).any())


def _last_or_any(draw: Draw, shape: Shape) -> int | None:
    return draw.dim(shape) if draw.choice(True, True, True, False) else None


def _rank(draw: Draw, size: int) -> int:
    return min(draw.choice(1, 2, size, max(size - 1, 1), draw.integer(1, size or 1)), size)


def sorted_by_property(
    outputs: list[torch.Tensor],
    input: torch.Tensor,
    dim: int = -1,
    stable: bool = False,
    **kwargs: Any,
) -> list[torch.Tensor]:
    if stable or not input.numel():
        return outputs
    *values, indices = outputs
    return [
        *values,
        indices.sort(dim).values,
        selected(input, dim, indices).to(values[0].dtype if values else input.dtype),
    ]


def _unstable(input: torch.Tensor, dim: int = -1, stable: bool = False, **kwargs: Any) -> bool:
    return not stable and _tied(input, dim, slice(None))


_SORTED = Policy(exact=True, properties=sorted_by_property, ambiguous_gradient=_unstable)


@op(torch.argsort, policy=_SORTED, dtypes=REALS, backward=False, out=False)
@op(torch.sort, policy=_SORTED, dtypes=REALS)
def sort(draw: Draw) -> Call:
    shape = draw.shape()
    return call(
        tensor(*shape),
        dim=_last_or_any(draw, shape),
        descending=draw.maybe(True),
        stable=draw.choice(None, None, True, True, False),
    )


def top_by_property(
    outputs: list[torch.Tensor],
    input: torch.Tensor,
    dim: int = -1,
    sorted: bool = True,
    **kwargs: Any,
) -> list[torch.Tensor]:
    values, indices = outputs
    if not values.ndim or not values.numel():
        return outputs
    if not sorted:
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    distinct = indices.sort(dim).values.diff(dim=dim) != 0
    chosen = selected(input, dim, indices).to(values.dtype)
    return [values, in_range(input, dim, indices), chosen, distinct]


def _top_is_free(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> bool:
    return (k > 1 and not sorted) or _tied(input, dim, slice(k + 1), largest)


@op(
    torch.topk,
    policy=Policy(exact=True, properties=top_by_property, ambiguous_gradient=_top_is_free),
    common=True,
)
def topk(draw: Draw) -> Call:
    shape = draw.shape()
    dim = _last_or_any(draw, shape)
    size = extent(shape, -1 if dim is None else dim)
    return call(
        tensor(*shape),
        k=0 if shape and draw.integer(0, 15) == 15 else _rank(draw, size),
        dim=dim,
        largest=draw.maybe(False),
        sorted=draw.choice(None, None, False),
    )


def ranked_by_property(
    outputs: list[torch.Tensor], input: torch.Tensor, dim: int = -1, **kwargs: Any
) -> list[torch.Tensor]:
    if len(outputs) == 1 or not input.ndim or not input.numel():
        return outputs
    values, indices = outputs
    kept = indices if indices.ndim == input.ndim else indices.unsqueeze(dim)
    chosen = selected(input, dim, kept).reshape(values.shape).to(values.dtype)
    return [values, in_range(input, dim, indices), chosen]


def _kth_is_tied(input: torch.Tensor, k: int, dim: int = -1, **kwargs: Any) -> bool:
    return _tied(input, dim, slice(max(k - 2, 0), k + 1))


@op(
    torch.kthvalue,
    policy=Policy(exact=True, properties=ranked_by_property, ambiguous_gradient=_kth_is_tied),
)
def kthvalue(draw: Draw) -> Call:
    shape = draw.shape(least=1)
    dim = _last_or_any(draw, shape)
    k = _rank(draw, extent(shape, -1 if dim is None else dim))
    return call(tensor(*shape), k=k, dim=dim, keepdim=draw.maybe(True))


def _median_is_tied(input: torch.Tensor, dim: int | None = None, **kwargs: Any) -> bool:
    # The median of a whole tensor divides its gradient evenly.
    if dim is None:
        return False
    middle = (extent(input.shape, dim) + 1) // 2
    return bool(input.isnan().sum() > 1) or _kth_is_tied(input, middle, dim)


def unexpanded(input: torch.Tensor) -> torch.Tensor:
    """Along an expanded dimension, the CPU's medians read past their input."""
    return input.contiguous() if 0 in input.stride() else input


def dense_median(input: torch.Tensor, **kwargs: Any) -> Any:
    return torch.median(unexpanded(input), **kwargs)


@op(
    dense_median,
    name="median",
    policy=Policy(exact=True, properties=ranked_by_property, ambiguous_gradient=_median_is_tied),
)
def median(draw: Draw) -> Call:
    if draw.integer(0, 7) == 7:
        return call(tensor(*draw.shape(least=1)))
    shape = draw.shape()
    dim = draw.dim(shape)
    shape = resized(shape, dim, extent(shape, dim) or 1)
    return call(tensor(*shape), dim=dim, keepdim=draw.maybe(True))


def _nanmedian_is_tied(input: torch.Tensor, dim: int | None = None, **kwargs: Any) -> bool:
    if dim is None:
        return False
    median = dense_nanmedian(input, dim=dim, keepdim=True).values
    return bool((((input == median) | median.isnan()).sum(dim) > 1).any())


def dense_nanmedian(input: torch.Tensor, **kwargs: Any) -> Any:
    return torch.nanmedian(unexpanded(input), **kwargs)


@op(
    dense_nanmedian,
    name="nanmedian",
    policy=Policy(exact=True, properties=ranked_by_property, ambiguous_gradient=_nanmedian_is_tied),
)
def nanmedian(draw: Draw) -> Call:
    input = marked(draw, (math.nan,), None)
    input = replace(input, shape=tuple(size or 1 for size in input.shape))
    if draw.integer(0, 7) == 7:
        return call(input)
    return call(input, dim=draw.dim(input.shape), keepdim=draw.maybe(True))
