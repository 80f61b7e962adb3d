"""Normalisations within a sample."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.moments import Moments, normalising
from npufuzz_strategies.ops.windows import batches, sizes
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor

op = family("normalisations")


def epsilons(draw: Draw) -> float | None:
    return draw.maybe(1e-3, 1e-6, 1e-8, 1e-12, 0.5)


def affine(draw: Draw, *shape: int, dtype: str | None = None) -> dict[str, Operand | None]:
    present = draw.choice((), ("weight", "bias"), ("weight", "bias"), ("weight",), ("bias",))
    # A model's layers nearly always have both.
    present = ("weight", "bias") if draw.of_a_model and draw.chance(0.7) else present
    return {name: tensor(*shape, dtype=dtype) for name in present}


def layer_shapes(draw: Draw) -> tuple[Shape, Shape]:
    if draw.of_a_model:
        hidden = draw.size(least=1, role="hidden")
        tokens = draw.size(least=draw.choice(1, 32, 32, 32), role="tokens")
        return draw.choice((tokens,), (1, tokens)), (hidden,)
    if draw.flag():
        features = draw.shape(min_rank=1, max_rank=3, least=1)
        return draw.shape(max_rank=3), features
    return draw.shape(max_rank=3), draw.shape(min_rank=1, max_rank=2, least=1)


def _layer_moments(
    input: torch.Tensor, normalized_shape: Shape, weight: Any = None, eps: float = 1e-5, **rest: Any
) -> Moments:
    return Moments(input, tuple(range(-len(normalized_shape), 0)), weight, eps)


def _layer(draw: Draw) -> Call:
    rows, features = layer_shapes(draw)
    input = tensor(*rows, *features)
    return call(input, normalized_shape=features, **affine(draw, *features), eps=epsilons(draw))


def native_layer_norm(
    input: torch.Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> list[torch.Tensor]:
    # Devices keep the statistics of half precision in either dtype.
    output, *saved = torch.native_layer_norm(input, normalized_shape, weight, bias, eps)
    return [output, *(each.detach().to(input.dtype) for each in saved)]


op(F.layer_norm, policy=normalising(_layer_moments), common=True)(_layer)
op(native_layer_norm, policy=normalising(_layer_moments))(_layer)


def _rms_moments(input: torch.Tensor, eps: float | None = None, **options: Any) -> Moments:
    moments = _layer_moments(input, eps=eps or DTYPES["float64"].eps, **options)
    squares = input.square().mean(moments.dims, keepdim=True)
    # The default epsilon is that of the dtype or of float32, depending on the version.
    return replace(moments, given=(torch.zeros(()), squares), free_eps=eps is None)


@op(F.rms_norm, policy=normalising(_rms_moments, composite=True), common=True)
def rms_norm(draw: Draw) -> Call:
    rows, features = layer_shapes(draw)
    return call(
        tensor(*rows, *features),
        normalized_shape=features,
        weight=draw.maybe(tensor(*features)),
        eps=draw.choice(None, 1e-6, 1e-6, 1e-5, 1e-12, 0.5),
    )


def grouped(input: torch.Tensor, groups: int) -> torch.Tensor:
    batch, channels, *image = input.shape
    return input.reshape(batch, groups, channels // groups, math.prod(image))


def _group_moments(
    input: torch.Tensor, num_groups: int, weight: Any = None, eps: float = 1e-5, **rest: Any
) -> Moments:
    weight = None if weight is None else weight.reshape(num_groups, -1, 1)
    return Moments(grouped(input, num_groups), (2, 3), weight, eps)


def group_shape(draw: Draw) -> tuple[Shape, int]:
    batch, groups, members, *image = sizes(draw, 3 + draw.choice(0, 1, 1, 2, 2, 2, 3))
    members = max(members, 2) if batch * math.prod(image) == 1 else members
    return (*batches(draw, batch, optional=False), groups * members, *image), groups


def _group(draw: Draw) -> Call:
    shape, groups = group_shape(draw)
    given = affine(draw, shape[1])
    if list(given) == ["bias"]:
        # The CPU has no gradient for a bias without a weight.
        given["bias"] = tensor(shape[1], differentiable=False)
    return call(tensor(*shape), num_groups=groups, **given, eps=epsilons(draw))


def dense(*tensors: torch.Tensor | None) -> list[Any]:
    """The kernels of group normalisation ignore strides, and leave this to their callers."""
    return [None if each is None else each.contiguous() for each in tensors]


def native_group_norm(
    input: torch.Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> list[torch.Tensor]:
    extents = len(input), input.size(1), math.prod(input.shape[2:])
    output, *saved = torch.ops.aten.native_group_norm(
        *dense(input, weight, bias), *extents, num_groups, eps
    )
    return [output, *(each.detach().to(input.dtype) for each in saved)]


@op(F.group_norm, policy=normalising(_group_moments))
def group_norm(draw: Draw) -> Call:
    drawn = _group(draw)
    if len(drawn.args[0].shape) < 4:
        return drawn
    # The CPU crashes when a channels-last input needs no gradient, but its parameters do.
    frozen = {
        name: replace(value, differentiable=False)
        for name, value in drawn.kwargs.items()
        if isinstance(value, Operand)
    }
    return call(*drawn.args, **{**drawn.kwargs, **frozen})


op(native_group_norm, policy=normalising(_group_moments))(_group)
