"""Liger's cross entropy. By design, it stores the gradient in the logits."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction


def kernel(logits, target, weight, reduction, smoothing, softcap):
    options = (-100, 0.0, smoothing, reduction, softcap, False)
    return LigerCrossEntropyFunction.apply(logits, target, weight, *options)[0]


def reference(logits, target, weight, reduction, smoothing, softcap):
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    return F.cross_entropy(logits, target, weight, reduction=reduction, label_smoothing=smoothing)


def examples():
    logits, target = torch.randn(4, 16, requires_grad=True), torch.randint(16, (4,))
    return [
        (logits, target, None, "mean", 0.0, None),
        (logits, target, None, "mean", 0.0, 30.0),
        (logits, target, torch.rand(16) + 0.5, "mean", 0.0, None),
    ]


limits = {
    "sizes": {"a": {"min": 1}, "b": {"min": 1}},
    "arguments": {"logits": {"overwritten": True}, "weight": {"range": [0.125, 4.0]}},
}
