"""Edits that make a case simpler without changing its sizes, and the order of simplicity."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from npufuzz.common.edits import tensors as edit
from npufuzz.common.edits.dimensions import smaller_sizes
from npufuzz.common.edits.modes import without_mode
from npufuzz.common.edits.repeats import repeated
from npufuzz.common.edits.roles import Roles, as_functional, with_keyword
from npufuzz.parent.shrink.huge import huge_cost
from npufuzz_strategies.model.case import Argument, Case, Number, Recipe, Ref, Tensor, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import FORMATS, legal_formats
from npufuzz_strategies.model.layouts import LAYOUTS, Layout
from npufuzz_strategies.model.values import values_of

_DTYPE_ORDER = list(DTYPES)
_LONG_LIST = 8
_EACH_VALUE_UP_TO = 36


def complexity(case: Case) -> tuple[float, ...]:
    """Edits are kept only if they lower this, so shrinking ends."""
    tensors = case.tensors.values()
    arguments = [leaf for s in case.steps for leaf in leaves((*s.args, *s.kwargs.values()))]
    return (
        len(case.steps),
        huge_cost(case),
        sum((step.variant != "functional") + bool(step.mode) for step in case.steps),
        bool(case.step.repeats),
        len(refs := [arg for arg in case.step.args if isinstance(arg, Ref)]) - len(set(refs)),
        sum(math.prod(size or 1 for size in tensor.shape) for tensor in tensors),
        sum(len(tensor.shape) + 1 for tensor in tensors),
        sum(map(_placement_cost, tensors)),
        sum(_DTYPE_ORDER.index(tensor.dtype) for tensor in tensors),
        len(arguments)
        + sum(1 + isinstance(v, tuple) for s in case.steps for v in s.kwargs.values()),
        sum(_argument_cost(leaf) for leaf in arguments if isinstance(leaf, int | float)),
        sum(map(_values_cost, tensors)),
    )


def _placement_cost(tensor: Tensor) -> int:
    layout = Layout.of(tensor)
    flags = (tensor.device_dtype, tensor.host, tensor.constant, tensor.requires_grad, tensor.shares)
    return (
        100 * (sum(map(bool, flags)) + len(layout.kinds()) + (tensor.view is not None))
        + 50 * len(tensor.dynamic)
        + 10 * [None, *FORMATS, tensor.format].index(tensor.format)
        + (layout.step + layout.offset + layout.tail + sum(gap for _, gap in layout.gaps))
    )


def _number_cost(number: Number) -> float:
    if isinstance(number, complex):
        return _number_cost(number.real) + _number_cost(number.imag)
    if not math.isfinite(number):
        return 100
    if number in (0, 1):
        return 1 - number
    bits = abs(number).as_integer_ratio()[0].bit_count()
    return 1 + (number < 0) + bits + abs(math.log2(abs(number))) / 32 + (number % 1 != 0)


def _argument_cost(number: int | float) -> float:
    """An integer may be a size, so the smaller the better."""
    return (
        math.log2(abs(number)) + 2
        if isinstance(number, int) and number > 3
        else _number_cost(number) / 2
    )


def _values_cost(tensor: Tensor) -> float:
    if isinstance(tensor.values, Recipe):
        return 1e9 + len(tensor.values.planted) + (tensor.values.window is not None)
    return sum(map(_number_cost, tensor.values)) + len(tensor.values)


def _all_then_each(case: Case, change: Callable[[Tensor], Tensor]) -> Iterator[Case]:
    """Some failures need their tensors to match, so change them together first."""
    changed = {name: new for name, old in case.tensors.items() if (new := change(old)) != old}
    if len(changed) > 1:
        yield case.with_tensors(changed)
    for name, tensor in changed.items():
        yield case.with_tensors({name: tensor})


def simpler_steps(case: Case, roles: Roles) -> Iterator[Case]:
    if case.step.repeats:
        yield repeated(case, 0)
    for index, step in enumerate(case.steps):
        if case.is_chain:
            yield from _bypassed(case, index)
        elif len(case.steps) > 1:
            yield Case(case.tensors, case.steps[:index] + case.steps[index + 1 :]).pruned()
        if step.variant != "functional":
            yield as_functional(case, index)
        if step.mode:
            yield without_mode(case, index)


def _bypassed(case: Case, index: int) -> Iterator[Case]:
    """The chain with one of a step's operands in the place of its result."""
    before, (step, *after) = case.steps[:index], case.steps[index:]
    for operand in step.operands() if after and len(case.steps) > 2 else ():
        names = dict.fromkeys(step.results, operand)
        yield Case(case.tensors, (*before, *(each.renamed(names) for each in after))).pruned()


