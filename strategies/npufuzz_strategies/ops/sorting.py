"""Sorting. Equal values may come in any order, so indices are checked by what they select."""

import torch

from npufuzz_strategies.dtype_table import NUMBERS
from npufuzz_strategies.policy import Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


def sorted_by_property(
    outputs: list[torch.Tensor],
    input: torch.Tensor,
    dim: int = -1,
    stable: bool = False,
    **kwargs: object,
) -> list[torch.Tensor]:
    values, indices = outputs
    if stable or not input.numel():
        return outputs
    selected = input.gather(dim, indices.clamp(0, input.size(dim) - 1 if input.ndim else 0))
    return [values, indices.sort(dim).values, selected.to(values.dtype)]


@op(
    torch.sort,
    policy=Policy(exact=True, properties=sorted_by_property),
    dtypes=NUMBERS,
    out=True,
    # The gradient follows the order of ties.
    backward=False,
)
def sort(draw: Draw) -> Call:
    shape = draw.shape()
    return call(
        tensor(*shape), dim=draw.dim(shape), descending=draw.maybe(True), stable=draw.maybe(True)
    )
