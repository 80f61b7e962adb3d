"""Pooling to a given size."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.ops.pooling import has_ties, winners
from npufuzz_strategies.ops.windows import batches, per_axis, sizes
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("adaptive_pooling")
aten = torch.ops.aten


def _adaptive(draw: Draw, rank: int) -> tuple[Shape, Shape, Shape]:
    """Leading dimensions, an image, and an output that may be smaller or larger."""
    style = draw.choice("global", "divides", "free", "free", "free")
    batch, channels, *drawn = sizes(draw, 2 + rank)
    pairs = []
    for size in drawn:
        if style == "free":
            other = draw.choice(1, 2, 3, 5, 7, size, size + 1, size * 2 // 3 + 1)
            other = draw.factor(1, other) if size < other < 8 else other
            pairs.append(draw.choice((size, other), (size, other), (other, size)))
        else:
            pairs.append((size, 1) if style == "global" else (size * draw.factor(1, 2, 3), size))
    image, output = zip(*pairs, strict=True)
    return (*batches(draw, batch), channels), image, output


def _adaptive_call(draw: Draw, rank: int, *, public: bool = True) -> Call:
    leading, image, output = _adaptive(draw, rank)
    size: Any = output
    if public and len(set(output)) == 1:
        size = output[0]
    elif public:
        size = tuple(None if new == old else new for old, new in zip(image, output, strict=True))
    return call(tensor(*leading, *image), output_size=size)


def _bin_size(rank: int) -> Callable[..., int]:
    def bin_size(input: torch.Tensor, output_size: Any, **kwargs: Any) -> int:
        sides = zip(input.shape[-rank:], per_axis(output_size, rank), strict=True)
        return math.prod(min(old // (new or old) + 2, old) for old, new in sides)

    return bin_size


def _adaptive_average(function: Function, rank: int, *, public: bool = True) -> None:
    # Some kernels divide by one side after another.
    @op(function, policy=Policy(length=_bin_size(rank), composite=rank > 1))
    def strategy(draw: Draw) -> Call:
        return _adaptive_call(draw, rank, public=public)


_adaptive_average(F.adaptive_avg_pool1d, 1)
_adaptive_average(F.adaptive_avg_pool2d, 2)
_adaptive_average(F.adaptive_avg_pool3d, 3)
# The public functions turn a global pool into a mean, which never reaches these kernels.
_adaptive_average(aten._adaptive_avg_pool2d, 2, public=False)
_adaptive_average(aten._adaptive_avg_pool3d, 3, public=False)


def _bins_met(grad_output: torch.Tensor, input: torch.Tensor) -> int:
    return _bin_size(2)(grad_output, input.shape[-2:])


@op(
    aten._adaptive_avg_pool2d_backward,
    policy=Policy(length=_bins_met, composite=True),
    params="grad_output input",
)
def adaptive_avg_pool2d_backward(draw: Draw) -> Call:
    leading, image, output = _adaptive(draw, 2)
    return call(tensor(*leading, *output), tensor(*leading, *image, differentiable=False))


def _adaptive_winners(outputs: list[torch.Tensor], input: torch.Tensor, rank: int) -> Any:
    if len(outputs) == 1:
        return outputs
    sides, places = input.shape, outputs[0].shape
    starts = [torch.arange(places[n]) * sides[n] // places[n] for n in range(-rank, 0)]
    ends = [-(-torch.arange(1, places[n] + 1) * sides[n] // places[n]) for n in range(-rank, 0)]
    return winners(outputs, input, starts, lambda n, at: at < ends[n] - starts[n])


def adaptive_winners_2d(outputs: list[torch.Tensor], input: torch.Tensor, **options: Any) -> Any:
    return _adaptive_winners(outputs, input, 2)


def adaptive_winners_3d(outputs: list[torch.Tensor], input: torch.Tensor, **options: Any) -> Any:
    return _adaptive_winners(outputs, input, 3)


def _adaptive_max(function: Function, indexed: Function, rank: int, properties: Function) -> None:
    policy = Policy(exact=True, properties=properties, ambiguous_gradient=has_ties(indexed))

    @op(function, policy=policy)
    def strategy(draw: Draw) -> Call:
        drawn = _adaptive_call(draw, rank)
        return call(*drawn.args, **drawn.kwargs, return_indices=draw.maybe(True))


_adaptive_max(F.adaptive_max_pool2d, F.adaptive_max_pool2d_with_indices, 2, adaptive_winners_2d)
_adaptive_max(F.adaptive_max_pool3d, F.adaptive_max_pool3d_with_indices, 3, adaptive_winners_3d)
