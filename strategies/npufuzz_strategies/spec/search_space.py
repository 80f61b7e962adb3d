"""The part of all possible cases that a run draws from."""

from dataclasses import dataclass

from npufuzz_strategies.model.case import Mode, Variant
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import LAYOUTS
from npufuzz_strategies.spec.draw import DEFAULT_MAX_ELEMENTS


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    dtypes: tuple[str, ...] = tuple(DTYPES)
    missing_dtypes: tuple[str, ...] = ()
    """Those that the target lacks. An op may still require or return one."""
    layouts: tuple[str, ...] = LAYOUTS
    formats: tuple[str, ...] = ()
    refused_formats: frozenset[tuple[str, str]] = frozenset()
    """The pairs of a dtype and one of those formats that the target cannot hold."""
    variants: tuple[Variant, ...] = ("functional", "inplace", "out", "backward")
    modes: tuple[Mode, ...] = ()
    chain_variants: tuple[Variant, ...] = ()
    """Those that a chain's steps may have, besides the functional one."""
    max_elements: int = DEFAULT_MAX_ELEMENTS
    formats_requested: bool = False
    """The user chose the formats, so most cases should have one."""
    narrows_int64: bool = False
    int32_indices: bool = False
    invalid_inputs: bool = False
    values_only: bool = False
    """Vary only the values of each call template, so that its signature stays the same."""
    graphs: bool = False
    """The target builds graphs, so tensors may be constants and sizes dynamic."""

    @property
    def value_sets(self) -> int:
        """How many cases share a signature. Running a built graph again costs very little."""
        return 32 if self.graphs else 3 if self.values_only else 1
