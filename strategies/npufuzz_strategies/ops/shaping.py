"""Ops that rearrange, repeat or join tensors."""

import math

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import EVERY
from npufuzz_strategies.ops.running_totals import reusing
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.dimensions import distinct_dims, resized
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor
from npufuzz_strategies.spec.index_operands import MOST_LITERALS
from npufuzz_strategies.spec.policy import COPY, EXACT

op = family("shaping", policy=COPY, dtypes=EVERY)


def _count(draw: Draw) -> int:
    """Kernels take their inputs in batches, of 32 to 128."""
    return draw.count(most=512)


def _pieces(draw: Draw, shapes: list[Shape]) -> list[Operand]:
    mixed = draw.choice(False, False, False, True)
    pieces = [tensor(*shape, own_dtype=mixed) for shape in shapes]
    return [*pieces, pieces[0]] if draw.choice(False, False, False, False, True) else pieces


@op(torch.cat, params="input", out=True, common=True)
def cat(draw: Draw) -> Call:
    count, shape = _count(draw), draw.shape(min_rank=1)
    size = shape[dim := draw.dim(shape)]
    others = (draw.choice(size, size, size // 2, min(size, 2), 1, 0) for _ in range(count - 1))
    shapes = [shape, *(resized(shape, dim, other) for other in others)]
    # An empty vector goes with any shape.
    shapes += [(0,)] * draw.choice(0, 0, 0, 0, 1)
    first = draw.integer(0, len(shapes) - 1)
    return call(_pieces(draw, [*shapes[first:], *shapes[:first]]), dim=dim)


@op(torch.stack, params="input", out=True)
def stack(draw: Draw) -> Call:
    count, shape = _count(draw), draw.shape(max_rank=7)
    return call(_pieces(draw, [shape] * count), dim=draw.dim((*shape, 1)))


@op(torch.flip)
def flip(draw: Draw) -> Call:
    shape = draw.shape()
    return call(
        tensor(*shape), dims=() if draw.integer(0, 9) == 9 else distinct_dims(draw, len(shape))
    )


@op(torch.roll)
def roll(draw: Draw) -> Call:
    shape = draw.shape()
    dims = tuple(draw.dim(shape) for _ in range(draw.choice(1, 1, 0, 2, 3) if shape else 0))
    sizes = [shape[dim] for dim in dims] or [math.prod(shape)]
    shifts = tuple(draw.choice(1, -1, 0, n // 2, n, -n - 1, 2 * n + 1, 2**31 + 1) for n in sizes)
    return call(tensor(*shape), shifts=shifts, dims=dims or None)


@op(torch.Tensor.repeat)
def repeat(draw: Draw) -> Call:
    long = draw.size()
    shape = draw.shape(max_rank=6)
    rank = len(shape) + draw.choice(0, 0, 1, 2)
    repeats = tuple(draw.factor(1, 1, 2, 3) for _ in range(rank))
    return call(tensor(*shape), repeats=resized(repeats, draw.dim(repeats), long))


@op(torch.repeat_interleave, policy=reusing(torch.repeat_interleave), params="input repeats")
def repeat_interleave(draw: Draw) -> Call:
    times, shape = draw.size(), draw.shape()
    dim = draw.dim(shape) if len(shape) > 0 and draw.choice(True, True, False) else None
    count = math.prod(shape) if dim is None else shape[dim]
    repeats: Operand | int = times
    total: int | None = times * count
    form, dtype = draw.choice("number", "one", "each", "each"), draw.choice("int64", "int32")
    if form == "one":
        repeats = tensor(*draw.choice((), (1,)), dtype=dtype, values=(times,))
    elif form == "each" and 0 < count <= MOST_LITERALS:
        values = tuple(draw.random().choices((0, 1, 2, times), k=count))
        repeats, total = tensor(count, dtype=dtype, values=values), sum(values)
    elif form == "each":
        repeats, total = tensor(count, dtype=dtype, within=(0, 2)), None
    return call(tensor(*shape), repeats, dim=dim, output_size=draw.maybe(total))


# No `out=`: the CPU writes outside one whose batch dimensions cannot be joined into one.
@op(torch.triu, policy=EXACT, inplace=True)
@op(torch.tril, policy=EXACT, inplace=True)
def triangle(draw: Draw) -> Call:
    *_, rows, columns = shape = draw.shape(min_rank=2)
    edges = (columns - 1, columns, 1 - rows, -rows, 2**32, -(2**32))
    return call(tensor(*shape), diagonal=draw.choice(None, 1, -1, 2, -2, draw.choice(*edges)))


@op(torch.diag_embed)
def diag_embed(draw: Draw) -> Call:
    # The result is a square, with a side of the length and the offset together.
    length = draw.size(most=65)
    side = draw.factor(length, length, length + 1, length + 2)
    batch = draw.shape(max_rank=4)
    first, second = distinct_dims(draw, len(batch) + 2, 2) if draw.flag() else (None, None)
    offset = (side - length) * draw.choice(1, -1)
    return call(tensor(*batch, length), offset=offset or None, dim1=first, dim2=second)


def _pixels(draw: Draw) -> tuple[int, Shape]:
    factor = math.isqrt(draw.factor(4, 4, 9, 1, 16, 25))
    return factor, draw.shape(min_rank=3, max_rank=5, least=1)


@op(F.pixel_shuffle)
def pixel_shuffle(draw: Draw) -> Call:
    factor, (*batch, channels, height, width) = _pixels(draw)
    return call(tensor(*batch, channels * factor**2, height, width), upscale_factor=factor)


@op(F.pixel_unshuffle)
def pixel_unshuffle(draw: Draw) -> Call:
    factor, (*batch, height, width) = _pixels(draw)
    return call(tensor(*batch, height * factor, width * factor), downscale_factor=factor)


@op(torch.channel_shuffle)
def channel_shuffle(draw: Draw) -> Call:
    groups = draw.factor(2, 2, 3, 1, 4, 8)
    batch, channels, *image = draw.shape(min_rank=3, max_rank=5, least=1)
    return call(tensor(batch, channels * groups, *image), groups=groups)
