"""Where a reference's `topk` chooses among equal values, any choice is right."""

from dataclasses import replace
from typing import Any

import torch

from npufuzz.worker.execution.kernel_hooks import BeforeEachKernel, InFloat64, kernel_name
from npufuzz_strategies.registry import Function
from npufuzz_strategies.spec.policy import Policy
from npufuzz_strategies.torch_tensors import flatten

CHOOSING = "topk"


def _has_a_tie(given: dict[str, Any]) -> bool:
    """Among the chosen values, or with the first that is left out."""
    values = torch.atleast_1d(given["self"]).movedim(given.get("dim", -1), -1)
    best = values.sort(descending=given.get("largest", True)).values[..., : given["k"] + 1]
    first, second = best[..., :-1], best[..., 1:]
    return bool(((first == second) | (first.isnan() & second.isnan())).any())


def with_free_ties(policy: Policy, reference: Function) -> Policy:
    """A tie frees the indices and the gradients. The chosen values are still judged."""

    def undefined(*args: Any, **kwargs: Any) -> list[bool]:
        tied, results = run(args, kwargs)
        return [tied and not each.is_floating_point() for each in results]

    def run(args: Any, kwargs: Any) -> tuple[bool, list[torch.Tensor]]:
        ties: list[bool] = []

        def note(name: str, given: dict[str, Any]) -> None:
            ties.append(kernel_name(name) == CHOOSING and _has_a_tie(given))

        with InFloat64(None), BeforeEachKernel(note, "cpu"):
            results = flatten(reference(*args, **kwargs))
        return any(ties), results

    return replace(
        policy, undefined=undefined, ambiguous_gradient=lambda *args, **kwargs: run(args, kwargs)[0]
    )
