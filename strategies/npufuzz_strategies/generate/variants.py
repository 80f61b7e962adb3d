"""Turn a plan into a case. Its variant must fit the op's results, and no choice is left to make.

A strategy learns the results' shapes from meta tensors, which hold no data. A worker asks the CPU
about a small call, after it has drawn: that is many times quicker, and also answers where a shape
depends on values.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import torch

from npufuzz_strategies import torch_tensors
from npufuzz_strategies.generate.plans import Plan
from npufuzz_strategies.generate.value_distributions import recipe_within
from npufuzz_strategies.model.autocast import CAST_DTYPES
from npufuzz_strategies.model.case import Case, Ref, Shape, Step, Tensor, leaves
from npufuzz_strategies.model.dtypes import COMPLEX, FLOATS, INEXACT
from npufuzz_strategies.torch_tensors import CPU, DTYPE_NAMES, TORCH_OBJECTS

Form: TypeAlias = tuple[Shape, str]
"""A tensor's shape and dtype."""

META = torch.device("meta")
_MOST_ON_THE_CPU, _MOST_IN_COMPANIONS = 1 << 18, 1 << 25
_MASK_DTYPES = ("uint8", "int32", "int64", "float32", "float16")
_TAKES_OUT: dict[tuple[object, ...], bool] = {}


def load_meta_kernels() -> None:
    torch.ones(1, device=META) + 1


def case_of(plan: Plan, device: torch.device = CPU) -> Case:
    """The call stays functional if it cannot have the variant."""
    case, variant = plan.call, plan.config.variant
    if variant == "functional" or (variant == "backward" and not plan.gradients):
        return case
    device = META if plan.template.elements > _MOST_ON_THE_CPU else device
    tensors = {name: _example(plan, name, device) for name in case.tensors}
    if not (outputs := forms_of_results(case.step, tensors, device)):
        return case
    if variant == "inplace":
        first = (leaf.name for leaf in leaves(case.step.args[:1]) if isinstance(leaf, Ref))
        fits = [(case.tensors[name].shape, case.tensors[name].dtype) for name in first] == outputs
        return Case(case.tensors, (replace(case.step, variant="inplace"),)) if fits else case
    if sum(math.prod(size or 1 for size in shape) for shape, _ in outputs) > _MOST_IN_COMPANIONS:
        return case
    if variant == "backward":
        return _with_backward(plan, outputs) if outputs[0][1] in INEXACT else case
    return _with_out(plan, outputs) if _takes_out(case.step, tensors, outputs, device) else case


def _example(plan: Plan, name: str, device: torch.device) -> torch.Tensor:
    operand, tensor = plan.template.operands[name], plan.call.tensors[name]
    # Real values are expensive, and only some ops look at them before they compute.
    looks = plan.template.spec.policy.exact or operand.dtype or operand.values or operand.within
    if looks and device is CPU:
        return torch_tensors.view_of(torch_tensors.host_buffer(tensor), tensor)
    return torch.ones(tensor.shape, dtype=TORCH_OBJECTS[tensor.dtype], device=device)


def forms_of_results(
    step: Step, tensors: dict[str, torch.Tensor], device: torch.device
) -> list[Form] | None:
    """None if the op refuses, or gives a dtype that no case can name."""
    try:
        results = torch_tensors.flatten(torch_tensors.call_on_cpu(step, tensors, device))
        return [(tuple(result.shape), DTYPE_NAMES[result.dtype]) for result in results]
    except Exception:
        return None


def _takes_out(
    step: Step, tensors: dict[str, torch.Tensor], outputs: list[Form], device: torch.device
) -> bool:
    """Only some of an op's overloads may have `out=`."""
    kinds = (type(argument) for argument in (*step.args, *step.kwargs.values()))
    overload = (step.op, len(outputs), *step.kwargs, *kinds)
    if overload not in _TAKES_OUT:
        out = tuple(torch.empty(0, dtype=TORCH_OBJECTS[d], device=device) for _, d in outputs)
        _TAKES_OUT[overload] = True
        try:
            torch_tensors.call_on_cpu(step, tensors, device, out=out if out[1:] else out[0])
        except Exception as error:
            _TAKES_OUT[overload] = not isinstance(error, TypeError)
    return _TAKES_OUT[overload]


def _with_out(plan: Plan, outputs: list[Form]) -> Case:
    call, mode = plan.call, None
    if plan.config.mode == "aliased_out" and (names := _writable_as(call, outputs)):
        # The first comes last, since an in-place call writes over it too.
        name = names[-1 - plan.seed % 3 % len(names)]
        return call.with_step(replace(call.step, variant="out", out=(name,), mode="aliased_out"))
    if plan.config.mode == "cast_out" and (other := _other_dtype(plan, outputs)):
        outputs, mode = [(outputs[0][0], other)], plan.config.mode
    out = {
        f"out{place or ''}": Tensor((0,), dtype)
        if plan.resizes_out
        else plan.companion(shape, dtype, recipe_within(plan.seed, dtype, 5, 9), written=True)
        for place, (shape, dtype) in enumerate(outputs)
    }
    step = replace(call.step, variant="out", out=tuple(out), mode=mode)
    return Case({**call.tensors, **out}, (step,))


def _writable_as(call: Case, outputs: list[Form]) -> list[str]:
    return [
        name
        for name, tensor in call.tensors.items()
        if [(tensor.shape, tensor.dtype)] == outputs and tensor.stored_shape == tensor.shape
    ]


def _other_dtype(plan: Plan, outputs: list[Form]) -> str | None:
    """One that the CPU casts the result to. Not for integers, which may wrap before or after."""
    (shape, own), *more = outputs
    offered = CAST_DTYPES if own in FLOATS else _MASK_DTYPES if own == "bool" else ()
    if more or not (others := [d for d in offered if d != own and d in plan.space.dtypes]):
        return None
    other = others[plan.seed % len(others)]
    ones = {
        name: torch.ones([1] * len(tensor.shape), dtype=TORCH_OBJECTS[tensor.dtype])
        for name, tensor in plan.call.tensors.items()
    }
    try:
        out = torch.empty([1] * len(shape), dtype=TORCH_OBJECTS[other])
        torch_tensors.call_on_cpu(plan.call.step, ones, out=out)
    except RuntimeError:
        return None
    return other


def _with_backward(plan: Plan, outputs: list[Form]) -> Case:
    tensors = dict(plan.call.tensors)
    for name in plan.gradients:
        tensors[name] = replace(tensors[name], requires_grad=True)
    upstream: list[str | None] = []
    for place, (shape, dtype) in enumerate(outputs):
        name = f"grad{place or ''}"
        name = f"upstream_{name}" if name in tensors else name
        upstream.append(name if dtype in INEXACT else None)
        if dtype in INEXACT:
            values = recipe_within(plan.seed + place, dtype, -2, 2)
            tensors[name] = plan.companion(shape, dtype, values, written=False)
    mode = None if any(dtype in COMPLEX for _, dtype in outputs) else plan.config.mode
    step = replace(plan.call.step, variant="backward", upstream=tuple(upstream), mode=mode)
    return Case(tensors, (step,))
