"""Gathering, scattering and embeddings."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.dtype_table import REALS
from npufuzz_strategies.policy import EXACT, Policy
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, indices, tensor


@op(torch.gather, policy=EXACT, dtypes=REALS, params="input dim index", out=True)
def gather(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1, least=1)
    dim = draw.dim(shape)
    taken = [draw.choice(size, size, 1) for size in shape]
    taken[dim] = draw.size()
    return call(tensor(*shape), dim, indices(*taken, below=shape[dim]))


def _written_twice(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: Any
) -> torch.Tensor | bool:
    """Where several sources meet, any of them may win."""
    if not isinstance(src, torch.Tensor):
        return False
    return input.new_zeros(input.shape).long().scatter_add(dim, index, torch.ones_like(index)) > 1


@op(
    torch.scatter,
    policy=Policy(exact=True, undefined=_written_twice),
    dtypes=REALS,
    params="input dim index src",
    inplace=torch.Tensor.scatter_,
    out=True,
)
def scatter(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1, least=1)
    dim = draw.dim(shape)
    given = [draw.choice(size, size, 1) for size in shape]
    given[dim] = draw.choice(1, 1, 2, shape[dim], 0)
    source = draw.choice(tensor(*given), tensor(*given), 1)
    return call(tensor(*shape), dim, indices(*given, below=shape[dim]), source)


def _embedding_bag(
    input: torch.Tensor, weight: torch.Tensor, scale_grad_by_freq: bool = False, **kwargs: Any
) -> torch.Tensor:
    """The CPU divides a row's gradient by another row's count: try the indices [0, 0, 2]."""
    if scale_grad_by_freq and weight.requires_grad:
        counts = input.flatten().bincount(minlength=len(weight)).clamp_min(1)
        weight = weight.clone()
        weight.register_hook(lambda gradient: gradient / counts[:, None])
    return F.embedding_bag(input, weight, **kwargs)


@op(
    F.embedding_bag,
    corrected=_embedding_bag,
    policy=Policy(length=lambda input, *args, **kwargs: input.numel()),
    params="input weight",
)
def embedding_bag(draw: Draw) -> Call:
    rows, width = draw.size(least=1), draw.size(least=1)
    mode = draw.choice(None, "sum", "max")
    offsets = None
    bags: tuple[int, ...]
    if draw.flag():
        bags = (draw.size(least=1), draw.size(least=1))
    else:
        bags = (count := draw.size(least=1),)
        starts = sorted(draw.integer(0, count) for _ in range(draw.integer(0, 3)))
        offsets = tensor(1 + len(starts), dtype="int64", values=(0, *starts))
    return call(
        indices(*bags, below=rows),
        # Where several rows tie for the maximum, any of them may get the gradient.
        tensor(rows, width, differentiable=mode != "max"),
        offsets=offsets,
        mode=mode,
        scale_grad_by_freq=None if mode == "max" else draw.maybe(True),
        per_sample_weights=draw.maybe(tensor(*bags)) if mode == "sum" else None,
        padding_idx=draw.choice(None, None, 0, rows - 1),
    )
