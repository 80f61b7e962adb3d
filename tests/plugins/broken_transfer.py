"""Copies to the device lose the 17th element of a float16 tensor."""

import torch
from overriding import override


@override("_to_copy")
def _copy(kernel, x, **kwargs):
    if x.is_cpu and x.dtype == torch.float16 and x.numel() > 16:
        x = x.clone()
        x.view(-1)[16] = 55
    return kernel(x, **kwargs)
