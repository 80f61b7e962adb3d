"""Ops that raise and print a byte that is not UTF-8, as a driver with another encoding may."""

import os

import torch

from npufuzz_strategies.registry import op
from npufuzz_strategies.spec.draw import call, tensor
from npufuzz_strategies.spec.policy import EXACT

_BYTE = os.fsdecode(b"\xff")


def neg_garbled(x):
    raise RuntimeError(f"bad {_BYTE} byte")


def neg_prints(x):
    print(f"算子 {_BYTE} \ud800")
    return -x


for _function in (neg_garbled, neg_prints):

    @op(_function, reference=torch.neg, policy=EXACT, dtypes=("float32",), backward=False)
    def _structure(draw):
        return call(tensor(*draw.shape(min_rank=1, max_rank=3, least=1)))
