"""Find which sizes of an example must change together, and how. The reference decides."""

import itertools
import math
import re
import string
from collections.abc import Collection, Iterator, Mapping, Sequence

from npufuzz.worker.kernels.examples import Example
from npufuzz.worker.kernels.limits import Size, names_in, value_of
from npufuzz.worker.kernels.probing import Prober, Slot

# An integer with such a name equals a size only by chance.
_NO_SIZE = re.compile(r"(?i)^(dims?|axis|axes|k|top_?k)\d*$|block|tile|chunk|warp|stage|idx|index")
_SMALL, _SMALLER_SIZES = 32, (12, 16, 24, 48, 64, 128, 256)
_MOST_IN_A_GUESS, _MOST_GUESSES = 3, 200


class Linker:
    """Each group of slots has a formula. Sizes are named after all groups are known."""

    def __init__(self, prober: Prober, examples: Sequence[Example]) -> None:
        self._prober = prober
        self._others = [_slots_of(each, prober.slots) for each in examples]
        self.base = dict(prober.slots)
        """Sizes that the reference takes, and that are small where they can be."""
        self.formulas: dict[Slot, int | str] = {
            s: n for s, n in self.base.items() if s[1] is not None
        }
        self.sizes: dict[str, Size] = {}
        self.values: dict[str, int] = {}
        """Of the sizes, in `base`."""
        taken = prober.example.leaves.keys()
        letters = (*string.ascii_lowercase, *(f"s{number}" for number in range(1000)))
        self._names = (each for each in letters if each not in taken)
        self._link()

    def _link(self) -> None:
        classes = self._equal_slots()
        for slots in sorted(classes, key=lambda slots: -self.base[slots[0]]):
            self._make_small(slots)
        groups = [group for slots in classes for group in self._split(slots)]
        groups.sort(key=lambda group: list(self.base).index(group[0]))
        steps = {group: self._step(group) for group in groups}
        stuck = [group for group in groups if steps[group] is None]
        # Which names exist depends on the relations, so those are found among groups first.
        related = self._relations(groups, stuck, steps)
        names = {}
        for group in groups:
            if group not in related and (
                steps[group] or any(group in r[1] for r in related.values())
            ):
                names[group] = name = next(self._names)
                self.values[name] = self.base[group[0]]
                self.formulas |= dict.fromkeys(group, name)
        for group, (pattern, terms) in related.items():
            if "{new}" in pattern:
                self.values[new := next(self._names)] = (
                    self.base[group[0]] // self.base[terms[0][0]]
                )
                pattern = pattern.replace("{new}", new)
            self.formulas |= dict.fromkeys(group, pattern.format(*(names[each] for each in terms)))
        self.sizes = {name: self._limits(name) for name in self.values}

    def _equal_slots(self) -> list[tuple[Slot, ...]]:
        example, classes = self._prober.example, dict[object, list[Slot]]()
        highest = max((each.dim() for each in example.tensors.values()), default=0)
        for (name, axis), size in self.base.items():
            if name in example.weights or name in example.defaults:
                continue
            if axis is None and (size < 2 or _NO_SIZE.search(name)):
                continue
            everywhere = tuple(each[name, axis] for each in self._others)
            # An axis of one element is mostly there to be broadcast, unless it is the batch.
            if max(everywhere) > 1 or (axis == 0 and example.tensors[name].dim() == highest):
                classes.setdefault(everywhere, []).append((name, axis))
        return [tuple(slots) for slots in classes.values()]

    def _takes(self, changed: Mapping[Slot, int]) -> bool:
        return self._prober.run({**self.base, **changed}) is not None

    def _make_small(self, slots: Sequence[Slot]) -> None:
        """So that the other questions are quick. A size that another is a multiple of stays."""
        size = self.base[slots[0]]
        for new in _SMALLER_SIZES if size > _SMALL and _has_an_axis(slots) else ():
            if new < size and self._takes(changed := dict.fromkeys(slots, new)):
                self.base |= changed
                return

    def _steps(self, size: int) -> list[int]:
        options = {1, 2, 4, 8, 16, 32, 64, 128, size, *self.base.values()}
        return sorted(step for step in options if step > 0 and size % step == 0)

    def _step(self, slots: Sequence[Slot], steps: Sequence[int] = ()) -> int | None:
        """By how much they can change alone. It must be both ways: a reference may slice."""
        size = self.base[slots[0]]
        for step in steps or self._steps(size):
            sizes = (size + step, size + 2 * step, *[size - step] * (size - step > 1))
            if _has_an_axis(slots) and all(self._takes(dict.fromkeys(slots, n)) for n in sizes):
                return step
        return None

    def _split(self, slots: tuple[Slot, ...]) -> list[tuple[Slot, ...]]:
        """Into the smallest groups that can change alone, and what is left."""
        if self.base[slots[0]] == 1:
            return [slots]
        whole = self._step(slots)
        groups, left = list[tuple[Slot, ...]](), slots
        for guess in itertools.islice(self._guesses(slots), _MOST_GUESSES):
            rest = tuple(slot for slot in left if slot not in guess)
            # An integer that the reference does not read may still tell the kernel a size.
            is_apart = set(guess) < set(left) and _has_an_axis(rest)
            if is_apart and self._step(guess, [whole] if whole else ()):
                groups, left = [*groups, guess], rest
        return [*groups, left]

    def _guesses(self, slots: tuple[Slot, ...]) -> Iterator[tuple[Slot, ...]]:
        """The smaller first, and among those the axes at the same place."""
        tensors = self._prober.example.tensors

        def places(guess: tuple[Slot, ...]) -> int:
            axes = [(axis, axis - tensors[name].dim()) for name, axis in guess if axis is not None]
            return min(len(set(each)) for each in zip(*axes, strict=True)) if axes else 0

        aligned = (tuple(s for s in slots if s[1] == axis) for axis in {axis for _, axis in slots})
        counts = range(1, _MOST_IN_A_GUESS + 1)
        few = (guess for count in counts for guess in itertools.combinations(slots, count))
        yield from sorted({*few, *aligned}, key=lambda each: (len(each), places(each), repr(each)))

    def _relations(
        self,
        groups: Sequence[tuple[Slot, ...]],
        stuck: Collection[tuple[Slot, ...]],
        steps: Mapping[tuple[Slot, ...], int | None],
    ) -> dict[tuple[Slot, ...], tuple[str, tuple[tuple[Slot, ...], ...]]]:
        """For the groups that follow others: the pattern of a formula, and those others."""
        related: dict[tuple[Slot, ...], tuple[str, tuple[tuple[Slot, ...], ...]]] = {}
        for group in sorted(groups, key=lambda each: -self.base[each[0]]):
            if any(group in terms for _, terms in related.values()):
                continue
            others = [each for each in groups if each != group and each not in related]
            for pattern, terms in self._patterns(group, others, stuck, steps[group]):
                if self._follows(group, pattern, terms, related):
                    related[group] = pattern, terms
                    break
        return related

    def _patterns(
        self,
        group: tuple[Slot, ...],
        others: Sequence[tuple[Slot, ...]],
        stuck: Collection[tuple[Slot, ...]],
        step: int | None,
    ) -> Iterator[tuple[str, tuple[tuple[Slot, ...], ...]]]:
        size = self._prober.slots[group[0]]
        for other in (each for each in others if each in stuck and self._prober.slots[each[0]] > 1):
            own = self._prober.slots[other[0]]
            if step == own:
                yield "{new} * {0}", (other,)
            elif step is None and _has_an_axis(group) and _has_an_axis(other):
                yield from [(f"{size // own} * {{0}}", (other,))] if size > own else ()
                yield "{0} + 1", (other,)
        for count in range(2, 5) if step is None else ():
            for terms in itertools.combinations(filter(_has_an_axis, others), count):
                yield from [("{0} + {1}", terms)] if count == 2 else ()
                yield " * ".join(f"{{{place}}}" for place in range(count)), terms

    def _follows(
        self,
        group: tuple[Slot, ...],
        pattern: str,
        terms: Sequence[tuple[Slot, ...]],
        related: Mapping[tuple[Slot, ...], tuple[str, tuple[tuple[Slot, ...], ...]]],
    ) -> bool:
        def value(
            pattern: str,
            group: Sequence[Slot],
            terms: Sequence[Sequence[Slot]],
            sizes: Mapping[Slot, int],
            like: Mapping[Slot, int],
        ) -> int:
            new = like[group[0]] // max(like[terms[0][0]], 1)
            return int(value_of(pattern.format(*(sizes[each[0]] for each in terms), new=new), {}))

        if any(value(pattern, group, terms, each, each) != each[group[0]] for each in self._others):
            return False
        base = {
            **self.base,
            **dict.fromkeys(group, value(pattern, group, terms, self.base, self.base)),
        }

        def takes(size: int) -> bool:
            sizes = {**base, **dict.fromkeys(terms[-1], size)}
            for each, (own, its) in {**related, group: (pattern, terms)}.items():
                sizes |= dict.fromkeys(each, value(own, each, its, sizes, base))
            return self._takes(sizes)

        # Where several follow one size, as two tensors may follow half a head, none moves alone.
        size = base[terms[-1][0]]
        if any(takes(size + step) and takes(size + 2 * step) for step in self._steps(size)):
            self.base = base
            return True
        return False

    def _limits(self, name: str) -> Size:
        def takes(size: int) -> bool:
            sizes = {**self.values, name: size}
            moved = {slot: f for slot, f in self.formulas.items() if name in names_in(f)}
            return self._takes({slot: value_of(formula, sizes) for slot, formula in moved.items()})

        size = self.values[name]
        step = next((n for n in self._steps(size) if takes(size + n) and takes(size + 2 * n)), size)
        step = max(step, 1)
        below = {
            *range(min(size // step, _SMALL)),
            *(1 << n for n in range(int(math.log2(size + 1)))),
        }
        least = next((n * step for n in sorted(below) if n * step < size and takes(n * step)), size)
        return Size(min=least, multiple_of=step)


def _has_an_axis(slots: Sequence[Slot]) -> bool:
    return any(axis is not None for _, axis in slots)


def _slots_of(example: Example, slots: Collection[Slot]) -> dict[Slot, int]:
    leaves = example.leaves
    return {(n, axis): leaves[n] if axis is None else leaves[n].shape[axis] for n, axis in slots}
