"""Liger's two linear layers and Jensen-Shannon divergence in one. Its loss is float32."""

import math

import torch
from liger_kernel.ops.fused_linear_jsd import LigerFusedLinearJSDFunction


def kernel(x, weight, teacher_x, teacher_weight):
    return LigerFusedLinearJSDFunction.apply(x, weight, teacher_x, teacher_weight).to(x.dtype)


def reference(x, weight, teacher_x, teacher_weight):
    log_q, log_p = (x @ weight.T).log_softmax(-1), (teacher_x @ teacher_weight.T).log_softmax(-1)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    terms = log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)
    return terms.sum() / (2 * len(x))


def examples():
    x, weight = torch.randn(4, 8, requires_grad=True), torch.randn(16, 8, requires_grad=True)
    return [(x, weight, torch.randn(4, 6), torch.randn(16, 6))]


limits = {"sizes": {name: {"min": 1} for name in "abcd"}}
