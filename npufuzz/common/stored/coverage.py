"""An op's coverage as a JSON report holds it, so that reports can be added up."""

from typing import Literal

from pydantic import BaseModel, NonNegativeInt, field_validator

from npufuzz.common.model.coverage import ASPECTS, RANGES, Axis, OpCoverage
from npufuzz.common.model.waivers import Waiver
from npufuzz_strategies.model.dtypes import DTYPES

RANGE_NAMES = [f"{low}" if low == high else f"{low}-{high or ''}" for low, high in RANGES]
_Sizes = dict[str, dict[Axis, dict[str, dict[str, NonNegativeInt]]]]


class _Largest(BaseModel):
    elements: int
    call: str


class StoredCoverage(BaseModel):
    dtypes: dict[str, int]
    formats: dict[str, int]
    layouts: dict[str, int]
    variants: dict[str, int]
    sizes: _Sizes
    largest: _Largest | None
    waivers: dict[Waiver, int]
    smallest_error: dict[Literal["results", "gradients"], dict[str, float]]

    @field_validator("sizes")
    @classmethod
    def _has_known_keys(cls, sizes: _Sizes) -> _Sizes:
        for by_dtype in (each for axes in sizes.values() for each in axes.values()):
            ranges = {name for cases in by_dtype.values() for name in cases}
            if unknown := (by_dtype.keys() - DTYPES.keys()) | ranges.difference(RANGE_NAMES):
                raise ValueError(f"{min(unknown)!r} is no dtype and no range of sizes")
        return sizes

    def decode(self) -> OpCoverage:
        coverage = OpCoverage()
        for aspect in ASPECTS:
            coverage.counts.update({(aspect, n): x for n, x in getattr(self, aspect).items()})
        for name, axes in self.sizes.items():
            for axis, by_dtype in axes.items():
                for dtype, cases in by_dtype.items():
                    for key, count in cases.items():
                        coverage.count_size(name, dtype, axis, RANGE_NAMES.index(key), count)
        if self.largest:
            coverage.largest = self.largest.elements, self.largest.call
        coverage.waivers.update(self.waivers)
        for which, errors in self.smallest_error.items():
            coverage.caught |= {(d, which == "gradients"): error for d, error in errors.items()}
        return coverage
