"""Cases of several calls, for failures that an earlier call causes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from npufuzz.common.edits.roles import Roles, as_functional, with_keyword
from npufuzz.common.edits.tensors import is_small, ordinary, with_array
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Tensor, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.values import values_of

_SEED = 7


def joined(earlier: Sequence[Case], last: Case) -> Case:
    """One case that makes the earlier calls first. The last keeps its tensors' names."""
    renamed = [
        _renamed(case, f"earlier{place + 1 if len(earlier) > 1 else ''}_")
        for place, case in enumerate(earlier)
    ]
    cases = [*renamed, last]
    tensors = {name: tensor for case in cases for name, tensor in case.tensors.items()}
    return Case(tensors, tuple(replace(step, repeats=0) for case in cases for step in case.steps))


def last_call(case: Case) -> Case:
    return Case(case.tensors, case.steps[-1:]).pruned()


def with_other_values(case: Case, roles: Roles) -> Iterator[Case]:
    """The same signature with other values, the largest change first. Some may not be valid."""
    data = roles.data(case)
    others = {name: _other(tensor) for name, tensor in case.inputs.items() if name not in data}
    fresh = {name: ordinary(t, _SEED + place) for place, (name, t) in enumerate(data.items())}
    yield case.with_tensors({**others, **fresh})
    yield case.with_tensors(fresh)
    yield case.with_tensors({name: _other(tensor) for name, tensor in data.items()})


def differing_as(earlier: Case, later: Case, roles: Roles) -> Callable[[Case], Case]:
    """For two calls of one op: gives any edit of the later one the earlier one's differences."""
    first, second = earlier.step.kwargs, later.step.kwargs
    options = {
        key: first.get(key) for key in {**first, **second} if first.get(key) != second.get(key)
    }
    dtypes = [dtype for dtype in roles.dtypes(earlier)[:1] if dtype not in roles.dtypes(later)]

    def edit(case: Case) -> Case:
        for key, value in options.items():
            if not any(isinstance(leaf, Ref) for leaf in leaves(value)):
                case = with_keyword(case, key, value)
        return roles.retype(as_functional(case), dtypes[0]) if dtypes else as_functional(case)

    return edit


def _other(tensor: Tensor) -> Tensor:
    """Other values of the same range, which keeps indices and probabilities valid."""
    if isinstance(tensor.values, Recipe) and not is_small(tensor):
        return replace(tensor, values=replace(tensor.values, seed=tensor.values.seed ^ 1))
    values = values_of(tensor)
    if DTYPES[tensor.dtype].inexact:
        return with_array(tensor, values / 2)
    return with_array(tensor, ~values if tensor.dtype == "bool" else np.roll(values, 1))


def _renamed(case: Case, prefix: str) -> Case:
    def renamed(step: Step) -> Step:
        return replace(
            step.renamed({name: prefix + name for name in step.operands()}),
            out=tuple(prefix + name for name in step.out),
            upstream=tuple(name and prefix + name for name in step.upstream),
            results=tuple(prefix + name for name in step.results),
        )

    tensors = {
        prefix + name: replace(tensor, shares=tensor.shares and prefix + tensor.shares)
        for name, tensor in case.tensors.items()
    }
    return Case(tensors, tuple(map(renamed, case.steps)))
