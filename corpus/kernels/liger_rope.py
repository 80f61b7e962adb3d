"""Liger's rotary embedding. By design, it rotates its inputs and upstream gradients in place."""

import torch
from liger_kernel.ops.rope import LigerRopeFunction


def kernel(q, k, cos, sin):
    return LigerRopeFunction.apply(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))


def reference(q, k, cos, sin):
    cos, sin = cos[:, None], sin[:, None]
    halves = (q.chunk(2, -1), k.chunk(2, -1))
    return tuple(torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves)


def examples():
    q, k = (torch.randn(2, heads, 5, 16, requires_grad=True) for heads in (6, 3))
    angles = torch.randn(2, 5, 8)
    return [(q, k, angles.cos(), angles.sin())]


limits = {
    "upstream": {"overwritten": True},
    "sizes": {name: {"min": 1} for name in "abcde"},
    "arguments": {
        "q": {"shape": ["a", "b", "c", "2 * d"], "overwritten": True},
        "k": {"shape": ["a", "e", "c", "2 * d"], "overwritten": True},
        "cos": {"shape": ["a", "c", "d"], "range": [-1.0, 1.0]},
        "sin": {"shape": ["a", "c", "d"], "range": [-1.0, 1.0]},
    },
}
