"""Putting a pool's maxima back in their places, among zeros."""

import math
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.ops.windows import batches, sizes
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.index_operands import destinations
from npufuzz_strategies.spec.policy import Policy


def _written_twice(input: torch.Tensor, indices: torch.Tensor, output_size: Shape, **_: Any) -> Any:
    places = indices.flatten(-len(output_size))
    writes = places.new_zeros(*places.shape[:-1], math.prod(output_size))
    return writes.scatter_add(-1, places, torch.ones_like(places)).unflatten(-1, output_size) > 1


op = family(
    "unpooling", policy=Policy(exact=True, undefined=_written_twice), params="input indices"
)


def _unpool(draw: Draw, strides: Shape, **options: Any) -> Call:
    batch, channels, *image = sizes(draw, 2 + len(strides))
    leading = (*batches(draw, batch), channels)
    output = tuple(
        side * s + draw.integer(0, s - 1) for side, s in zip(image, strides, strict=True)
    )
    places = destinations(draw, (math.prod(leading), math.prod(image)), math.prod(output), dim=1)
    indices = replace(places, shape=(*leading, *image))
    return call(tensor(*indices.shape), indices, output_size=output, **options)


def _strides(draw: Draw, rank: int) -> Shape:
    return tuple(draw.factor(2, 2, 1, 3) for _ in range(rank))


@op(torch.ops.aten.max_unpool2d)
def max_unpool2d(draw: Draw) -> Call:
    return _unpool(draw, _strides(draw, 2))


@op(torch.ops.aten.max_unpool3d)
def max_unpool3d(draw: Draw) -> Call:
    strides = _strides(draw, 3)
    return _unpool(draw, strides, stride=strides, padding=(draw.integer(0, 1),) * 3)
