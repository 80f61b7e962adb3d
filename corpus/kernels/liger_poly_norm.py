"""Liger's PolyNorm. By design, it stores the gradient in the upstream gradient."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.poly_norm import LigerPolyNormFunction


def kernel(x, weight, bias):
    return LigerPolyNormFunction.apply(x, weight, bias, 1e-6, True)


def reference(x, weight, bias):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    cube, square, plain = (F.rms_norm(wide**n, x.shape[-1:], eps=1e-6) for n in (3, 2, 1))
    return (weight[0] * cube + weight[1] * square + weight[2] * plain + bias).to(x.dtype)


def examples():
    return [(torch.randn(4, 16), torch.randn(3), torch.randn(()))]


limits = {
    "upstream": {"overwritten": True},
    "sizes": {"a": {"min": 1}, "b": {"min": 1, "max": 65536}},
    "arguments": {"weight": {"shape": [3]}},
}