def separate_operands(case: Case, roles: Roles) -> Iterator[Case]:
    """A tensor that is passed twice becomes two, so that each can shrink and be named."""
    step = case.step
    for place, (name, arg) in enumerate(zip(roles.op.params, step.args, strict=False)):
        if isinstance(arg, Ref) and arg in step.args[:place] and len(case.steps) == 1:
            args = (*step.args[:place], Ref(name), *step.args[place + 1 :])
            copied = Case({**case.tensors, name: case.tensors[arg.name]}, case.steps)
            yield copied.with_step(replace(step, args=args))


def without_graph_features(case: Case, roles: Roles) -> Iterator[Case]:
    yield from _all_then_each(case, lambda tensor: replace(tensor, dynamic=()))
    yield from _all_then_each(case, lambda tensor: replace(tensor, constant=False))


def without_formats(case: Case, roles: Roles) -> Iterator[Case]:
    return _all_then_each(case, lambda tensor: replace(tensor, format=None))


def shorter_lists(case: Case, roles: Roles) -> Iterator[Case]:
    """Cut all the lists of one length alike, as those of a `_foreach_` op must be."""
    step = case.step
    lists = [each for each in (*step.args, *step.kwargs.values()) if isinstance(each, tuple)]
    for length in {len(each) for each in lists if len(each) > 1 and isinstance(each[0], Ref)}:
        half = length // 2
        parts = [slice(place, place + 1) for place in (0, length - 1)]
        for part in (*parts, slice(half), slice(half, None), slice(length - 1), slice(1, None)):

            def cut(_: str, value: Argument, part: slice = part, length: int = length) -> Argument:
                return value[part] if isinstance(value, tuple) and len(value) == length else value

            shorter = roles.map_named(step, cut)
            if len(step.upstream) == length:
                shorter = replace(shorter, upstream=step.upstream[part])
            yield case.with_step(shorter)


def tiny_list_items(case: Case, roles: Roles) -> Iterator[Case]:
    """A long list that cannot be cut takes hundreds of trials to shrink tensor by tensor."""
    lists = (each for each in case.step.args if isinstance(each, tuple) and len(each) > _LONG_LIST)
    listed = {
        x.name: case.tensors.get(x.name) for each in lists for x in each if isinstance(x, Ref)
    }
    tiny = {
        name: Tensor(() if tensor.elements else (0,), tensor.dtype, (1,))
        for name, tensor in listed.items()
        if tensor is not None
    }
    if tiny:
        yield case.with_tensors(tiny)


def simpler_placements(case: Case, roles: Roles) -> Iterator[Case]:
    def with_layouts(change: Callable[[Layout], Layout]) -> Iterator[Case]:
        return _all_then_each(
            case, lambda t: edit.with_layout(t, change(Layout.of(t))) if t.view else t
        )

    yield from _all_then_each(case, lambda t: edit.plain(t) if t.view else t)
    yield from _all_then_each(case, lambda t: replace(t, device_dtype=None))
    yield from _all_then_each(case, lambda t: replace(t, host=False))
    yield from _all_then_each(case, lambda t: replace(t, requires_grad=False))
    for kind in LAYOUTS:
        yield from with_layouts(lambda layout: layout.without(kind))  # noqa: B023
    yield from with_layouts(lambda layout: replace(layout, step=min(layout.step, 2)))
    yield from with_layouts(lambda layout: replace(layout, offset=min(layout.offset, 1)))
    yield from with_layouts(
        lambda layout: replace(layout, gaps=frozenset((d, 1) for d, _ in layout.gaps))
    )
    yield from with_layouts(lambda layout: replace(layout, tail=0))
    for name, tensor in case.tensors.items():
        for simpler in legal_formats(tensor.shape) if tensor.format else ():
            yield case.with_tensors({name: replace(tensor, format=simpler)})


def simpler_dtypes(case: Case, roles: Roles) -> Iterator[Case]:
    for dtype in DTYPES:
        if dtype in roles.op.dtypes:
            yield roles.retype(case, dtype)


