"""Whether a case is within a kernel's limits. One that was edited or stored may not be."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npufuzz.worker.kernels.drawing import FormStrategy
from npufuzz.worker.kernels.examples import named_leaves
from npufuzz.worker.kernels.limits import Argument, Limits, Storage, value_of
from npufuzz_strategies.model.case import Case, Ref, Step, Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import dense_strides
from npufuzz_strategies.model.values import rounded, values_of
from npufuzz_strategies.spec.draw import DTypeArgument
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_OTHER_ARGUMENTS = "its arguments are not like an example's"


def objection(limits: Limits, forms: Sequence[FormStrategy], case: Case, step: Step) -> str:
    """The limit that the step breaks, or nothing."""
    objections = [next(_objections(limits, form, case, step), "") for form in forms]
    return min(objections, key=lambda each: (bool(each), each == _OTHER_ARGUMENTS))


def _objections(limits: Limits, drawn: FormStrategy, case: Case, step: Step) -> Iterator[str]:
    example, form = drawn.example, drawn.form
    named = {name: example.leaves[name] for name in example.defaults}
    named |= dict(zip(example.arguments, step.args, strict=False)) | dict(step.kwargs)
    leaves: dict[str, Any] = {
        name: case.tensors.get(leaf.name) if isinstance(leaf, Ref) else leaf
        for each in named.items()
        for name, leaf in named_leaves(*each)
    }
    if not _is_like(drawn, leaves):
        yield _OTHER_ARGUMENTS
    sizes = form.solved({name: getattr(leaf, "shape", leaf) for name, leaf in leaves.items()})
    if sizes is None:
        yield "its shapes do not fit each other"
        return
    yield from (f"the size {n}" for n, size in form.sizes.items() if not size.allows(sizes[n]))
    dtypes = {leaves[name].dtype for name in example.tensors if example.follows_dtype(name)}
    if len(dtypes) > 1 or not dtypes <= set(limits.dtypes):
        yield "the dtypes"
    if step.variant == "backward" and not limits.backward:
        yield "backward"
    for name, argument in form.arguments.items():
        leaf, names = leaves[name], {**leaves, **sizes}
        if not (
            _holds(argument, leaf, names) if name in example.tensors else _is(argument, leaf, names)
        ):
            yield f"the values of {name}"
        if name in example.tensors:
            yield from _of_storage(name, argument, leaf)
            if leaf.requires_grad and argument.gradient is False:
                yield f"the gradient of {name}"
            passed_twice = sum(each is leaf for each in leaves.values()) > 1
            overlaps = passed_twice or leaf.stored_shape != leaf.shape
            if overlaps and (argument.overwritten or name in drawn.written):
                yield f"{name} is written, so it cannot overlap"
    for name in step.companions():
        yield from _of_storage("the upstream gradient", limits.upstream, case.tensors[name])


def _is_like(drawn: FormStrategy, leaves: Mapping[str, Any]) -> bool:
    example, constants = drawn.example, drawn.constants()

    def is_like(name: str, leaf: Any) -> bool:
        if name in constants:
            return isinstance(constants[name], DTypeArgument) or bool(leaf == constants[name])
        if name not in example.tensors:
            return not isinstance(leaf, Tensor)
        if not isinstance(leaf, Tensor):
            return False
        own = example.follows_dtype(name) or leaf.dtype == DTYPE_NAMES[example.tensors[name].dtype]
        return own and len(leaf.shape) == len(drawn.form.arguments[name].shape or ())

    return leaves.keys() == example.leaves.keys() and all(map(is_like, leaves, leaves.values()))


def _of_storage(name: str, limits: Storage, tensor: Tensor) -> Iterator[str]:
    if limits.contiguous and tensor.view and tensor.elements:
        strides = zip(tensor.shape, tensor.view.strides, dense_strides(tensor.shape), strict=True)
        if any(size > 1 and own != dense for size, own, dense in strides):
            yield f"{name} must be contiguous"


def _is(limits: Argument, value: Any, names: Mapping[str, Any]) -> bool:
    if limits.range is None:
        return limits.values is None or value in limits.values
    low, high = (value_of(each, names) for each in limits.range)
    return isinstance(value, int | float) and bool(low <= value <= high)


def _holds(limits: Argument, tensor: Tensor, names: Mapping[str, Any]) -> bool:
    if not (limits.values or limits.range or limits.offsets) or not tensor.elements:
        return True
    values = np.broadcast_to(values_of(tensor), tensor.shape).ravel()

    def stored(numbers: Sequence[Any]) -> Any:
        exact = np.array([value_of(each, names) for each in numbers])
        return rounded(exact.astype(float), tensor.dtype) if DTYPES[tensor.dtype].inexact else exact

    if limits.offsets:
        ends = values[0] == 0 and values[-1] == value_of(limits.offsets, names)
        return bool(ends and (np.diff(values) >= 0).all())
    if limits.range is None:
        return bool(np.isin(values, stored(limits.values or ())).all())
    low, high = stored(limits.range)
    values = values[~np.isin(values, stored(limits.also))]
    repeats = limits.distinct and len(np.unique(values)) < len(values)
    return bool(((low <= values) & (values <= high)).all()) and not repeats
