"""Edits for a failure that few runs show. Each trial takes many calls, so there are few edits."""

import math
from collections.abc import Iterator

from npufuzz.common.edits import dimensions
from npufuzz.common.edits.repeats import repeated
from npufuzz.common.edits.roles import Roles
from npufuzz.common.edits.siblings import with_ordinary_values
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.validation import MAX_REPEATS

# A call of fewer elements is no quicker, so with many repeats a smaller case is only slower.
_FEW_REPEATS, _LEAST_ELEMENTS = 2048, 1 << 16


def plainer(case: Case, roles: Roles) -> Iterator[Case]:
    if "float32" in roles.op.dtypes:
        yield roles.retype(case, "float32")
    yield with_ordinary_values(case, roles)


def halved(case: Case, roles: Roles) -> Iterator[Case]:
    """Half the size has half the chances to fail, so it gets twice the repeats."""
    for size in (size for size in dimensions.sizes_of(case) if size > 1):
        for axes in dimensions.linkings(case, size):
            repeats = math.ceil(case.step.repeats * size / (half := (size + 1) // 2))
            large = case.elements >= 2 * _LEAST_ELEMENTS and repeats <= MAX_REPEATS
            if large or repeats <= _FEW_REPEATS:
                smaller = dimensions.resize(case, roles, axes, half)
                yield from (repeated(each, repeats) for each in smaller)
