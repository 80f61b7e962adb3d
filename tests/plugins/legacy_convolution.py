"""A software NPU whose legacy convolution is wrong, and whose aclnn one is right."""

import torch

from npufuzz.sim import run_kernel
from npufuzz.sim.settings import state

library = torch.library.Library("aten", "IMPL")


def convolution(*args):
    result = run_kernel(torch.ops.aten.convolution.default, *args)
    return result + 1 if state.allow_internal_format else result


library.impl("convolution", convolution, "PrivateUse1", allow_override=True)
