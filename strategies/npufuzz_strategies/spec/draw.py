"""What an op's strategy draws: sizes, operands and a call, before dtypes, layouts and values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from npufuzz_strategies.model.case import Number, Shape, Symbol
from npufuzz_strategies.spec import sizes
from npufuzz_strategies.spec.backend import weighted_integers
from npufuzz_strategies.spec.choices import Choices
from npufuzz_strategies.spec.sizes import Role, ScaleName, Table

DEFAULT_MAX_ELEMENTS = 1 << 25
"""It fits a weight of 5,120 by 5,120."""
MAX_ELEMENTS_IN_TESTS = 1 << 20
"""The default under `@given`, where an example has a deadline."""
MOST_ELEMENTS = 1 << 26
"""Half of what a case file may hold, which leaves room for gaps and for an `out=` tensor."""
MAX_RANK = 8
LARGE = 16384
"""With more elements in an input, a case costs more to run than to draw."""
DEVICE = Symbol("device")

# A product may have this many times as many terms as the limit on elements.
_MOST_REUSE = 128


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """A tensor argument. Use the same object twice to pass the same tensor twice."""

    shape: Shape
    dtype: str | None = None
    """None means the case's dtype."""
    within: tuple[float, float] | None = None
    """Bounds that every value must keep."""
    usually: tuple[float, float] | None = None
    """Bounds that ordinary values keep, such as the domain of a logarithm."""
    values: tuple[Number, ...] | None = None
    planted: tuple[tuple[int, Number], ...] = ()
    """Positions, and the values to put there."""
    differentiable: bool = True
    index: bool = False
    narrowable: bool = False
    """Devices that accept int32 in place of int64 here sometimes get int32."""
    own_dtype: bool = False
    """Half of the time, it has any of the op's dtypes in place of the case's."""
    host: bool = False
    contiguous: bool = False
    written: bool = False
    """The op may write to it, so no two of its elements share a place."""


@dataclass(frozen=True, slots=True)
class Scalar:
    """A Python number that is chosen with the case's dtype and values, and that the dtype holds."""

    promoting: bool = False
    """It may also be of a higher kind, such as a float beside integers."""
    within: tuple[float, float] | None = None
    nonzero: bool = False


@dataclass(frozen=True, slots=True)
class DTypeArgument:
    """A `torch.dtype` that the target has: the case's own, or one of those listed."""

    among: tuple[str, ...] = ()
    same_kind: bool = False
    """Only those of the case's kind, such as floats for a float."""


@dataclass(frozen=True, slots=True)
class Call:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def call(*args: Any, **kwargs: Any) -> Call:
    """The arguments of one call. A keyword that is None is left out."""
    return Call(args, {key: value for key, value in kwargs.items() if value is not None})


def tensor(
    *shape: int,
    dtype: str | None = None,
    within: tuple[float, float] | None = None,
    usually: tuple[float, float] | None = None,
    values: tuple[Number, ...] | None = None,
    differentiable: bool = True,
    own_dtype: bool = False,
    host: bool = False,
) -> Operand:
    return Operand(
        shape, dtype, within, usually, values, (), differentiable, own_dtype=own_dtype, host=host
    )


def indices(*shape: int, below: int, least: int = 0) -> Operand:
    return Operand(shape, "int64", within=(least, max(below - 1, least)), index=True)


