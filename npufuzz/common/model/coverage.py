"""What the compared cases of each op were like. Its size does not grow with their number."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from npufuzz.common.model.error_text import shortened
from npufuzz.common.model.results import Result
from npufuzz.common.model.waivers import Waiver
from npufuzz_strategies.model.case import Case, Symbol, Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import Layout

Aspect: TypeAlias = Literal["dtypes", "formats", "layouts", "variants"]
Axis: TypeAlias = Literal["last", "second_last", "earlier", "dim"]
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)
AXES: tuple[Axis, ...] = get_args(Axis)
NOT_CAST, CONTIGUOUS = "not cast", "contiguous"
_TOPS = (0, 1, 4, 16, 64, 256, 1024, 4096, 16384, 65536)
RANGES = tuple(zip((0, *(top + 1 for top in _TOPS)), (*_TOPS, None), strict=True))
"""The lowest and the highest size of each. The last has no end."""
_SIZED_INPUTS, _LONGEST_CALL = 2, 300
# In units of the dtype's epsilon. Most ops have a bound within it.
_TIGHT_IN_HALVES, _TIGHT = 16, 256


def is_tight(dtype: str, error: float) -> bool:
    """Whether another case would hardly have caught a smaller error."""
    return error <= DTYPES[dtype].eps * (_TIGHT_IN_HALVES if DTYPES[dtype].half else _TIGHT)


@dataclass
class OpCoverage:
    counts: Counter[tuple[Aspect, str]] = field(default_factory=Counter)
    """What the op and the target offer, but no case had, is there with 0."""
    sizes: dict[tuple[str, str], "array[int]"] = field(default_factory=dict)
    """By input and dtype: the cases in each range of each axis."""
    largest: tuple[int, str] = (0, "")
    """The elements of its largest input, and the call."""
    waivers: Counter[Waiver] = field(default_factory=Counter)
    caught: dict[tuple[str, bool], float] = field(default_factory=dict)
    """By dtype and by whether it is a gradient: the least relative error that would have failed."""

    @property
    def resolved(self) -> frozenset[tuple[str, bool]]:
        """The keys of `caught` that need no more measuring."""
        return frozenset(key for key, error in self.caught.items() if is_tight(key[0], error))

    def add(self, result: Result, words: Callable[[Case], str]) -> None:
        self.waivers.update(waiver for waiver, _ in result.waived)
        case = result.case
        if not result.compared or result.rejected:
            return
        if case.is_chain:
            # Its inputs may be any step's.
            self.counts["variants", "chain"] += 1
            return
        if case.elements > self.largest[0] or not self.largest[1]:
            self.largest = case.elements, shortened(words(case), _LONGEST_CALL)
        step = case.step
        inputs = [(n, case.tensors[n]) for n in step.operands() if n in case.tensors]
        dtype, tensors = _dtype_of(case, (tensor for _, tensor in inputs)), case.tensors.values()
        layouts = {kind for each in tensors if each.view for kind in Layout.of(each).kinds()}
        formats = {each.format for each in tensors if each.format}
        self.counts.update([("dtypes", dtype), ("variants", step.variant)])
        self.counts.update(("variants", each) for each in [step.mode] if each)
        self.counts.update(("layouts", each) for each in layouts or [CONTIGUOUS])
        self.counts.update(("formats", each) for each in formats or [NOT_CAST])
        for name, tensor in inputs[:_SIZED_INPUTS]:
            for axis, place in set(_ranges_of(tensor, step.kwargs.get("dim"))):
                self.count_size(name, dtype, axis, place)
        for key, error in result.caught:
            self._catch(key, error)

    def count_size(self, name: str, dtype: str, axis: Axis, place: int, cases: int = 1) -> None:
        if (name, dtype) not in self.sizes:
            self.sizes[name, dtype] = array("I", [0] * len(AXES) * len(RANGES))
        self.sizes[name, dtype][AXES.index(axis) * len(RANGES) + place] += cases

    def axes(self) -> Iterator[tuple[str, str, Axis, list[int]]]:
        """Each input, dtype and axis that has a case, with the cases in each range."""
        for (name, dtype), cells in self.sizes.items():
            for place, axis in enumerate(AXES):
                if any(own := cells[place * len(RANGES) :][: len(RANGES)]):
                    yield name, dtype, axis, own.tolist()

    def of(self, aspect: Aspect) -> dict[str, int]:
        return {name: count for (own, name), count in self.counts.items() if own == aspect}

    def offer(self, aspect: Aspect, names: Iterable[str]) -> None:
        self.counts.update({(aspect, name): 0 for name in names})

    def update(self, other: "OpCoverage") -> None:
        self.counts.update(other.counts)
        for name, dtype, axis, cases in other.axes():
            for place in filter(cases.__getitem__, range(len(cases))):
                self.count_size(name, dtype, axis, place, cases[place])
        self.largest = max(self.largest, other.largest)
        self.waivers.update(other.waivers)
        for key, error in other.caught.items():
            self._catch(key, error)

    def _catch(self, key: tuple[str, bool], error: float) -> None:
        self.caught[key] = min(error, self.caught.get(key, error))


def _dtype_of(case: Case, inputs: Iterable[Tensor]) -> str:
    """That of its data, and not of an index or a mask."""
    dtypes = [each.dtype for each in inputs]
    if not dtypes and isinstance(named := case.step.kwargs.get("dtype"), Symbol):
        return named.name
    return max(
        dtypes, key=lambda d: (DTYPES[d].inexact, d != "bool", d != "int64"), default="no input"
    )


def _ranges_of(tensor: Tensor, dim: object) -> Iterator[tuple[Axis, int]]:
    shape = tensor.shape
    for place, size in enumerate(reversed(shape)):
        yield AXES[min(place, 2)], bisect_left(_TOPS, size)
    if type(dim) is int and -len(shape) <= dim < len(shape):
        yield "dim", bisect_left(_TOPS, shape[dim])
