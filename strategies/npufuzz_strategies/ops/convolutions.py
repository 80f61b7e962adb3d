"""Convolutions and pooling."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.policy import Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def _filter_size(input: torch.Tensor, weight: torch.Tensor, **kwargs: Any) -> int:
    return weight[0].numel()


def _meets_padding(input: torch.Tensor, weight: torch.Tensor, **kwargs: Any) -> bool:
    """A kernel may skip the padding or multiply it, and 0 times infinity is NaN."""
    return bool(kwargs.get("padding")) and not weight.isfinite().all()


CONVOLUTION = Policy(length=_filter_size, unit="conv", composite=True, undefined=_meets_padding)


@op(F.conv2d, policy=CONVOLUTION, params="input weight")
def conv2d(draw: Draw) -> Call:
    groups = draw.factor(1, 1, 2, 3)
    outer, inner = draw.size(least=1) * groups, draw.size(least=1)
    kernel, dilation = (draw.factor(1, 2, 3), draw.factor(1, 2, 3)), draw.choice(1, 1, 2)
    image = [(side - 1) * dilation + draw.size(least=1) for side in kernel]
    return call(
        tensor(draw.size(most=4), inner * groups, *image),
        tensor(outer, inner, *kernel),
        bias=draw.maybe(tensor(outer)),
        stride=draw.maybe(2, (1, 2)),
        padding=draw.maybe(1, (0, 2)),
        dilation=dilation,
        groups=groups,
    )


@op(F.avg_pool2d, policy=Policy(length=lambda input, kernel_size, **kwargs: kernel_size**2))
def avg_pool2d(draw: Draw) -> Call:
    kernel = draw.factor(1, 2, 2, 3, 4)
    image = [kernel - 1 + draw.size(least=1) for _ in range(2)]
    return call(
        tensor(*draw.shape(min_rank=1, max_rank=2, least=1), *image),
        kernel_size=kernel,
        stride=draw.maybe(1, 2, 3),
        padding=draw.maybe(kernel // 2),
        ceil_mode=draw.maybe(True),
        count_include_pad=draw.maybe(False),
    )
