"""Normalisations."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.policy import Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def _rounded_mean(
    e: float,
    input: torch.Tensor,
    normalized_shape: tuple[int, ...],
    weight: torch.Tensor | None = None,
    eps: float = 1e-5,
    **kwargs: Any,
) -> torch.Tensor:
    dims = tuple(range(-len(normalized_shape), 0))
    variance, mean = torch.var_mean(input, dims, correction=0, keepdim=True)
    return 2 * e * (mean * (1 if weight is None else weight)).abs() / (variance + eps).sqrt()


def _normalised(input: torch.Tensor, normalized_shape: tuple[int, ...], **kwargs: Any) -> int:
    return math.prod(normalized_shape)


def _variance_overflows(
    input: torch.Tensor, normalized_shape: tuple[int, ...], **kwargs: Any
) -> torch.Tensor:
    """Whether the sum of squares leaves float32 depends on how a kernel centres and orders it."""
    dims = tuple(range(-len(normalized_shape), 0))
    squares = input.nan_to_num(0, 0, 0).square().sum(dims, keepdim=True)
    return 4 * squares > torch.finfo(torch.float32).max


@op(
    F.layer_norm,
    policy=Policy(length=_normalised, term=_rounded_mean, undefined=_variance_overflows),
)
def layer_norm(draw: Draw) -> Call:
    features = draw.shape(min_rank=1, max_rank=2, least=1)
    return call(
        tensor(*draw.shape(max_rank=3), *features),
        normalized_shape=features,
        weight=draw.maybe(tensor(*features)),
        bias=draw.maybe(tensor(*features)),
        eps=draw.maybe(1e-3, 1e-8),
    )
