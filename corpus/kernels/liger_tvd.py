"""Liger's total variation distance, over the rows whose label is not ignored."""

import torch
from liger_kernel.ops.tvd import LigerTVDLossFunction


def kernel(p, q, labels, reduction):
    return LigerTVDLossFunction.apply(p, q, labels, reduction, -100).to(p.dtype)


def reference(p, q, labels, reduction):
    kept = labels != -100
    distance = torch.where(kept[:, None], (p - q).abs() / 2, 0)
    if reduction == "none":
        return distance
    rows = kept.sum().clamp(min=1)
    return distance.sum() / {"sum": 1, "batchmean": rows, "mean": rows * p.shape[1]}[reduction]


def examples():
    p, q = torch.randn(2, 4, 16).softmax(-1)
    return [(p.requires_grad_(), q, torch.randint(16, (4,)), "batchmean")]


limits = {
    "sizes": {"a": {"min": 1}, "b": {"min": 1}},
    "arguments": {
        "p": {"range": [0.0, 1.0]},
        "q": {"range": [0.0, 1.0]},
        "labels": {"range": [0, "b - 1"], "also": [-100]},
    },
}
