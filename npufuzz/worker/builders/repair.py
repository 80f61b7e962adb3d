"""Prepare cases that were not generated: fit edited ones, and refuse those with huge results."""

import functools
import math

import torch

from npufuzz.common.edits.roles import as_functional
from npufuzz.common.edits.tensors import fitted
from npufuzz.worker.execution.steps import canonical, execute
from npufuzz_strategies.model.case import Case, leaves
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import (
    DTYPE_NAMES,
    TORCH_OBJECTS,
    call_on_cpu,
    flatten,
    host_buffers,
    views_of,
)


def _functional(case: Case) -> Case:
    return functools.reduce(as_functional, range(len(case.steps)), case)


def repair(case: Case) -> Case:
    """Give `out=` tensors and upstream gradients the shapes and dtypes of the outputs."""
    if not any(step.companions() for step in case.steps):
        return case
    functional, changed = _functional(case), {}
    try:
        named = dict(views_of(functional, host_buffers(functional)))
        ran = []
        for step in case.steps:
            results = flatten(call_on_cpu(step, named))
            named.update(zip(step.results, results, strict=False))
            # Gradients are taken of the results that are judged.
            ran.append((step, results, canonical(step, results) if step.upstream else []))
    except Exception:
        return case  # It is reported as invalid when it runs.
    for step, results, judged in ran:
        for name, result in zip(step.out, results, strict=False):
            tensor = case.tensors[name]
            shape = (0,) if tensor.shape == (0,) else tuple(result.shape)
            dtype = tensor.dtype if step.mode == "cast_out" else DTYPE_NAMES[result.dtype]
            changed[name] = tensor if name in step.operands() else fitted(tensor, shape, dtype)
        for upstream, result in zip(step.upstream, judged, strict=False):
            if upstream is not None:
                shape, dtype = tuple(result.shape), DTYPE_NAMES[result.dtype]
                changed[upstream] = fitted(case.tensors[upstream], shape, dtype)
    return case.with_tensors(changed)


def oversized_result(case: Case, limit: int) -> int | None:
    """The size of a result that is past the limit, found without allocating it."""
    if any(step.op not in catalogue() for step in case.steps):
        return None
    numbers = [
        leaf
        for step in case.steps
        for leaf in leaves((*step.args, *step.kwargs.values()))
        if isinstance(leaf, int | float) and abs(leaf) < math.inf
    ]
    sizes = [size for tensor in case.tensors.values() for size in tensor.shape]
    # The meta device takes a second to load, so spare it the cases that cannot be large.
    # One number may stand for three axes.
    if (
        math.prod(
            int(abs(number)) + 1 for number in (*sizes, *numbers, *[max(numbers, default=0)] * 2)
        )
        <= limit
    ):
        return None
    meta = torch.device("meta")
    tensors = {
        name: torch.empty(spec.shape, dtype=TORCH_OBJECTS[spec.dtype], device=meta)
        for name, spec in case.tensors.items()
    }
    try:
        outputs = execute(_functional(case), tensors, meta, side="cpu")
    except Exception:
        return None
    total = sum(output.tensor.numel() for output in outputs)
    return total if total > limit else None
