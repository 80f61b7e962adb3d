"""Cut a large call into small ones that give parts of its results.

No table says how an op splits. The CPU shows it: along an axis that splits, two slices of the
inputs give what their union gives.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case, Shape
from npufuzz_strategies.registry import catalogue

_MOST_GUESSES = 48
_SLICES = (2, 3)
# A slice may be summed in another order. A wrong guess is off by far more.
_AGREEMENT = 0.02
_LEAST_GAIN = 0.9


@dataclass(frozen=True, eq=False)
class Axis:
    size: int
    inputs: Mapping[str, int]
    outputs: Mapping[int, int]
    """The results that split along it, by their places, each with its own dimension."""


@dataclass(frozen=True)
class Piece:
    outputs: tuple[int, ...]
    """The places of the results of which it gives a part. Its other results mean nothing."""
    spans: tuple[tuple[Axis, int, int], ...] = ()
    """The start and length along each axis that is cut."""

    def of_input(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        for axis, start, length in self.spans:
            if name in axis.inputs:
                tensor = tensor.narrow(axis.inputs[name], start, length)
        return tensor

    def of_output(self, place: int, tensor: torch.Tensor) -> torch.Tensor:
        for axis, start, length in self.spans:
            tensor = tensor.narrow(axis.outputs[place], start, length)
        return tensor

    def in_the_whole(self, place: int, index: Shape) -> Shape:
        starts = {axis.outputs[place]: start for axis, start, _ in self.spans}
        return tuple(at + starts.get(dim, 0) for dim, at in enumerate(index))

    def call(
        self, case: Case, tensors: Mapping[str, torch.Tensor]
    ) -> tuple[Case, dict[str, torch.Tensor]]:
        """As a case without views, and its buffers."""
        parts = {name: self.of_input(name, each).contiguous() for name, each in tensors.items()}
        specs = {
            name: replace(spec, shape=tuple(parts[name].shape), view=None, shares=None)
            for name, spec in case.tensors.items()
        }
        return Case(specs, case.steps), parts


class Splitter:
    """`tensors` are the inputs of a case of one step, and `shapes` those of its results.

    The results before `first` are not wanted.
    """

    def __init__(
        self,
        case: Case,
        tensors: Mapping[str, torch.Tensor],
        shapes: Sequence[Shape],
        first: int = 0,
    ) -> None:
        self._case, self._tensors, self._shapes = case, tensors, shapes
        self._first, self._policy = first, catalogue()[case.op].policy
        self._axes: list[Axis] | None = None

    def pieces(self, most: int) -> Iterator[Piece]:
        """They cover the results. Each has at most so many elements in all, if that can be."""
        for places, lengths in self._plan(most):
            spans = (
                [(axis, at, min(length, axis.size - at)) for at in range(0, axis.size, length)]
                for axis, length in lengths.items()
            )
            yield from (Piece(places, each) for each in itertools.product(*spans))

    def piece_around(self, place: int, index: Shape, most: int) -> Piece:
        """The one that gives this element of a result."""
        plan = self._plan(most)
        places, lengths = next((each for each in plan if place in each[0]), plan[0])
        # The index of a property says nothing of the result.
        fits = place in places and len(index) == len(self._shapes[place])
        spans = []
        for axis, length in lengths.items():
            start = min(index[axis.outputs[place]], axis.size - 1) // length * length if fits else 0
            spans.append((axis, start, min(length, axis.size - start)))
        return Piece(places, tuple(spans))

    def largest(self, most: int) -> int:
        return max(self._elements(lengths) for _, lengths in self._plan(most))

    def work(self, most: int) -> int:
        """The elements of all pieces. What is not cut is in each of them."""
        return sum(
            self._elements(lengths) * math.prod(-(-a.size // n) for a, n in lengths.items())
            for _, lengths in self._plan(most)
        )

    def _plan(self, most: int) -> list[tuple[tuple[int, ...], dict[Axis, int]]]:
        """Groups of results, each with the lengths to which its axes are cut."""
        places = tuple(range(self._first, len(self._shapes)))
        if self._elements({}) <= most:
            return [(places, {})]
        groups = [places]
        if self._elements(self._lengths(places, most)) > most and not self._policy.properties:
            groups = [(place,) for place in places] or groups
        plan = [(group, self._lengths(group, most)) for group in groups]
        unsplit = tuple(place for group, lengths in plan if not lengths for place in group)
        cut = [each for each in plan if each[1]]
        return [*cut, (unsplit, {})] if unsplit or not cut else cut

    def elements(self, piece: Piece) -> int:
        return self._elements({axis: length for axis, _, length in piece.spans})

    def _elements(self, lengths: Mapping[Axis, int]) -> int:
        inputs = {name: list(tensor.shape) for name, tensor in self._tensors.items()}
        outputs = [list(shape) for shape in self._shapes]
        for axis, length in lengths.items():
            for name, dim in axis.inputs.items():
                inputs[name][dim] = length
            for place, dim in axis.outputs.items():
                outputs[place][dim] = length
        return sum(map(math.prod, (*inputs.values(), *outputs)))

    def _lengths(self, places: Sequence[int], most: int) -> dict[Axis, int]:
        """Halve whichever axis helps most, again and again."""
        if self._axes is None:
            self._axes = [] if self._policy.normwise or self._policy.view else self._find_axes()
        axes = [axis for axis in self._axes if all(place in axis.outputs for place in places)]
        lengths: dict[Axis, int] = {}
        while (total := self._elements(lengths)) > most:
            halved = (lengths | {axis: (lengths.get(axis, axis.size) + 1) // 2} for axis in axes)
            best = min(halved, key=self._elements, default=lengths)
            if self._elements(best) > _LEAST_GAIN * total:
                break
            lengths = best
        return lengths

    def _find_axes(self) -> list[Axis]:
        """An axis that has been found stays cut, so only the first guesses are slow."""
        found: list[Axis] = []
        by_size = sorted(self._tensors.values(), key=torch.Tensor.numel, reverse=True)
        in_results = {size for shape in self._shapes for size in shape if size > 1}
        for size in dict.fromkeys(n for each in by_size for n in each.shape if n in in_results):
            for guess in itertools.islice(self._guesses(size), _MOST_GUESSES):
                if all(axis.inputs.items().isdisjoint(guess.items()) for axis in found):
                    found += filter(None, [self._tried(Axis(size, guess, {}), found)])
        return found

    def _guesses(self, size: int) -> Iterator[dict[str, int]]:
        """One dimension in each of several inputs: the more inputs the likelier."""
        dims = {
            name: own
            for name, tensor in self._tensors.items()
            if (own := [dim for dim, each in enumerate(tensor.shape) if each == size])
        }
        for count in range(len(dims), 0, -1):
            for names in itertools.combinations(dims, count):
                # Mostly they lie at the same place.
                chosen = sorted(itertools.product(*map(dims.get, names)), key=lambda d: len(set(d)))  # type: ignore[arg-type]
                yield from (dict(zip(names, each, strict=True)) for each in chosen)

    def _tried(self, guess: Axis, found: Sequence[Axis]) -> Axis | None:
        first = min(_SLICES[0], guess.size // 2)
        second = min(_SLICES[1], guess.size - first)
        kept = tuple((axis, 0, min(axis.size, sum(_SLICES))) for axis in found)
        union = Piece((), (*kept, (guess, 0, first + second)))
        tensors = {name: union.of_input(name, each) for name, each in self._tensors.items()}
        tensors |= {name: _telling(tensors[name], dim, first) for name, dim in guess.inputs.items()}

        def results(start: int, length: int) -> list[torch.Tensor]:
            piece = Piece((), ((guess, start, length),))
            reference = Reference(*piece.call(self._case, tensors), wide_products=True)
            return [each.tensor for each in reference.outputs]

        try:
            one, both = results(0, first), results(0, first + second)
            if all(a.shape == b.shape for a, b in zip(one, both, strict=True)):
                return None
            parts = zip(one, results(first, second), both, self._shapes, strict=True)
            dims = [_joining_dim(a, b, whole, shape, guess.size) for a, b, whole, shape in parts]
        except Exception:
            return None
        taken = {pair for axis in found for pair in axis.outputs.items()}
        outputs = {
            n: dim for n, dim in enumerate(dims) if dim is not None and (n, dim) not in taken
        }
        return replace(guess, outputs=outputs) if outputs else None


def _telling(tensor: torch.Tensor, dim: int, first: int) -> torch.Tensor:
    """Floats with which one slice would show in the other's results. Real ones may all be 0."""
    if not tensor.is_floating_point():
        return tensor
    values = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)).add_(0.2).div_(4)
    values.narrow(dim, 0, first).add_(0.6)
    return values.to(tensor.dtype)


def _joining_dim(
    first: torch.Tensor, second: torch.Tensor, both: torch.Tensor, whole: Shape, size: int
) -> int | None:
    dims = [d for d, (a, b) in enumerate(zip(first.shape, both.shape, strict=True)) if a != b]
    if len(dims) != 1 or len(whole) != both.dim() or whole[dims[0]] != size:
        return None
    joined = torch.cat([first, second], dims[0])
    if joined.shape != both.shape:
        return None
    if not (both.is_floating_point() or both.is_complex()):
        return dims[0] if torch.equal(joined, both) else None
    scale = float(both.abs().nan_to_num(0, 0).max()) if both.numel() else 0
    return dims[0] if torch.allclose(joined, both, 0, _AGREEMENT * scale, True) else None
