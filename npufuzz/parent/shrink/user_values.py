"""Take out of a failing case the user's weights and data that the failure does not need."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from npufuzz.common.edits.tensors import is_small, with_array
from npufuzz.common.model.literals import shortest
from npufuzz.common.model.results import Result
from npufuzz_strategies.model.case import Case, Number, Recipe, Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.values import Array, values_of

Fails: TypeAlias = Callable[[Case], Result | None]
"""The result, if the case fails as badly."""

_FILLS = (0, 1)
_MOST_RUNS, _MOST_PLANTED = 96, 256


def with_fewer_user_values(failing: Result, invented: Case, fails: Fails) -> Result:
    """Whole tensors get invented values. In the others, ever smaller blocks get plain ones."""
    for name in failing.case.tensors:
        if not _own_values(tensor := failing.case.tensors[name]):
            continue
        if other := invented.tensors.get(name):
            result = fails(failing.case.with_tensors({name: replace(tensor, values=other.values)}))
            if result is not None and other.dtype == tensor.dtype:
                failing = result
                continue
        for fill in _FILLS:
            failing = _filled(failing, name, fill, fails)
    return failing


def _filled(failing: Result, name: str, fill: int, fails: Fails) -> Result:
    tensor = failing.case.tensors[name]
    values = values_of(tensor).ravel().copy()
    blocks, runs = deque([np.flatnonzero(~np.isin(values, _FILLS))]), 0
    while blocks and runs < _MOST_RUNS:
        if not len(block := blocks.popleft()):
            continue
        trial, runs = values.copy(), runs + 1
        trial[block] = fill
        if result := fails(failing.case.with_tensors({name: _holding(tensor, trial, fill)})):
            failing, values = result, trial
        elif len(block) > 1:
            blocks += np.array_split(block, 2)
    return failing


def _holding(tensor: Tensor, values: Array, fill: int) -> Tensor:
    places = np.flatnonzero(values != fill)
    if is_small(tensor) or len(places) > _MOST_PLANTED or DTYPES[tensor.dtype].kind == "complex":
        return with_array(tensor, values)
    planted = tuple(zip(places.tolist(), values[places].tolist(), strict=True))
    return replace(tensor, values=Recipe("integers", fill, fill, planted=planted))


def _is_plain(number: Number) -> bool:
    size = abs(number)
    return not 0 < size < math.inf or math.frexp(size)[0] == 0.5


def _own_values(tensor: Tensor) -> list[Number]:
    values = tensor.values
    numbers = [value for _, value in values.planted] if isinstance(values, Recipe) else values
    return [each for each in numbers if not _is_plain(each)]


def _as_written(tensor: Tensor) -> Sequence[Number]:
    """A case that has been through its file has fewer digits."""
    spelt = shortest(own := tuple(_own_values(tensor)), tensor.dtype)
    # Equal values are written once.
    return spelt * len(own) if len(spelt) == 1 else spelt


def user_values_of(case: Case, invented: Case) -> set[Number]:
    """In a case that was made from real values: those that no edit has made plain."""
    theirs = [each.values for each in invented.tensors.values()]
    own = (each for each in case.tensors.values() if each.values not in theirs)
    return {value for tensor in own for value in _as_written(tensor)}


def count_among(case: Case, values: set[Number]) -> int:
    return sum(each in values for tensor in case.tensors.values() for each in _as_written(tensor))
