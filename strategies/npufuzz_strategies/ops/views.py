"""Ops whose result shares its input's storage, and their counterparts that write."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import COMPLEX, EVERY, REALS
from npufuzz_strategies.ops.running_totals import reusing
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.dimensions import distinct_dims, extent, resized, slice_bounds
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import EXACT, VIEW

op = family("views", policy=VIEW, dtypes=EVERY)


@op(torch.ops.aten.alias)
def alias(draw: Draw) -> Call:
    return call(tensor(*draw.shape()))


def as_strided(input: torch.Tensor, size: Any, stride: Any, offset: int | None = None) -> Any:
    """Strides count in the storage, which only a contiguous input has to itself."""
    dense = input.contiguous()
    return dense.as_strided(
        size, stride, None if offset is None else dense.storage_offset() + offset
    )


@op(as_strided, policy=replace(reusing(as_strided), view=True))
def _as_strided(draw: Draw) -> Call:
    size = draw.shape(max_rank=5)
    shape = draw.choice(size, size[::-1], (math.prod(size),))
    shape = (*(each or 1 for each in shape), draw.size(least=1))
    room = math.prod(shape) - 1
    stride = [0] * len(size)
    for dim in draw.distinct(len(size), len(size)):
        steps = max(size[dim] - 1, 0)
        most = room // max(steps, 1)
        stride[dim] = min(draw.choice(0, 1, 1, 2, most, most // 2, draw.integer(0, most)), most)
        room -= stride[dim] * steps
    offset = draw.choice(None, min(room, 1), room)
    return call(tensor(*shape), size=size, stride=tuple(stride), offset=offset)


def _diagonal(draw: Draw) -> tuple[Shape, dict[str, Any], Shape]:
    """A shape, the arguments that choose a diagonal of it, and that diagonal's shape."""
    shape = draw.shape(min_rank=2)
    first, second = distinct_dims(draw, len(shape), 2)
    rows, columns = shape[first], shape[second]
    offset = draw.choice(0, 0, 1, -1, 2, columns - 1, 1 - rows, columns, -rows - 1)
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    taken = {first % len(shape), second % len(shape)}
    rest = (size for dim, size in enumerate(shape) if dim not in taken)
    return shape, {"offset": offset or None, "dim1": first, "dim2": second}, (*rest, length)


@op(torch.diagonal)
def diagonal(draw: Draw) -> Call:
    shape, where, _ = _diagonal(draw)
    return call(tensor(*shape), **where)


@op(torch.Tensor.expand)
def expand(draw: Draw) -> Call:
    size = draw.shape()
    shape = tuple(
        draw.choice(each, 1) for each in size[draw.choice(0, 0, draw.integer(0, len(size))) :]
    )
    added = len(size) - len(shape)
    kept = (
        -1 if new == old and draw.flag() else new
        for new, old in zip(size[added:], shape, strict=True)
    )
    return call(tensor(*shape), size=(*size[:added], *kept))


@op(torch.permute)
def permute(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dims=distinct_dims(draw, len(shape), len(shape)))


@op(torch.transpose)
def transpose(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dim0=draw.dim(shape), dim1=draw.dim(shape))


