"""Liger's generalised Jensen-Shannon divergence, between a student's and a teacher's logits."""

import math

import torch
from liger_kernel.ops.jsd import LigerJSDFunction


def kernel(student, teacher, beta):
    return LigerJSDFunction.apply(
        student.log_softmax(-1), teacher.log_softmax(-1), None, beta, -100
    )


def reference(student, teacher, beta):
    log_q, log_p = student.log_softmax(-1), teacher.log_softmax(-1)
    log_m = torch.logaddexp(log_p + math.log(beta), log_q + math.log(1 - beta))
    terms = beta * log_p.exp() * (log_p - log_m) + (1 - beta) * log_q.exp() * (log_q - log_m)
    return terms.sum() / len(student)


def examples():
    return [(torch.randn(4, 16, requires_grad=True), torch.randn(4, 16), 0.5)]


limits = {"sizes": {"a": {"min": 1}, "b": {"min": 1}}}
