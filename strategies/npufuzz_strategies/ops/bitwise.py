"""Elementwise ops on the bits of integers and booleans."""

from typing import Any

import torch

from npufuzz_strategies.model.dtypes import INTEGERS
from npufuzz_strategies.ops.binary import binary, pair, wraps
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Scalar, call, tensor
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("bitwise", inplace=True, out=True, backward=False)
_BITS = (*INTEGERS, "bool", "bool")

for _function in (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor):
    binary(
        _function,
        policy=EXACT,
        dtypes=_BITS,
        scalars=(Scalar(),),
        number_first=True,
        backward=False,
        family="bitwise",
    )


@op(torch.bitwise_not, policy=EXACT, dtypes=_BITS)
def bitwise_not(draw: Draw) -> Call:
    return call(tensor(*draw.shape()))


def _shifts_too_far(input: Any, other: Any) -> torch.Tensor:
    bits = torch.iinfo(torch.result_type(input, other)).bits
    return (torch.as_tensor(other) >= bits) | wraps(input, other)


_SHIFT = Policy(exact=True, undefined=_shifts_too_far)


@op(torch.bitwise_right_shift, policy=_SHIFT, dtypes=INTEGERS, promotes=True)
@op(torch.bitwise_left_shift, policy=_SHIFT, dtypes=INTEGERS, promotes=True)
def shift(draw: Draw) -> Call:
    most = draw.choice(7, 7, 15, 31, 63)
    input, other = pair(draw, scalars=(1, 0, 4, most), within=(0, most))
    if not isinstance(other, int) and draw.choice(*[False] * 15, True):
        return call(Scalar(), other)
    return call(input, other)
