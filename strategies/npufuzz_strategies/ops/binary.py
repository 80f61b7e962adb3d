"""Elementwise ops of several operands, which broadcast and promote."""

from typing import Any

import torch

from npufuzz_strategies.dtype_table import NUMBERS, REALS
from npufuzz_strategies.policy import EXACT
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, Operand, call, tensor


def pair(draw: Draw, *, scalars: tuple[Any, ...] = (2, 3, -3, 0.5, -1.5)) -> tuple[Operand, Any]:
    """A tensor, and a second operand: a tensor that broadcasts, a scalar, or the first again."""
    shape = draw.shape()
    first = tensor(*shape)
    match draw.choice(*["tensor"] * 5, "smaller first", "0-d", "same", "scalar", "scalar"):
        case "smaller first":
            return tensor(*draw.broadcastable(shape)), first
        case "0-d":
            return first, tensor()
        case "same":
            return first, first
        case "scalar" if scalars:
            return first, draw.choice(*scalars)
    return first, tensor(*draw.broadcastable(shape))


@op(torch.add, dtypes=NUMBERS, inplace=torch.Tensor.add_, out=True, promotes=True)
def add(draw: Draw) -> Call:
    return call(*pair(draw), alpha=draw.choice(None, None, 2, 3))


@op(torch.mul, dtypes=REALS, inplace=torch.Tensor.mul_, out=True, promotes=True)
def mul(draw: Draw) -> Call:
    return call(*pair(draw))


@op(torch.div, dtypes=NUMBERS, inplace=torch.Tensor.div_, out=True, promotes=True)
def div(draw: Draw) -> Call:
    return call(*pair(draw))


@op(torch.where, policy=EXACT, dtypes=REALS, params="condition input other", out=True)
def where(draw: Draw) -> Call:
    shape = draw.shape()
    condition = tensor(*draw.broadcastable(shape), dtype="bool", within=(0, 1))
    return call(condition, tensor(*shape), tensor(*draw.broadcastable(shape)))
