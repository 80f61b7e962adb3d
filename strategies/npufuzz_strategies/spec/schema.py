"""An op's signature as plain data. `generate.schemas.schema_of` computes it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from npufuzz_strategies.model.case import Argument, Ref, Shape, Symbol, Tensor, leaves
from npufuzz_strategies.model.dtypes import INTEGERS
from npufuzz_strategies.spec.draw import DTypeArgument, Operand

T = TypeVar("T")
Bounds: TypeAlias = tuple[float, float]
Measure: TypeAlias = tuple[str, str | int | None]
"""A tensor and one of its sizes, or an integer parameter and None."""


@dataclass(frozen=True, kw_only=True)
class OpSchema:
    positional: tuple[str, ...] = ()
    min_positional: int = 0
    keywords: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that were drawn for each keyword, with repeats."""
    required: frozenset[str] = frozenset()
    """The keywords that every call has."""
    compatible: frozenset[tuple[str, str]] = frozenset()
    """The pairs of keywords that may both be switched on in one call."""
    defaults: Mapping[str, Argument] = field(default_factory=dict)
    kinds: Mapping[str, set[str]] = field(default_factory=dict)
    """What each parameter takes, as `argument_kind` names it."""
    operands: Mapping[str, tuple[Operand, ...]] = field(default_factory=dict)
    """For each tensor, one example of every form that it takes."""
    ranges: Mapping[str, Counter[tuple[str | None, Bounds | None]]] = field(default_factory=dict)
    """For each tensor, how often it has each fixed dtype and range of values."""
    index_bounds: Mapping[str, tuple[Measure, ...]] = field(default_factory=dict)
    """For each index, the sizes that its values may have to stay below, the likeliest first."""
    least_ranks: Mapping[tuple[str, str | None], int] = field(default_factory=dict)
    """The lowest of each of the `rank_gaps`."""
    listed: frozenset[str] = frozenset()
    """The keywords whose numbers are modes, since the op takes only the few that were drawn."""
    actions: tuple[str, ...] = ()
    """A lifecycle has these in place of parameters."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process keeps only the `choices` among the keywords' values.

        A user's op may pass torch objects, and the parent must not import torch.
        """
        return vars(self) | {"keywords": dict.fromkeys(self.keywords, ()) | self.choices}

    @property
    def names(self) -> tuple[str, ...]:
        return *self.positional, *self.keywords, *self.actions

    @property
    def choices(self) -> dict[str, tuple[Argument, ...]]:
        """The values of each keyword that is a switch or a mode."""
        return {
            key: modes
            for key, values in self.keywords.items()
            for kinds in [bool | str | int | float if key in self.listed else bool | str]
            if (modes := tuple(dict.fromkeys(v for v in values if isinstance(v, kinds))))
        }

    def takes(self, name: str, value: Any) -> bool:
        return argument_kind(value) in self.kinds.get(name, ())

    def examples(self, name: str) -> tuple[Operand, ...]:
        return _of_tensor(self.operands, name) or ()

    def is_index(self, name: str) -> bool:
        return any(each.index for each in self.examples(name))

    def is_class_target(self, name: str) -> bool:
        return any(each.narrowable for each in self.examples(name))

    def is_differentiable(self, name: str) -> bool:
        return not (drawn := self.examples(name)) or any(each.differentiable for each in drawn)

    def has_fixed_dtype(self, name: str, dtype: str) -> bool:
        """Whether the op sets this dtype for the tensor, as for an index, whatever the case's."""
        dtypes = {each.dtype for each in self.operands.get(name, ())}
        # The sample may have missed one of the integer dtypes that an index can have.
        of_integers = bool(dtypes) and {dtype, *dtypes} <= set(INTEGERS)
        return of_integers or (dtype in dtypes and (None not in dtypes or self.is_index(name)))

    def usual_range(self, name: str, dtype: str | None = None) -> Bounds | None:
        """The tensor's most common range. With a dtype, only among its forms that can have it."""
        counts: Counter[Bounds | None] = Counter()
        for (fixed, bounds), count in (_of_tensor(self.ranges, name) or {}).items():
            if dtype is None or fixed in (None, dtype):
                counts[bounds] += count
        return max(counts, key=counts.__getitem__, default=None)


def _of_tensor(facts: Mapping[str, T], name: str) -> T | None:
    # A list of tensors may be longer than any that was drawn.
    return facts.get(name) or facts.get(name.rstrip("0123456789") + "0")


def argument_kind(value: Any) -> str:
    """The same word for a drawn argument and for a table's cell that could take its place."""
    match value:
        case Ref() | Tensor():
            return "tensor"
        case tuple():
            return "tensors" if any(isinstance(v, Ref | Tensor) for v in leaves(value)) else "list"
        case Symbol() | DTypeArgument():
            return "torch name"
    return type(value).__name__


def is_index_like(operand: Operand) -> bool:
    """An index, or integers within a range, such as labels."""
    return operand.index or (operand.dtype in ("int64", "int32") and operand.within is not None)


def switched_on(kwargs: Mapping[str, Any]) -> list[str]:
    return [key for key, value in kwargs.items() if value is not None and value is not False]


def rank_gaps(shapes: Mapping[str, Shape]) -> dict[tuple[str, str | None], int]:
    """Each tensor's rank minus each other's. Paired with None, its own rank."""
    bases: list[tuple[str | None, Shape]] = [(None, ()), *shapes.items()]
    return {
        (name, other): len(shape) - len(base)
        for name, shape in shapes.items()
        for other, base in bases
    }


def measures(
    index: str, shapes: Mapping[str, Shape], arguments: Mapping[str, Any]
) -> dict[Measure, int]:
    """The sizes and numbers in a call that could be the bound of an index."""
    numbers = {name: value for name, value in arguments.items() if type(value) is int}
    found: dict[Measure, int] = {}
    for name, shape in shapes.items():
        if name == index:
            continue
        sizes, dim = shape or (1,), numbers.get("dim", 0)
        found[name, "classes"] = sizes[min(1, len(sizes) - 1)]
        if -len(sizes) <= dim < len(sizes):
            found[name, "dim"] = sizes[dim]
        found |= {(name, axis): size for axis, size in [*enumerate(sizes), (-1, sizes[-1])]}
        found[name, "elements"] = math.prod(shape)
    return found | {(name, None): value for name, value in numbers.items()}
