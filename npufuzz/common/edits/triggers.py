"""Test a case for a trigger condition, and ablate it: edit the condition out of the case."""

import functools
import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npufuzz.common.edits import dimensions, lifecycle_triggers
from npufuzz.common.edits import tensors as edit
from npufuzz.common.edits.modes import without_mode
from npufuzz.common.edits.roles import Roles, as_functional, sign_of, with_keyword
from npufuzz.common.edits.siblings import with_ordinary_values
from npufuzz.common.model.conditions import ANY, OF_CHAINS, OUTSIDE, PARTICULAR, Condition
from npufuzz.common.model.value_classes import DATA_CLASSES, INDEX_CLASSES
from npufuzz_strategies.model.case import Case, Ref, Symbol, Tensor, map_leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.huge import compact
from npufuzz_strategies.model.layouts import Layout
from npufuzz_strategies.model.values import Array, values_of
from npufuzz_strategies.spec.draw import LARGE

# The features that are one field of a tensor, with the field's value when the feature is absent.
_ABSENT: dict[str, Any] = {
    "format": None,
    "device_dtype": None,
    "host": False,
    "constant": False,
    "dynamic": (),
}
_OF_INDICES = ("among", "index")
_BELOW_UNBOUNDED = math.nextafter(sys.float_info.max, 0)


def _subjects(condition: Condition, case: Case) -> Mapping[str, Tensor]:
    if condition.subject == ANY:
        return case.inputs
    return {name: tensor for name, tensor in case.tensors.items() if name == condition.subject}


def holds(condition: Condition, case: Case, roles: Roles) -> bool:
    if condition.feature in lifecycle_triggers.FEATURES:
        return bool(roles.op.framework) and lifecycle_triggers.holds(condition, case, roles.table)
    tensors = _subjects(condition, case).values()
    match condition.feature:
        case "variant":
            return case.step.variant in condition.values
        case "call_mode":
            return case.step.mode in condition.values
        case "without":
            kinds = (kind for t in tensors if t.view for kind in Layout.of(t).kinds())
            return {case.step.variant, *kinds}.isdisjoint(condition.values)
        case "dtype" if condition.subject != ANY:
            named = case.step.kwargs.get(condition.subject)
            return isinstance(named, Symbol) and named.name in condition.values
        case "dtype":
            return any(dtype in condition.values for dtype in roles.dtypes(case))
        case "mixed_dtypes":
            return len(roles.dtypes(case)) > 1
        case "format" | "device_dtype" as field:
            return any(getattr(tensor, field) in condition.values for tensor in tensors)
        case "host" | "constant" | "dynamic" as field:
            return any(getattr(tensor, field) for tensor in tensors)
        case "layout":
            kinds = (kind for t in tensors if t.view for kind in Layout.of(t).kinds())
            return any(kind in condition.values for kind in kinds)
        case "huge":
            # One narrow index shows through a view and in a dense tensor alike.
            return case.is_huge
        case "view_write":
            return case.writes_through_a_view
        case "fed":
            return set(condition.values) <= {step.op for step in case.steps if step.results}
        case "argument" if condition.values:
            given = roles.named(case).get(condition.subject)
            default = roles.schema.defaults.get(condition.subject)
            return sign_of(default if given is None else given) in condition.values
        case "argument":
            return condition.subject in case.step.kwargs
        case "scalar":
            numbers = (x for n, x in roles.numbers(case).items() if condition.subject in (ANY, n))
            return any(type(number) is int or not condition.values for number in numbers)
        case "mode":
            return roles.value(case, condition.subject) in condition.values
        case "size" | "tile" | "remainder":
            sizes = (size for t in tensors for size in _on_its_axis(condition, t, case, roles))
            return any(map(condition.fits, sizes))
        case "unit":
            return any(1 in tensor.shape for tensor in tensors)
        case "empty":
            return any(0 in tensor.shape for tensor in tensors)
        case "rank":
            return any(condition.fits(len(tensor.shape)) for tensor in tensors)
        case "elements":
            return any(condition.fits(tensor.elements) for tensor in tensors)
    if not condition.removable or _marked_numbers(condition, case, roles):
        return True
    return any(
        _marks(condition, case, roles, tensor, values_of(tensor)).any()
        for tensor in _holders(condition, case, roles).values()
    )


