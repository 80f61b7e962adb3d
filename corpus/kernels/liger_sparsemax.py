"""Liger's sparsemax: the nearest point of the simplex."""

import torch
from liger_kernel.ops.sparsemax import LigerSparsemaxFunction


def kernel(x):
    return LigerSparsemaxFunction.apply(x, -1)


def reference(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(-1, keepdim=True).detach()
    sums = shifted.sort(descending=True).values.cumsum(-1)
    threshold = ((sums - 1) / torch.arange(1, x.shape[-1] + 1)).max(-1, keepdim=True).values
    return (shifted - threshold).relu().to(x.dtype)


def examples():
    return [(torch.randn(4, 16),)]


limits = {"sizes": {"a": {"min": 1}, "b": {"min": 1, "max": 65536}}}
