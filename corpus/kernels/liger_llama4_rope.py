"""Liger's rotary embedding for Llama 4. By design, it works in place."""

import torch
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction


def kernel(q, k, cos, sin):
    return LigerLlama4RopeFunction.apply(q, k, torch.complex(cos.float(), sin.float()))


def reference(q, k, cos, sin):
    cos, sin = cos[:, :, None], sin[:, :, None]
    pairs = ((x[..., 0::2], x[..., 1::2]) for x in (q, k))
    turned = (torch.stack([a * cos - b * sin, b * cos + a * sin], -1) for a, b in pairs)
    return tuple(x.flatten(-2) for x in turned)


def examples():
    q, k = (torch.randn(2, 5, heads, 16, requires_grad=True) for heads in (6, 3))
    angles = torch.randn(2, 5, 8)
    return [(q, k, angles.cos(), angles.sin())]


limits = {
    "upstream": {"overwritten": True},
    "sizes": {name: {"min": 1} for name in "abcde"},
    "arguments": {
        "q": {"shape": ["a", "b", "c", "2 * d"], "overwritten": True},
        "k": {"shape": ["a", "b", "e", "2 * d"], "overwritten": True},
        "cos": {"shape": ["a", "b", "d"], "range": [-1.0, 1.0]},
        "sin": {"shape": ["a", "b", "d"], "range": [-1.0, 1.0]},
    },
}