class Draw(Choices):
    """The source of a strategy's choices, and of sizes that keep a call within an element limit.

    Each size is one integer, between its least and what the limit has left. The call's scale only
    makes some of those likelier, within budgets of its own that keep most calls cheap.
    """

    def __init__(
        self,
        draw: st.DrawFn,
        max_elements: int = MAX_ELEMENTS_IN_TESTS,
        scale: ScaleName | None = None,
        offered: Shape | None = None,
        *,
        requests: int = 1,
        common: bool = False,
    ) -> None:
        """The first sizes that are asked for come from `offered`, as far as they fit.

        `requests` is about how many sizes and shapes will be asked for.
        """
        super().__init__(draw)
        self._offered = None if offered is None else list(offered)
        scales = sizes.scale_menu(max_elements, common)
        self._scale = self.pick(scales) if scale is None else sizes.SCALES[scale]
        self.of_a_model = self._scale is sizes.MODEL
        growth = 1 if scale else self.pick(sizes.GROWTH)
        self._left = min(max(max_elements, 1), MOST_ELEMENTS)
        self._budget = self._scale.budget * growth
        self._outlier_budget = self._scale.outlier_budget * growth
        self._outliers = self._scale.outlier_count
        self._until_outlier = self.integer(0, requests - 1)
        self._until_outlier %= max(requests - self._outliers + 1, 1)
        self._axis = self.choice(-1, 0, 1, -2, -1, 0, 1, 2, -2, -3)
        self._between_outliers = self.choice(0, 0, 1, 2, 3)
        self.requests = 0
        """How many sizes and shapes were asked for."""

    def size(self, *, least: int = 0, most: int | None = None, role: Role | None = None) -> int:
        """With a `role`, it is at times what a real model has there."""
        return self._size(least, most, self._table(role), self._outlier_is_due())

    def count(self, *, most: int) -> int:
        """A number of tensors or groups. It is mostly small, whatever the sizes are."""
        count = self._weighted(1, most, min(most, self._left), sizes.COUNTS)
        self._charge(count)
        return count

    def factor(self, *options: int) -> int:
        """One of the options, charged to the budget: for a number that multiplies the work."""
        room = min(self._budget, self._left)
        size = self.choice(*[size for size in options if size <= room] or [min(options)])
        self._charge(size)
        return size

    def size_apart_from(self, other: int, *, least: int = 0, role: Role | None = None) -> int:
        """A size that no tensor has together with an earlier one, whose budget it may use again."""
        reuse = min(max(other, 1), _MOST_REUSE)
        left, budget = self._left, self._budget
        self._left, self._budget = left * reuse, budget * reuse
        size = self.size(least=least, role=role)
        self._left, self._budget = min(self._left, left), min(self._budget, budget)
        return size

    def product_sizes(self) -> tuple[int, int, int]:
        """The rows, inner size and columns of a matrix product."""
        growth, room = self.pick(sizes.GROWTH_OF_WEIGHTS), 1
        if self.of_a_model:
            self._budget *= growth
            # The two sides of a layer's weight are alike.
            room = math.isqrt(min(self._budget, self._left)) * 2 // 3
        inner = self._size(0, None, self._table("hidden"), self._outlier_is_due(), room)
        columns = self.size(role="hidden")
        return self.size_apart_from(min(inner, columns), role="tokens"), inner, columns

    def shape(self, *, min_rank: int = 0, max_rank: int = MAX_RANK, least: int = 0) -> Shape:
        if (offered := self._offered) is not None and len(offered) >= min_rank:
            # The op may ask for the last sizes one by one.
            rank = min(max(len(offered) - self.choice(0, 0, 0, 1, 2), min_rank), max_rank)
            shape = tuple(self.size(least=least) for _ in range(rank))
            self._offered = offered or None
            return shape
        rank = self._weighted(min_rank, max_rank, max_rank, self._scale.ranks)
        if not rank:
            return ()
        first = self._axis % rank
        second = (first + 1 + self._between_outliers % max(rank - 1, 1)) % rank
        axes = dict.fromkeys([first, second])
        outliers = list(axes)[: self._outliers] if self._outlier_is_due() else []
        tables = [self._table(role) for role in sizes.roles_of_axes(rank)]
        # Or the first axes would always get most of the budget.
        even_share = int(self._budget ** (1 / rank)) + 1
        drawn = []
        for axis, table in enumerate(tables):
            later = (tables[n].room for n in range(axis + 1, rank) if n not in outliers)
            room = math.prod(later)
            if axis < (second if outliers else first) and table.room <= 2:
                room = max(room, self._budget // even_share)
            drawn.append(self._size(least, None, table, axis in outliers, room))
        return tuple(drawn)

    def dim(self, shape: Shape) -> int:
        """A dimension of the shape, counted from either end."""
        rank = max(len(shape), 1)
        place = self.integer(0, 2 * rank - 1)
        return place if place < rank else place - 2 * rank

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one, most often the same."""
        if self.choice(True, True, False):
            return shape
        kept = shape[self.integer(0, len(shape)) :]
        return tuple(self.choice(size, size, 1) for size in kept)

    def _table(self, role: Role | None) -> Table:
        return sizes.OF_MODELS[role] if self.of_a_model else self._scale.sizes

    def _outlier_is_due(self) -> bool:
        self.requests += 1
        self._until_outlier -= 1
        return self._outliers > 0 and self._until_outlier < 0

    def _size(
        self, least: int, most: int | None, table: Table, outlier: bool, room: int = 1
    ) -> int:
        """`room` is the part of the budget to leave for later sizes."""
        if self._offered and least <= self._offered[0] <= (most or self._offered[0]):
            return self.factor(self._offered.pop(0))
        high = self._left if most is None else min(most, self._left)
        if outlier:
            outliers = self._scale.outliers
            likely = min(self._outlier_budget, self._left) // outliers.room ** (self._outliers - 1)
            likely = min(likely, high, outliers.largest)
            if sizes.weights_within(outliers, least, likely):
                size = self._weighted(least, high, likely, outliers)
                self._outliers, self._until_outlier = self._outliers - 1, self._between_outliers
                self._outlier_budget //= size or 1
                self._left = max(self._left // (size or 1), 1)
                return size
        budget = min(self._budget, self._left)
        size = self._weighted(least, high, max(budget // max(room, 1), min(budget, 2)), table)
        self._charge(size)
        return size

    def _weighted(self, least: int, most: int, likely: int, table: Table) -> int:
        """From `least` to `most`, and nearly always at most `likely`."""
        most = max(least, most)
        for each in (table, self._scale.sizes, sizes.SMALL):
            if weights := sizes.weights_within(each, least, min(likely, most, each.largest)):
                break
        return self._draw(weighted_integers(least, most, weights or sizes.only(least)))

    def _charge(self, size: int) -> None:
        self._left = max(self._left // (size or 1), 1)
        self._budget = max(self._budget // (size or 1), 1)
