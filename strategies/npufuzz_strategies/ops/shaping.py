"""Ops that rearrange or join tensors."""

import torch

from npufuzz_strategies.dtype_table import REALS
from npufuzz_strategies.policy import EXACT
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


@op(torch.cat, policy=EXACT, dtypes=REALS, params="input", out=True)
def cat(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1)
    dim = draw.dim(shape)
    at = dim % len(shape)
    sizes = [shape[at], *(draw.choice(shape[at], 1, 2, 0) for _ in range(draw.integer(0, 2)))]
    return call([tensor(*shape[:at], size, *shape[at + 1 :]) for size in sizes], dim=dim)


@op(torch.flip, policy=EXACT, dtypes=REALS)
def flip(draw: Draw) -> Call:
    shape = draw.shape()
    return call(tensor(*shape), dims=tuple(dim for dim in range(len(shape)) if draw.flag()))
