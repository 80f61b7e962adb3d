"""Reductions and scans."""

import math
from typing import Any

import torch

from npufuzz_strategies.case import Shape, leaves
from npufuzz_strategies.dtype_table import FLOATS, NUMBERS, REALS
from npufuzz_strategies.policy import EXACT, Policy
from npufuzz_strategies.registry import Function, op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def reduced_length(input: torch.Tensor, dim: Any = None, **kwargs: Any) -> int:
    if dim is None or dim == () or not input.ndim:
        return input.numel()
    return math.prod(input.size(int(each)) for each in leaves(dim))


ACCUMULATING = Policy(length=reduced_length)


def dims(draw: Draw, shape: Shape) -> int | Shape:
    """One dimension, or several."""
    if len(shape) < 2 or draw.choice(True, True, False):
        return draw.dim(shape)
    return tuple(dim for dim in range(len(shape)) if draw.flag()) or (0, -1)


def reduction(
    function: Function,
    *,
    policy: Policy = ACCUMULATING,
    dtypes: tuple[str, ...] = FLOATS,
    needs_elements: bool = False,
) -> None:
    @op(function, policy=policy, dtypes=dtypes, out=True)
    def structure(draw: Draw) -> Call:
        shape = draw.shape(least=int(needs_elements))
        dim = dims(draw, shape) if draw.choice(True, True, False) else ()
        return call(tensor(*shape), dim=dim, keepdim=draw.maybe(True))


reduction(torch.sum, dtypes=REALS)
reduction(torch.mean)
reduction(torch.amax, policy=EXACT, dtypes=NUMBERS, needs_elements=True)


@op(torch.cumsum, policy=ACCUMULATING, dtypes=NUMBERS, inplace=torch.Tensor.cumsum_, out=True)
def cumsum(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dim=draw.dim(shape))
