"""Copies to the device and back. A failure of any op whose inputs arrive wrong is filed here."""

import torch

from npufuzz_strategies.dtype_table import REALS
from npufuzz_strategies.policy import EXACT
from npufuzz_strategies.registry import op
from npufuzz_strategies.structure import Call, Draw, call, tensor


@op(torch.Tensor.cpu, name="transfer", policy=EXACT, dtypes=REALS, backward=False)
def transfer(draw: Draw) -> Call:
    return call(tensor(*draw.shape()))
