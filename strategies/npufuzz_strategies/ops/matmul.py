"""Matrix products."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.policy import Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def _inner(input: torch.Tensor, *args: Any, **kwargs: Any) -> int:
    return input.size(-1)


# Composite: for some layouts the bias is added by a second kernel.
@op(F.linear, policy=Policy(length=_inner, unit="matmul", composite=True), params="input weight")
def linear(draw: Draw) -> Call:
    batch, inner, outer = draw.shape(max_rank=3), draw.size(), draw.size()
    return call(tensor(*batch, inner), tensor(outer, inner), bias=draw.maybe(tensor(outer)))


@op(torch.bmm, policy=Policy(length=_inner, unit="matmul"), params="input mat2", out=True)
def bmm(draw: Draw) -> Call:
    inner, rows, columns, batch = draw.size(), draw.size(), draw.size(), draw.size()
    return call(tensor(batch, rows, inner), tensor(batch, inner, columns))
