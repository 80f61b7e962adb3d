"""Dividing vectors by their norms."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.dtypes import DTYPES, INEXACT
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("unit_vectors")


def _length(*tensors: torch.Tensor, dim: Any = 1, **options: Any) -> int:
    shape = torch.broadcast_tensors(*tensors)[0].shape or (1,)
    return math.prod(shape[each] for each in (dim if isinstance(dim, tuple) else (dim,)))


def _norm_overflows(
    input: torch.Tensor, p: float = 2, dim: Any = 1, **options: Any
) -> torch.Tensor:
    """A kernel may scale the powers that it sums, or let them leave float32."""
    powers = input.abs().nan_to_num(0, 0) ** (p if math.isfinite(p) else 1)
    return 2 * powers.sum(dim, keepdim=True) > DTYPES["float32"].max


@op(
    F.normalize,
    policy=Policy(length=_length, composite=True, undefined=_norm_overflows),
    dtypes=INEXACT,
    out=True,
)
def normalize(draw: Draw) -> Call:
    shape = draw.shape(least=int(draw.choice(True, True, False)))
    several = (None, (0, -1)) if len(shape) > 1 else ()
    return call(
        tensor(*shape),
        p=draw.maybe(1, 1.0, 3, 1.5, 0.5, math.inf if all(shape) else 2),
        dim=draw.choice(*[draw.dim(shape)] * 4, *several),
        eps=draw.maybe(1e-6, 1e-3, 2.0),
    )


def _either_overflows(*tensors: torch.Tensor, dim: int = 1, **options: Any) -> torch.Tensor:
    first, second = (_norm_overflows(each, dim=dim) for each in torch.broadcast_tensors(*tensors))
    return (first | second).squeeze(dim)


def _parallel_cancels(e: float, name: str, *tensors: torch.Tensor, **options: Any) -> Any:
    """The gradient is a difference of unit vectors, and depends on how their norms round."""
    dim, eps = options.get("dim", 1), options.get("eps", 1e-8)
    vectors, place = torch.broadcast_tensors(*tensors), int(name != "input")
    norms = [each.norm(dim=dim, keepdim=True).clamp_min(eps) for each in vectors]
    units = vectors[0].abs() / norms[0] + vectors[1].abs() / norms[1]
    drift = min(e, DTYPES["float32"].eps) * (4 + _length(*tensors, **options) / 4)
    return (drift * units / norms[place]).sum_to_size(tensors[place].shape)


@op(
    F.cosine_similarity,
    policy=Policy(
        length=_length, composite=True, gradient_term=_parallel_cancels, undefined=_either_overflows
    ),
)
def cosine_similarity(draw: Draw) -> Call:
    shape = draw.shape()
    first, second = tensor(*shape), tensor(*draw.broadcastable(shape))
    return call(
        *draw.choice(*[(first, second), (second, first)] * 3, (first, first)),
        dim=draw.choice(*[draw.dim(shape)] * 3, *[None] * (len(shape) > 1)),
        eps=draw.maybe(1e-6, 1e-3, 2.0),
    )


def _other_dims(input: torch.Tensor, dim: int) -> tuple[int, ...]:
    return tuple(each for each in range(input.ndim) if each != dim % input.ndim)


@op(
    torch.renorm,
    policy=Policy(
        length=lambda input, dim, **_: _length(input, dim=_other_dims(input, dim)),
        composite=True,
        undefined=lambda input, p, dim, **_: _norm_overflows(input, p, _other_dims(input, dim)),
    ),
    dtypes=INEXACT,
    inplace=True,
    out=True,
)
def renorm(draw: Draw) -> Call:
    shape = draw.shape(min_rank=2, least=draw.choice(1, 1, 1, 0))
    return call(
        tensor(*shape),
        p=draw.choice(2, 2, 1, 3, 1.5, 0.5, math.inf if all(shape) else 2),
        dim=draw.dim(shape),
        maxnorm=draw.choice(1, 0.5, 2.5, 10, 100.0, 0),
    )
