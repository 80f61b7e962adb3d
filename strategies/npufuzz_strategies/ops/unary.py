"""Elementwise ops of one tensor."""

import torch

from npufuzz_strategies.dtype_table import FLOATS, NUMBERS
from npufuzz_strategies.policy import EXACT, Policy
from npufuzz_strategies.registry import Function, op
from npufuzz_strategies.structure import Call, Draw, call, tensor

APPROXIMATED = Policy(approximates=True)
POSITIVE = (0.01, 8.0)


def unary(
    function: Function,
    *,
    policy: Policy = APPROXIMATED,
    dtypes: tuple[str, ...] = FLOATS,
    usually: tuple[float, float] | None = None,
) -> None:
    inplace = getattr(torch.Tensor, f"{function.__name__}_")

    @op(function, policy=policy, dtypes=dtypes, inplace=inplace, out=True)
    def structure(draw: Draw) -> Call:
        return call(tensor(*draw.shape(), usually=usually))


unary(torch.abs, policy=EXACT, dtypes=NUMBERS)
unary(torch.exp)
unary(torch.log1p, usually=(-0.99, 8.0))
unary(torch.sqrt, usually=POSITIVE)


@op(torch.clamp, policy=EXACT, dtypes=NUMBERS, inplace=torch.Tensor.clamp_, out=True)
def clamp(draw: Draw) -> Call:
    low, high = draw.choice((0, None), (None, 1), (0, 2), (1, 1), (2, 1), (0.5, 2.5), (-1.5, None))
    return call(tensor(*draw.shape()), min=low, max=high)
