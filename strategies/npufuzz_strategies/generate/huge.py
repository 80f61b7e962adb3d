"""Make a small case huge, so that no op needs a strategy of its own for it.

Which axes belong together is a guess. The worker tries it on the CPU, with a little padding.
"""

from dataclasses import replace

from npufuzz_strategies.model.case import Case, Huge, Tensor
from npufuzz_strategies.model.huge import (
    ITEM_BYTES,
    MAX_SMALL_ELEMENTS,
    SPARE_BYTES,
    WRAP,
    HugeRequest,
)
from npufuzz_strategies.spec.choices import Choices
from npufuzz_strategies.spec.search_space import SearchSpace

_MOST_ELEMENTS_OF_A_VIEW, _MOST_FAR_ELEMENTS = 128, 1024


def small_space(space: SearchSpace, request: HugeRequest) -> SearchSpace:
    """From which to draw the cases that are to become huge."""
    elements = _MOST_FAR_ELEMENTS if request.padded else _MOST_ELEMENTS_OF_A_VIEW
    return replace(
        space,
        dtypes=request.dtypes,
        layouts=(),
        modes=(),
        formats=(),
        formats_requested=False,
        invalid_inputs=False,
        max_elements=min(elements, space.max_elements),
    )


def as_huge(draw: Choices, case: Case, request: HugeRequest) -> Case:
    """The case as it is, if none of its tensors can be huge."""
    tensors = case.tensors.values()
    if len(case.steps) > 1 or any(tensor.format or tensor.shares for tensor in tensors):
        return case
    if any(tensor.elements > MAX_SMALL_ELEMENTS for tensor in tensors):
        return case
    free = {n: t for n, t in case.tensors.items() if t.elements and not (t.host or t.view)}
    marks = (_padding if request.padded else _far_view)(draw, free, request) if free else {}
    if not marks:
        return case
    return case.with_tensors(
        {n: replace(t, huge=marks.get(n), device_dtype=None) for n, t in case.tensors.items()}
    )


def _far_view(draw: Choices, tensors: dict[str, Tensor], request: HugeRequest) -> dict[str, Huge]:
    name = draw.choice(next(iter(tensors)), *tensors)
    tensor, past = tensors[name], request.past
    while past * ITEM_BYTES[tensor.dtype] + SPARE_BYTES > request.memory:
        past //= 2
    if past * ITEM_BYTES[tensor.dtype] < min(request.past, WRAP):
        return {}
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    if axes and draw.chance(2 / 3):
        return {name: Huge("stride", past, draw.choice(axes[0], *axes))}
    return {name: Huge("offset", past)}


def _padding(draw: Choices, tensors: dict[str, Tensor], request: HugeRequest) -> dict[str, Huge]:
    if not (names := [name for name, tensor in tensors.items() if tensor.shape]):
        return {}
    lead = draw.choice(names[0], *names)
    shape = tensors[lead].shape
    axis = draw.choice(0, 0, *range(len(shape)))
    # Zeros add nothing to a sum. Ones suit a product or a divisor.
    padded = Huge("padded", request.past, axis, fill=draw.choice(0, 0, 0, 1))
    marks = {lead: padded}
    for name, tensor in tensors.items():
        if name == lead:
            continue
        alike = [dim for dim, size in enumerate(tensor.shape) if size == shape[axis]]
        # Where broadcasting would put it.
        aligned = [dim for dim in alike if dim - len(tensor.shape) == axis - len(shape)]
        options: list[Huge | None] = [replace(padded, axis=dim) for dim in (*aligned * 3, *alike)]
        if tensor.dtype in ("int64", "int32") and tensor.dtype != tensors[lead].dtype:
            options += [Huge("shifted", request.past)] * max(len(options), 2)
        if mark := draw.choice(None, *options):
            marks[name] = mark
    return marks
