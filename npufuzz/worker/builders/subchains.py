"""The shorter chains within a chain, each with what it was fed as inputs of its own."""

from dataclasses import replace
from typing import Any

import torch

from npufuzz.common.edits.roles import as_functional
from npufuzz.common.edits.tensors import ordinary
from npufuzz.worker.builders.kernel_calls import tensor_like
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case, Ref, Step, Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.registry import catalogue


def subchains_of(case: Case) -> list[Case]:
    """The shortest first. None if the CPU rejects the chain."""
    try:
        outputs = Reference(case).outputs
    except Exception:
        return []
    tensors = dict(case.tensors)
    dynamic = {tensor.shape[axis] for tensor in tensors.values() for axis in tensor.dynamic}
    for output in outputs:
        if output.place < len(names := case.steps[output.step].results):
            tensors[names[output.place]] = _as_input(output.tensor, dynamic)
    count = len(case.steps)
    parts = [
        case.steps[start : start + length]
        for length in range(1, count)
        for start in range(count - length + 1)
    ]
    subchains = [_subchain(tensors, steps) for steps in parts]
    if case.step.variant == "backward":
        # What is passed on needs a gradient, as it did within the chain.
        fed = {
            name: replace(each, requires_grad=DTYPES[each.dtype].inexact)
            for name, each in tensors.items()
            if name not in case.tensors
        }
        subchains += [_with_backward(tensors | fed, steps) for steps in parts]
        subchains.sort(key=lambda subchain: len(subchain.steps))
    return [subchain for subchain in subchains if subchain.is_chain or len(subchain.steps) == 1]


def _as_input(result: torch.Tensor, dynamic_sizes: set[int]) -> Tensor:
    tensor, stored = tensor_like(result)
    axes = tuple(axis for axis, size in enumerate(tensor.shape) if size in dynamic_sizes)
    return replace(tensor, values=tuple(stored.flatten().tolist()) or (0,), dynamic=axes)


def _with_backward(tensors: dict[str, Tensor], steps: tuple[Step, ...]) -> Case:
    *earlier, last = steps
    if last.variant != "backward":
        result = tensors[last.results[0]]
        if not result.requires_grad:
            return _subchain(tensors, steps)
        tensors = tensors | {"grad": ordinary(Tensor(result.shape, result.dtype))}
        last = replace(last, variant="backward", upstream=("grad",))
    return _subchain(tensors, (*earlier, last), backward=True)


def _subchain(
    tensors: dict[str, Tensor], steps: tuple[Step, ...], *, backward: bool = False
) -> Case:
    steps = (*steps[:-1], replace(steps[-1], results=()))
    made = {name for step in steps for name in step.results}
    case = Case({name: t for name, t in tensors.items() if name not in made}, steps).pruned()
    if not backward:
        case = as_functional(case) if case.step.variant == "backward" else case
        case = case.with_tensors(
            {n: replace(t, requires_grad=False) for n, t in case.tensors.items()}
        )
    if len(steps) > 1:
        return case
    names = _own_names(case.step)
    return Case({names.get(n, n): t for n, t in case.tensors.items()}, (case.step.renamed(names),))


def _own_names(step: Step) -> dict[str, str]:
    """The names that the tensors have when the op is drawn alone, which needs refer to."""
    names: dict[str, str] = {}

    def note(argument: Any, param: str) -> None:
        if isinstance(argument, tuple):
            for place, item in enumerate(argument):
                note(item, f"{param}{place}")
        elif isinstance(argument, Ref):
            names.setdefault(argument.name, param)

    params = catalogue()[step.op].params
    for place, argument in enumerate(step.args):
        note(argument, params[place] if place < len(params) else f"arg{place}")
    for key, argument in step.kwargs.items():
        note(argument, key)
    return names
