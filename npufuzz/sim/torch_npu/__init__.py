"""A stand-in for the torch_npu package. `npufuzz.sim.install` imports it under that name."""

import torch

from npufuzz.sim.casts import get_npu_format, npu_format_cast, npu_format_cast_
from npufuzz.sim.formats import Format

from . import npu, utils

__all__ = ["Format", "get_npu_format", "npu", "npu_format_cast", "npu_format_cast_", "utils"]

# A real torch_npu carries the version of the torch that it pairs with.
__version__ = torch.__version__.partition("+")[0] + "+simulated"