def fewer_keywords(case: Case, roles: Roles) -> Iterator[Case]:
    for key, value in case.step.kwargs.items():
        yield with_keyword(case, key, None)
        if value is not None and roles.schema.takes(key, None):
            yield case.with_step(replace(case.step, kwargs={**case.step.kwargs, key: None}))


def simpler_arguments(case: Case, roles: Roles) -> Iterator[Case]:
    yield from fewer_keywords(case, roles)
    for index, step in enumerate(case.steps):
        for key, value in step.kwargs.items():
            yield with_keyword(case, key, None, index)
            for simpler in _simpler_values(key, value):
                yield with_keyword(case, key, simpler, index)
        names = [*roles.op.params, *[""] * len(step.args)]
        for place, (key, value) in enumerate(zip(names, step.args, strict=False)):
            for simpler in _simpler_values(key, value):
                args = (*step.args[:place], simpler, *step.args[place + 1 :])
                yield case.with_step(replace(step, args=args), index)
    # When an argument such as `ignore_index` changes, so do the indices that equal it.
    for key, old in roles.index_arguments(case).items():
        for new in (roles.schema.defaults.get(key), 0):
            if isinstance(new, int) and new != old:
                moved = {
                    name: edit.with_array(tensor, np.where((v := values_of(tensor)) == old, new, v))
                    for name, tensor in roles.indices(case).items()
                    if edit.is_small(tensor)
                }
                keyword = None if new == roles.schema.defaults.get(key) else new
                yield with_keyword(case.with_tensors(moved), key, keyword)


def _simpler_values(key: str, value: Argument) -> Iterator[Argument]:
    if isinstance(value, tuple):
        yield from (item for item in value if not isinstance(item, Ref))
        # Elsewhere a tuple's length is fixed, even where the CPU would take a shorter one.
        any_length = key.startswith("dim") or "shape" in key or key == "size"
        if any_length or any(isinstance(item, Ref) for item in value):
            yield from (value[:place] + value[place + 1 :] for place in range(len(value)))
        for place, item in enumerate(value):
            if not key.startswith("dim") and type(item) is int:
                simpler = _simpler_values(key, item)
                yield from ((*value[:place], each, *value[place + 1 :]) for each in simpler)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from (type(value)(simpler) for simpler in (1, 0, 2, 3))
        if isinstance(value, int):
            yield from smaller_sizes(value)[3:]
        elif 0 < value < 0.5:
            yield from (2.0**power for power in range(-1, math.floor(math.log2(value)), -1)[:16])


def simpler_values(case: Case, roles: Roles) -> Iterator[Case]:
    for name, tensor in case.tensors.items():
        for simpler in _simpler_contents(tensor):
            yield case.with_tensors({name: simpler})


def _simpler_contents(tensor: Tensor) -> Iterator[Tensor]:
    yield from (edit.with_array(tensor, np.array([fill])) for fill in (1, 0, 2, -1))
    values = values_of(tensor).ravel()
    if not values.size:
        return
    if not edit.is_small(tensor):
        yield edit.with_array(tensor, values[:1])
        if isinstance(tensor.values, Recipe):
            yield replace(tensor, values=replace(tensor.values, planted=()))
            yield replace(tensor, values=replace(tensor.values, window=None))
        return
    yield edit.with_array(tensor, np.arange(1, values.size + 1))
    if values.dtype.kind == "f":
        yield edit.with_array(tensor, np.rint(values))
    yield edit.with_array(tensor, values)
    yield from (edit.with_array(tensor, np.array([each])) for each in _plainer(values[0].item()))
    for place, value in enumerate(values.tolist() if values.size <= _EACH_VALUE_UP_TO else ()):
        for plainer in _plainer(value):
            if _number_cost(plainer) < _number_cost(value):
                yield edit.with_array(
                    tensor, np.where(np.arange(values.size) == place, plainer, values)
                )


def _plainer(value: Number) -> Iterator[Number]:
    yield from (1, 0, 2, -1)
    if isinstance(value, complex | bool) or not math.isfinite(value) or value == 0:
        return
    sign, exponent = (-1 if value < 0 else 1), math.floor(math.log2(abs(value)))
    for nearer in dict.fromkeys((exponent // 2, exponent - 4, exponent - 1, exponent)):
        if isinstance(value, float) or 0 <= nearer < 63:
            yield type(value)(sign * 2**nearer)
