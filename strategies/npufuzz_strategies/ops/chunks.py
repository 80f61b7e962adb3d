"""The copies with which FSDP packs and unpacks its shards."""

import torch

from npufuzz_strategies.model.dtypes import EVERY
from npufuzz_strategies.ops.views import split_with_sizes
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import COPY

op = family("chunks", policy=COPY, dtypes=EVERY, params="input", out=True)

op(torch.split_with_sizes_copy)(split_with_sizes)


@op(torch._chunk_cat, backward=False)
def chunk_cat(draw: Draw) -> Call:
    count, chunks = draw.count(most=128), draw.factor(2, 1, 3, 4, 8, 16)
    shape = draw.shape(min_rank=1, max_rank=5, least=1)
    # The tensors agree only before `dim`. Each is padded with zeros to fill its chunks.
    dim = draw.choice(0, draw.integer(0, len(shape) - 1))
    rests = ((1,), (chunks,), (chunks + 1,), (3, 2), shape[dim:])
    shapes = [(*shape[:dim], *draw.choice(*rests)) for _ in range(count - 1)]
    shapes.insert(draw.integer(0, count - 1), shape)
    if all(len(each) == len(shape) for each in shapes) and draw.flag():
        dim -= len(shape)
    return call([tensor(*each) for each in shapes], dim=dim, num_chunks=chunks)
