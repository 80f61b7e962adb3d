"""Liger's group norm."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.group_norm import LigerGroupNormFunction


def kernel(x, weight, bias, groups):
    return LigerGroupNormFunction.apply(x, weight, bias, x.shape[1], groups, 1e-5)


def reference(x, weight, bias, groups):
    return F.group_norm(x, groups, weight, bias, 1e-5)


def examples():
    options = (torch.randn(4), torch.randn(4), 2)
    return [(torch.randn(3, 4, 8), *options), (torch.randn(3, 4, 5, 7), *options)]


limits = {"sizes": {name: {"min": 1} for name in "abcde"}}
