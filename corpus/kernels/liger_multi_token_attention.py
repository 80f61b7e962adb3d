"""Liger's multi-token attention: a causal softmax, a convolution, and a causal mask."""

import math

import torch
import torch.nn.functional as F
from liger_kernel.ops.multi_token_attention import LigerMultiTokenAttentionFunction


def kernel(scores, weight, bias, stride, padding):
    return LigerMultiTokenAttentionFunction.apply(scores, weight, bias, stride, padding)


def reference(scores, weight, bias, stride, padding):
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    weights = scores.masked_fill(future, -math.inf).softmax(-1)
    return F.conv2d(weights, weight, bias, stride, padding).tril()


def examples():
    return [(torch.randn(2, 4, 8, 8), torch.randn(5, 4, 3, 3), torch.randn(5), 1, 1)]


limits = {
    "sizes": {"a": {"min": 1}, "b": {"min": 1}, "c": {"min": 3, "max": 256}, "d": {"min": 1}},
    "arguments": {
        "scores": {"shape": ["a", "b", "c", "c"]},
        "weight": {"shape": ["d", "b", 3, 3]},
        "bias": {"shape": ["d"]},
    },
}
