"""Back ends for torch.compile, each with a bug of the kind that only graphs have."""

import os
import signal

import torch
from torch._dynamo import register_backend
from torch._inductor.exc import InductorError


def calls(graph, name):
    return [node for node in graph.graph.nodes if getattr(node.target, "__name__", "") == name]


@register_backend
def bad_fusion(graph, examples):
    """It takes the abs of a neg for the neg."""
    for node in calls(graph, "abs"):
        if node.args[0] in calls(graph, "neg"):
            node.replace_all_uses_with(node.args[0])
    graph.recompile()
    return graph


@register_backend
def bad_folding(graph, examples):
    """It doubles each constant."""
    inputs = [node for node in graph.graph.nodes if node.op == "placeholder"]
    baked = ["buffers" in node.name for node in inputs]
    return lambda *given: graph(*(x * 2 if b else x for x, b in zip(given, baked, strict=True)))


@register_backend
def bad_sizes(graph, examples):
    """It keeps the sizes that it first saw."""
    first = []

    def run(*given):
        results = graph(*given)
        first.extend(results[len(first) :])
        return [r if r.shape == f.shape else f for r, f in zip(results, first, strict=True)]

    return run


@register_backend
def picky(graph, examples):
    """It declines abs, breaks on sign and on ceil, and dies on floor."""
    if calls(graph, "floor") and any(isinstance(x, torch.Tensor) and x.ndim for x in examples):
        os.kill(os.getpid(), signal.SIGSEGV)
    if calls(graph, "abs"):
        raise NotImplementedError("abs is planned")
    if calls(graph, "ceil"):
        raise InductorError(RuntimeError("expected size 3==4"), None)
    if calls(graph, "sign"):
        raise KeyError("sign")
    return graph