def _selection(draw: Draw) -> tuple[Shape, int, int]:
    shape = draw.shape(min_rank=1)
    dim = draw.dim(shape)
    size = shape[dim] or 1
    return resized(shape, dim, size), dim, draw.choice(0, -1, size - 1, -size, size // 2)


@op(torch.select)
def select(draw: Draw) -> Call:
    shape, dim, index = _selection(draw)
    return call(tensor(*shape), dim=dim, index=index)


@op(torch.ops.aten.slice)
def _slice(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1)
    dim = draw.dim(shape)
    return call(tensor(*shape), dim=dim, **slice_bounds(draw, shape[dim]))


@op(torch.split_with_sizes)
def split_with_sizes(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1)
    dim = draw.dim(shape)
    cuts = sorted(draw.integer(0, shape[dim]) for _ in range(draw.count(most=128) - 1))
    sizes = tuple(end - start for start, end in pairwise((0, *cuts, shape[dim])))
    return call(tensor(*shape), split_sizes=sizes, dim=dim)


@op(torch.squeeze)
def squeeze(draw: Draw) -> Call:
    shape = draw.shape()
    shape = resized(shape, dim := draw.dim(shape), draw.choice(1, extent(shape, dim)))
    return call(tensor(*shape), dim=draw.choice(None, dim, dim, distinct_dims(draw, len(shape))))


@op(torch.unsqueeze)
def unsqueeze(draw: Draw) -> Call:
    shape = draw.shape(max_rank=7)
    return call(tensor(*shape), dim=draw.dim((*shape, 1)))


def _merged(draw: Draw, shape: Shape) -> Shape:
    """The shape with some neighbouring dimensions joined."""
    sizes = list(shape[:1])
    for size in shape[1:]:
        sizes.append(size * sizes.pop() if draw.flag() else size)
    return tuple(sizes)


def _inferred(draw: Draw, shape: Shape) -> Shape:
    return resized(shape, draw.dim(shape), -1) if 0 not in shape and draw.flag() else shape


def view(input: torch.Tensor, size: Any, contiguous: bool = False) -> torch.Tensor:
    """Any layout lets a dimension be split, but few let two be joined."""
    return (input.contiguous() if contiguous else input).view(size)


@op(view)
def _split_or_joined(draw: Draw) -> Call:
    shape = draw.shape()
    joins = draw.maybe(True)
    size = _inferred(draw, _merged(draw, shape[::-1]) if joins else shape)
    return call(tensor(*_merged(draw, shape)), size=size, contiguous=joins)


@op(torch.reshape)
def reshape(draw: Draw) -> Call:
    shape = draw.shape()
    size = _inferred(
        draw,
        _merged(draw, draw.choice(shape, shape, shape[::-1], (*shape[:7], math.prod(shape[7:])))),
    )
    return call(tensor(*draw.choice(shape, _merged(draw, shape))), shape=size)


@op(torch.Tensor.unfold, policy=replace(reusing(torch.Tensor.unfold), view=True))
def unfold(draw: Draw) -> Call:
    shape = draw.shape(max_rank=7)
    dim = draw.dim(shape)
    length = extent(shape, dim)
    size = min(
        draw.size() if draw.flag() else draw.choice(2, 3, length, max(length - 1, 0)), length
    )
    step = draw.choice(1, 1, 2, 3, size or 1, size + 1)
    return call(tensor(*shape), dimension=dim, size=size, step=step)


@op(torch.view_as_real, dtypes=COMPLEX)
def view_as_real(draw: Draw) -> Call:
    return call(tensor(*draw.shape(max_rank=7)))


def view_as_complex(input: torch.Tensor) -> torch.Tensor:
    """Only adjacent pairs at even places can be viewed, so any other layout is copied first."""
    *steps, last = input.storage_offset(), *input.stride()
    if last != 1 or any(step % 2 for step in steps):
        input = input.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(input)


@op(view_as_complex, dtypes=("float32", "float64"))
def _view_as_complex(draw: Draw) -> Call:
    return call(tensor(*draw.shape(max_rank=7), 2))


# These return a copy of the input, with new values in one of its views.


@op(torch.select_scatter, policy=EXACT, dtypes=REALS, params="input src")
def select_scatter(draw: Draw) -> Call:
    shape, dim, index = _selection(draw)
    rest = (size for place, size in enumerate(shape) if place != dim % len(shape))
    return call(tensor(*shape), tensor(*rest), dim=dim, index=index)


@op(torch.slice_scatter, policy=EXACT, dtypes=REALS, params="input src")
def slice_scatter(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1)
    dim = draw.dim(shape)
    bounds = slice_bounds(draw, shape[dim])
    length = len(range(shape[dim])[slice(*bounds.values())])
    return call(tensor(*shape), tensor(*resized(shape, dim, length)), dim=dim, **bounds)


@op(torch.diagonal_scatter, policy=EXACT, params="input src")
def diagonal_scatter(draw: Draw) -> Call:
    shape, where, taken = _diagonal(draw)
    return call(tensor(*shape), tensor(*taken), **where)