def _on_its_axis(condition: Condition, tensor: Tensor, case: Case, roles: Roles) -> Sequence[int]:
    axis, shape = condition.axis, tensor.shape
    if isinstance(axis, int):
        return [shape[axis]] if -len(shape) <= axis < len(shape) else []
    return [shape[each] for each in roles.named_axes(case, len(shape))] if axis else shape


def _holders(condition: Condition, case: Case, roles: Roles) -> Mapping[str, Tensor]:
    if condition.feature in _OF_INDICES:
        return roles.indices(case)
    return {name: t for name, t in roles.data(case).items() if condition.subject in (ANY, name)}


def _marked_numbers(condition: Condition, case: Case, roles: Roles) -> list[str]:
    """The parameters whose Python number has the feature."""
    if condition.feature in _OF_INDICES or not (numbers := roles.numbers(case)):
        return []
    like = next(iter(roles.data(case).values()), Tensor((), "float32"))
    return [
        name
        for name, number in numbers.items()
        if condition.subject in (ANY, name)
        and _marks(condition, case, roles, like, np.array([float(number)])).any()
    ]


def _marks(condition: Condition, case: Case, roles: Roles, tensor: Tensor, values: Array) -> Array:
    """The elements that have the feature."""
    if condition.feature == "among":
        return np.asarray(values == roles.index_arguments(case).get(condition.subject))
    if condition.feature in ("between", "magnitude"):
        low, high = condition.bounds
        numbers = values.real if condition.feature == "between" else abs(values * 1.0)
        # The largest float stands for no bound, which an infinity is within too.
        numbers = np.clip(numbers, -_BELOW_UNBOUNDED, _BELOW_UNBOUNDED)
        return np.asarray((low < numbers) & (numbers < high))
    classes = DATA_CLASSES if condition.feature == "values" else INDEX_CLASSES
    tests = (classes[str(name)].test(values, DTYPES[tensor.dtype]) for name in condition.values)
    return np.asarray(functools.reduce(np.logical_or, tests))


def _removals(condition: Condition, case: Case, roles: Roles) -> Iterator[Case]:
    """Ways to take the feature out of a case, best first. Some may not be valid."""
    subjects = _subjects(condition, case).items()
    match condition.feature:
        case "variant":
            yield as_functional(case)
        case "call_mode":
            yield without_mode(case)
        case "huge":
            yield compact(case)
        case "dtype" if condition.subject != ANY:
            yield with_keyword(case, condition.subject, Symbol(str(condition.otherwise)))
        case "dtype":
            yield roles.retype(case, str(condition.otherwise))
        case "mixed_dtypes":
            yield roles.retype(case, roles.dtypes(case)[0])
        case field if field in _ABSENT:
            absent = {field: _ABSENT[field]}
            yield case.with_tensors({n: replace(t, **absent) for n, t in subjects})
        case "layout":
            yield case.with_tensors({n: _without_layouts(t, condition) for n, t in subjects})
        case "argument" if condition.subject.startswith("dim") and condition.values:
            yield _with_dims_from_the_start(condition.subject, case, roles)
        case "scalar":
            yield from _with_tensors_for_numbers(case, roles)
        case "argument" | "mode":
            yield with_keyword(case, condition.subject, condition.otherwise)
        case "size" | "tile" | "remainder":
            yield from _with_sizes_cut(condition, case, roles)
        case "unit" | "empty":
            size = int(condition.feature == "unit")
            if axes := dimensions.axes_of_size(case, size):
                yield from dimensions.resize(case, roles, axes, size + 1)
        case "elements":
            yield from _with_fewer_elements(condition, case, roles)
        case "action" | "option" | "layer":
            yield from lifecycle_triggers.ablated(condition, case, roles.table)
        case "among" | "index" | "values" | "between" | "magnitude":
            yield from _with_values_replaced(condition, case, roles)


def _without_layouts(tensor: Tensor, condition: Condition) -> Tensor:
    layout = functools.reduce(Layout.without, map(str, condition.values), Layout.of(tensor))
    return edit.with_layout(tensor, layout)


def _with_dims_from_the_start(key: str, case: Case, roles: Roles) -> Case:
    rank = max(len(next(iter(case.inputs.values()), Tensor((), "bool")).shape), 1)
    dims = map_leaves(lambda d: d % rank if type(d) is int else d, roles.named(case).get(key))
    return roles.with_named(case, {key: dims})


