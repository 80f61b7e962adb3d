"""The older solver for triangular systems, which has kernels of its own."""

import math

import torch

from npufuzz_strategies.model.dtypes import COMPLEX
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("linalg")


@op(
    torch.triangular_solve,
    policy=Policy(length=lambda input, A, **_: 64 * A.size(-1), normwise=True, unit="matmul"),
    dtypes=("float32", "float64", *COMPLEX),
    params="input A",
    out=True,
)
def triangular_solve(draw: Draw) -> Call:
    size = draw.factor(draw.size(most=33))
    batch = tuple(draw.size(most=17) for _ in range(draw.choice(0, 0, 1, 1, 2)))
    of_sides, of_matrices = draw.choice(
        (batch, draw.broadcastable(batch)), (draw.broadcastable(batch), batch)
    )
    # A large diagonal keeps the system well conditioned.
    random, small = draw.random(), 0.5 / max(size, 1)
    diagonal = tuple(
        (row * size + row % size, random.choice((1, -1)) * random.uniform(1, 3))
        for row in range(math.prod(of_matrices) * size)
    )
    return call(
        tensor(*of_sides, size, draw.size(), within=(-4, 4)),
        Operand((*of_matrices, size, size), within=(-small, small), planted=diagonal),
        upper=draw.maybe(False),
        transpose=draw.maybe(True),
        unitriangular=draw.maybe(True),
    )
