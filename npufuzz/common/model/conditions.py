"""Trigger conditions: what a case must have for a failure to show. Files call them `needs`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from npufuzz.common.model.value_classes import DATA_CLASSES, INDEX_CLASSES
from npufuzz_strategies.model.case import Mode, Variant
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import formats_among
from npufuzz_strategies.model.layouts import LAYOUTS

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
    "huge",
    "remainder",
    "magnitude",
    "scalar",
    "without",
    "call_mode",
    "view_write",
]
Setting: TypeAlias = bool | int | float | str | None
Axis: TypeAlias = int | Literal["dim"] | None
ANY = "*"
PARTICULAR = "particular"
HISTORY = ("repeat", "after")
# These lie outside the failing call, so every case may have them and no edit removes them.
OUTSIDE = (*HISTORY, "kernel")
OF_CHAINS = ("fed", "view_write")
SIZES = ("size", "tile", "remainder", "elements")
SMALL_SIZE = 4
"""A size below this is rarely the cause: the failure only needs a few elements to show."""
SIGNS = ("negative", "zero", "positive")
_USUAL_TILE = 16
_SEVERAL_SETTINGS = ("dtype", "format", "layout", "values", "without", "call_mode")
_SETTINGS: dict[str, Collection[Setting]] = {
    "variant": get_args(Variant),
    "call_mode": get_args(Mode),
    "dtype": DTYPES,
    "device_dtype": DTYPES,
    "layout": LAYOUTS,
    "without": (*LAYOUTS, "inplace", "out"),
    "huge": ("offset", "stride", "padded"),
    "index": INDEX_CLASSES,
    "values": (*DATA_CLASSES, PARTICULAR),
}
_NUMBERS = {"between": 2, "magnitude": 2, "rank": 1, **dict.fromkeys(SIZES, 1)}


@dataclass(frozen=True)
class Condition:
    feature: Feature
    subject: str = ANY
    """The tensor or keyword that must have the feature."""
    values: tuple[Setting, ...] = ()
    """The settings with which the failure shows."""
    otherwise: Setting = None
    """A setting with which it does not. For `tile` and `remainder`, the size of a block. For
    `huge`, the elements that the case goes past."""
    axis: Axis = None
    """For a size: its place, from the end if negative, or "dim" for where that keyword points."""

    def __post_init__(self) -> None:
        # Conditions are read from files that people edit.
        known = _SETTINGS.get(self.feature)
        if self.feature == "format":
            known = formats_among([str(name) for name in self.values])
        settings = (*self.values, self.otherwise) if self.feature == "dtype" else self.values
        if known is not None:
            fits = bool(self.values) and all(setting in known for setting in settings)
            fits &= len(self.values) == 1 or self.feature in _SEVERAL_SETTINGS
        else:
            count = _NUMBERS.get(self.feature, 0)
            numbers = [setting for setting in settings if isinstance(setting, int | float)]
            fits = not count or len(numbers) == len(settings) == count
        if self.feature in ("huge", "remainder") or (
            self.feature in (*SIZES, "rank") and self.otherwise
        ):
            fits &= isinstance(self.otherwise, int) and self.otherwise > 0
        if not fits or (self.feature == "argument" and not set(self.values) <= set(SIGNS)):
            raise ValueError(f"{list(settings)} does not suit the feature {self.feature!r}")

    @property
    def first(self) -> Setting:
        return self.values[0] if self.values else None

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = (float(bound or 0) for bound in self.values)
        return low, high

    @property
    def removable(self) -> bool:
        """Whether ablating it removes only this failure. Replacing all values would remove any."""
        return self.first != PARTICULAR and self.feature not in (*OUTSIDE, *OF_CHAINS, "without")

    @property
    def least(self) -> int:
        return int(self.first or 0)

    @property
    def block(self) -> int:
        return int(self.otherwise or _USUAL_TILE)

    def fits(self, size: int) -> bool:
        """For a condition on sizes or ranks."""
        if size < self.least:
            return False
        if self.feature == "tile":
            return (size - self.least) % self.block == 0
        if self.feature == "remainder":
            return size % self.block != 0
        return self.otherwise is None or size < int(self.otherwise)
