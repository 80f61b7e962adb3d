"""Liger's linear layer and cross entropy in one. By design, its loss is float32."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction


def kernel(x, weight, target, bias, reduction):
    options = (None, -100, 0.0, 0.0, reduction)
    loss = LigerFusedLinearCrossEntropyFunction.apply(x, weight, target, bias, *options)[0]
    return loss.to(x.dtype)


def reference(x, weight, target, bias, reduction):
    return F.cross_entropy(F.linear(x, weight, bias), target, reduction=reduction)


def examples():
    x, weight, bias = (torch.randn(s, requires_grad=True) for s in ((4, 8), (16, 8), (16,)))
    return [(x, weight, torch.randint(16, (4,)), bias, "mean")]


limits = {"sizes": {"a": {"min": 1}, "b": {"min": 1}, "c": {"min": 1}}}