def _with_tensors_for_numbers(case: Case, roles: Roles) -> Iterator[Case]:
    numbers = roles.numbers(case)
    for dtype in roles.dtypes(case)[:1] if case.tensors.keys().isdisjoint(numbers) else ():
        tensors = {
            name: edit.with_array(Tensor((), dtype), np.array([float(number)]))
            for name, number in numbers.items()
        }
        if all(np.allclose(values_of(t), numbers[n], 0.01, 0, True) for n, t in tensors.items()):
            refs = {name: Ref(name) for name in tensors}
            yield roles.with_named(Case({**case.tensors, **tensors}, case.steps), refs)


def _with_sizes_cut(condition: Condition, case: Case, roles: Roles) -> Iterator[Case]:
    tensors = _subjects(condition, case).values()
    sizes = {size for tensor in tensors for size in tensor.shape if condition.fits(size)}
    grown = math.prod(max(_nearest(condition, size) / size, 1) for size in _all_sizes(case, sizes))
    for pick in (0, -1) if grown * case.elements <= max(case.elements, LARGE) else ():
        edited = case
        for size in sorted(sizes):
            axes = dimensions.axes_of_size(edited, size)
            edited = list(dimensions.resize(edited, roles, axes, _nearest(condition, size)))[pick]
        yield edited


def _nearest(condition: Condition, size: int) -> int:
    """A size near this one that does not fit the condition."""
    if condition.feature == "remainder":
        below = size - size % condition.block
        return below or (condition.least - 1) or condition.block
    return condition.least - 1 if condition.feature == "size" else (size - 1) or 2


def _all_sizes(case: Case, among: Collection[int]) -> list[int]:
    """Those of the tensor that has the most of them."""
    each = ([size for size in t.shape if size in among] for t in case.inputs.values())
    return max(each, key=len, default=[])


def _with_fewer_elements(condition: Condition, case: Case, roles: Roles) -> Iterator[Case]:
    while holds(condition, case, roles) and (size := max(dimensions.sizes_of(case), default=0)) > 1:
        axes = dimensions.axes_of_size(case, size)
        *_, case = dimensions.resize(case, roles, axes, min(size // 2, condition.least - 1) or 1)
    yield case


def _with_values_replaced(condition: Condition, case: Case, roles: Roles) -> Iterator[Case]:
    holders = _holders(condition, case, roles)
    if condition.first == PARTICULAR:
        yield with_ordinary_values(case, roles)
        return
    if numbers := _marked_numbers(condition, case, roles):
        old = roles.numbers(case)
        case = roles.with_named(case, {name: type(old[name])(2) for name in numbers})
    of_indices = condition.feature in _OF_INDICES
    for attempt in range(2 if of_indices else 1):
        changed = {}
        for name, tensor in holders.items():
            other = replace(tensor, values=(attempt,)) if of_indices else edit.ordinary(tensor)
            test = functools.partial(_marks, condition, case, roles, tensor)
            changed[name] = edit.replace_where(tensor, test, other)
        yield case.with_tensors(changed)


def ablations(condition: Condition, case: Case, roles: Roles) -> Iterator[Case]:
    """The edits that really remove a condition."""
    for edited in _removals(condition, case, roles):
        if edited != case and (
            condition.first == PARTICULAR or not holds(condition, edited, roles)
        ):
            yield edited


@dataclass(frozen=True)
class Trigger:
    """One set of conditions under which a known failure shows in an op."""

    conditions: tuple[Condition, ...]
    roles: Roles

    def holds(self, case: Case) -> bool:
        # A chain comes here only after each of its steps has passed alone.
        of_chains = any(
            condition.feature in (*OF_CHAINS, *OUTSIDE) for condition in self.conditions
        )
        return (of_chains or not case.is_chain) and all(
            holds(condition, case, self.roles) for condition in self.conditions
        )


def avoid_triggers(case: Case, triggers: Sequence[Trigger], turn: int) -> Case:
    """Ablate one condition of each trigger that the case meets, another one at each turn."""
    for trigger in triggers:
        if trigger.holds(case):
            ways = [
                way
                for condition in trigger.conditions
                for way in list(ablations(condition, case, trigger.roles))[-1:]
            ]
            case = ways[turn % len(ways)] if ways else case
    return case
