"""Activations, and the softmax family."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.policy import EXACT, Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def _tail(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return input.abs().nan_to_num(1).clamp(1, 128)


def length_along(input: torch.Tensor, dim: int, **kwargs: Any) -> int:
    return input.size(dim) if input.ndim else 1


ACTIVATION = Policy(approximates=True, tail=_tail)


@op(torch.relu, policy=EXACT, inplace=torch.Tensor.relu_)
@op(torch.sigmoid, policy=ACTIVATION, inplace=torch.Tensor.sigmoid_, out=True)
def plain(draw: Draw) -> Call:
    return call(tensor(*draw.shape()))


@op(F.gelu, policy=ACTIVATION)
def gelu(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), approximate=draw.maybe("tanh"))


@op(torch.softmax, policy=Policy(length=length_along, tail=lambda *args, **kwargs: 1.0))
@op(torch.log_softmax, policy=Policy(length=length_along, logarithm=True))
def along_a_dim(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dim=draw.dim(shape))
