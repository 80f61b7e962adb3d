"""What a failure needs: features that any case can be tested for, and can have undone."""

import functools
import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from npufuzz.shrink import dimensions, lifecycle_needs
from npufuzz.shrink import tensors as edit
from npufuzz.shrink.roles import Roles, as_functional, with_keyword
from npufuzz.shrink.value_classes import DATA_CLASSES, INDEX_CLASSES
from npufuzz_strategies.case import Case, Tensor, Variant
from npufuzz_strategies.dtype_table import DTYPES
from npufuzz_strategies.layouts import LAYOUTS, Layout
from npufuzz_strategies.storage_formats import FORMATS
from npufuzz_strategies.values import Array, values_of

Feature: TypeAlias = Literal[
    "variant",
    "dtype",
    "mixed_dtypes",
    "format",
    "layout",
    "host",
    "device_dtype",
    "argument",
    "mode",
    "among",
    "index",
    "values",
    "between",
    "size",
    "tile",
    "elements",
    "unit",
    "empty",
    "rank",
    "repeat",
    "after",
    "kernel",
    "constant",
    "dynamic",
    "fed",
    "action",
    "option",
    "layer",
]
Setting: TypeAlias = bool | int | float | str | None
ANY = "*"
PARTICULAR = "particular"
HISTORY = ("repeat", "after")
# These lie outside the failing call, so every case may have them and no edit removes them.
OUTSIDE = (*HISTORY, "kernel")
_TILE = 16
_BELOW_UNBOUNDED = math.nextafter(sys.float_info.max, 0)
_SETTINGS: dict[str, Collection[Setting]] = {
    "variant": get_args(Variant),
    "dtype": DTYPES,
    "device_dtype": DTYPES,
    "format": FORMATS,
    "layout": LAYOUTS,
    "index": INDEX_CLASSES,
    "values": (*DATA_CLASSES, PARTICULAR),
}
_NUMBERS = {"between": 2, "size": 1, "tile": 1, "elements": 1, "rank": 1}


