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

    def holds(self, place: int, index: Shape) -> bool:
        return place in self.outputs and all(
            0 <= index[axis.outputs[place]] - start < length for axis, start, length in self.spans
        )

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
    """`tensors` are the inputs of a case of one step, and `shapes` those of its results."""

    def __init__(
        self, case: Case, tensors: Mapping[str, torch.Tensor], shapes: Sequence[Shape]
    ) -> None:
        self._case, self._tensors, self._shapes = case, tensors, shapes
        self._policy = catalogue()[case.op].policy
        self._axes: list[Axis] | None = None

    def pieces(self, most: int, first: int = 0) -> list[Piece]:
        """They cover the results from `first` on. Each has at most so many elements, if it can."""
        places = tuple(range(first, len(self._shapes)))
        if self._elements({}) <= most:
            return [Piece(places)]
        groups = [places]
        if self._elements(self._lengths(places, most)) > most and not self._policy.properties:
            groups = [(place,) for place in places]
        unsplit = tuple(n for group in groups if not self._lengths(group, most) for n in group)
        pieces = [Piece(unsplit)] if unsplit else []
        for group in groups:
            spans = [
                [(axis, at, min(length, axis.size - at)) for at in range(0, axis.size, length)]
                for axis, length in self._lengths(group, most).items()
            ]
            pieces += [Piece(group, each) for each in itertools.product(*spans) if each]
        return pieces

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
