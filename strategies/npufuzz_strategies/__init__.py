"""What npufuzz tests: Hypothesis strategies for tensors and op calls. Importing it skips torch."""

from npufuzz_strategies.case import Case, Tensor
from npufuzz_strategies.public import (
    cases,
    class_targets,
    dtypes,
    formats,
    ignore_indices,
    regimes,
    shapes,
    tensors,
    to_torch,
    views,
)

__all__ = [
    "Case",
    "Tensor",
    "cases",
    "class_targets",
    "dtypes",
    "formats",
    "ignore_indices",
    "regimes",
    "shapes",
    "tensors",
    "to_torch",
    "views",
]