@dataclass(frozen=True)
class Need:
    feature: Feature
    subject: str = ANY
    """The tensor or keyword that must have the feature."""
    values: tuple[Setting, ...] = ()
    """The settings with which the failure shows."""
    otherwise: Setting = None
    """A setting with which it does not."""

    def __post_init__(self) -> None:
        # Needs are read from files that people edit.
        known = _SETTINGS.get(self.feature)
        settings = (*self.values, self.otherwise) if self.feature == "dtype" else self.values
        if known is not None:
            fits = bool(self.values) and all(setting in known for setting in settings)
            fits &= len(self.values) == 1 or self.feature in ("dtype", "format")
        else:
            count = _NUMBERS.get(self.feature, 0)
            numbers = [setting for setting in settings if isinstance(setting, int | float)]
            fits = not count or len(numbers) == len(settings) == count
        if not fits:
            raise ValueError(f"{list(settings)} does not suit the feature {self.feature!r}")

    @property
    def first(self) -> Setting:
        return self.values[0] if self.values else None

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = (float(bound or 0) for bound in self.values)
        return low, high

    @property
    def telling(self) -> bool:
        """Whether undoing it removes this failure alone. Replacing all values removes any."""
        return self.first != PARTICULAR and self.feature not in (*OUTSIDE, "fed")

    def _subjects(self, case: Case) -> Mapping[str, Tensor]:
        if self.subject == ANY:
            return case.inputs
        return {name: tensor for name, tensor in case.tensors.items() if name == self.subject}

    @property
    def _least(self) -> int:
        return int(self.first or 0)

    def _fits(self, size: int) -> bool:
        return size >= self._least and (self.feature == "size" or (size - self._least) % _TILE == 0)

    def holds(self, case: Case, roles: Roles) -> bool:
        if self.feature in lifecycle_needs.FEATURES:
            what = self.feature, self.subject, self.values
            return case.is_lifecycle and lifecycle_needs.holds(case, roles.table, *what)
        tensors = self._subjects(case).values()
        match self.feature:
            case "variant":
                return case.step.variant in self.values
            case "dtype":
                return any(dtype in self.values for dtype in roles.dtypes(case))
            case "mixed_dtypes":
                return len(roles.dtypes(case)) > 1
            case "format":
                return any(tensor.format in self.values for tensor in tensors)
            case "layout":
                return any(t.view and self.first in Layout.of(t).kinds() for t in tensors)
            case "host":
                return any(tensor.host for tensor in tensors)
            case "constant":
                return any(tensor.constant for tensor in tensors)
            case "dynamic":
                return any(tensor.dynamic for tensor in tensors)
            case "fed":
                return set(self.values) <= {step.op for step in case.steps if step.results}
            case "device_dtype":
                return any(tensor.device_dtype in self.values for tensor in tensors)
            case "argument":
                return self.subject in case.step.kwargs
            case "mode":
                return roles.value(case, self.subject) in self.values
            case "size" | "tile":
                return any(self._fits(size) for tensor in tensors for size in tensor.shape)
            case "unit":
                return any(1 in tensor.shape for tensor in tensors)
            case "empty":
                return any(0 in tensor.shape for tensor in tensors)
            case "rank":
                most = self._least if self.otherwise is not None else math.inf
                return any(self._least <= len(tensor.shape) <= most for tensor in tensors)
            case "elements":
                return any(tensor.elements >= self._least for tensor in tensors)
        return not self.telling or any(
            self._marks(case, roles, tensor, values_of(tensor)).any()
            for tensor in self._holders(case, roles).values()
        )

    def _holders(self, case: Case, roles: Roles) -> Mapping[str, Tensor]:
        return roles.indices(case) if self.feature in ("among", "index") else roles.data(case)

    def _marks(self, case: Case, roles: Roles, tensor: Tensor, values: Array) -> Array:
        """The elements that have the feature."""
        if self.feature == "among":
            return np.asarray(values == roles.index_arguments(case).get(self.subject))
        if self.feature == "between":
            low, high = self.bounds
            # The largest float stands for no bound, which an infinity is within too.
            numbers = np.clip(values.real, -_BELOW_UNBOUNDED, _BELOW_UNBOUNDED)
            return np.asarray((low < numbers) & (numbers < high))
        classes = DATA_CLASSES if self.feature == "values" else INDEX_CLASSES
        return np.asarray(classes[str(self.first)].test(values, DTYPES[tensor.dtype]))

    def undone(self, case: Case, roles: Roles) -> Iterator[Case]:
        """Ways to take the feature out of a case, best first. Some may not be valid."""
        subjects = self._subjects(case).items()
        match self.feature:
            case "variant":
                yield as_functional(case)
            case "dtype":
                yield roles.retype(case, str(self.otherwise))
            case "mixed_dtypes":
                yield roles.retype(case, roles.dtypes(case)[0])
            case "format":
                yield case.with_tensors({n: replace(t, format=None) for n, t in subjects})
            case "layout":
                yield case.with_tensors(
                    {
                        n: edit.with_layout(t, Layout.of(t).without(str(self.first)))
                        for n, t in subjects
                    }
                )
            case "host":
                yield case.with_tensors({n: replace(t, host=False) for n, t in subjects})
            case "constant":
                yield case.with_tensors({n: replace(t, constant=False) for n, t in subjects})
            case "dynamic":
                yield case.with_tensors({n: replace(t, dynamic=()) for n, t in subjects})
            case "device_dtype":
                yield case.with_tensors({n: replace(t, device_dtype=None) for n, t in subjects})
            case "argument" | "mode":
                yield with_keyword(case, self.subject, self.otherwise)
            case "size" | "tile":
                yield from self._with_sizes_cut(case, roles)
            case "unit" | "empty":
                size = int(self.feature == "unit")
                if axes := dimensions.axes_of_size(case, size):
                    yield from dimensions.resize(case, roles, axes, size + 1)
            case "elements":
                yield from self._with_fewer_elements(case, roles)
            case "action" | "option" | "layer":
                what = self.feature, self.subject, self.values, self.otherwise
                yield from lifecycle_needs.undone(case, roles.table, *what)
            case "among" | "index" | "values" | "between":
                yield from self._with_values_replaced(case, roles)

    def _with_sizes_cut(self, case: Case, roles: Roles) -> Iterator[Case]:
        sizes = {
            size for t in self._subjects(case).values() for size in t.shape if self._fits(size)
        }
        for pick in (0, -1):
            edited = case
            for size in sorted(sizes):
                axes = dimensions.axes_of_size(edited, size)
                smaller = self._least - 1 if self.feature == "size" else size - 1
                edited = list(dimensions.resize(edited, roles, axes, smaller))[pick]
            yield edited

    def _with_fewer_elements(self, case: Case, roles: Roles) -> Iterator[Case]:
        while self.holds(case, roles) and (size := max(dimensions.sizes_of(case), default=0)) > 1:
            axes = dimensions.axes_of_size(case, size)
            *_, case = dimensions.resize(case, roles, axes, min(size // 2, self._least - 1) or 1)
        yield case

    def _with_values_replaced(self, case: Case, roles: Roles) -> Iterator[Case]:
        holders = self._holders(case, roles)
        if self.first == PARTICULAR:
            yield case.with_tensors(
                {name: edit.ordinary(t, seed) for seed, (name, t) in enumerate(holders.items())}
            )
            return
        of_indices = self.feature in ("among", "index")
        for attempt in range(2 if of_indices else 1):
            changed = {}
            for name, tensor in holders.items():
                other = replace(tensor, values=(attempt,)) if of_indices else edit.ordinary(tensor)
                test = functools.partial(self._marks, case, roles, tensor)
                changed[name] = edit.replace_where(tensor, test, other)
            yield case.with_tensors(changed)


def undoings(need: Need, case: Case, roles: Roles) -> Iterator[Case]:
    """The edits that really remove a need."""
    for edited in need.undone(case, roles):
        if edited != case and (need.first == PARTICULAR or not need.holds(edited, roles)):
            yield edited


@dataclass(frozen=True)
class Trigger:
    """One set of needs under which a known failure shows in an op."""

    needs: tuple[Need, ...]
    roles: Roles

    def holds(self, case: Case) -> bool:
        # A chain comes here only after each of its steps has passed alone.
        of_chains = any(need.feature in ("fed", *OUTSIDE) for need in self.needs)
        return (of_chains or not case.is_chain) and all(
            need.holds(case, self.roles) for need in self.needs
        )


def steer_clear(case: Case, triggers: Sequence[Trigger], turn: int) -> Case:
    """Undo one need of each trigger that the case meets, a different one from turn to turn."""
    for trigger in triggers:
        if trigger.holds(case):
            ways = [
                way
                for need in trigger.needs
                for way in list(undoings(need, case, trigger.roles))[-1:]
            ]
            case = ways[turn % len(ways)] if ways else case
    return case
