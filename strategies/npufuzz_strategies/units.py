"""The cases of one unit of work: a function of (seed, op, index), the space, and what was tried.

Hypothesis draws a few structures, and the one with the newest features is kept. It costs far more
to draw than to run, so it is dressed several times, again in the newest of a few dresses.
"""

import functools
from collections.abc import Collection, Iterator
from random import Random

import numpy as np
from hypothesis import strategies as st

from npufuzz_strategies.case import Case
from npufuzz_strategies.coverage import Coverage, Pairs, codes, pairs
from npufuzz_strategies.dress import Dress, Wardrobe
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.sampling import sample
from npufuzz_strategies.skeleton import Skeleton, skeleton_of
from npufuzz_strategies.space import Space
from npufuzz_strategies.spoiling import spoil
from npufuzz_strategies.structure import LARGE_SCALES, Draw, Scale, scales_within
from npufuzz_strategies.variations import revalue, vary

_VARIATIONS = 5
_STRUCTURES_TO_CHOOSE_FROM, _LARGE_STRUCTURES_TO_CHOOSE_FROM = 2, 8
_DRESSES_TO_CHOOSE_FROM = 2
_DRAWS_TO_FIT = 20
_LARGE = 16384
# Stale state shows when a signature comes again with other values.
_REPEATED_SHARE = 0.06
# What the target lacks is still tried now and then, since it may lack less than it seemed to.
_LACKING_SHARE, _TRIES_TO_AVOID = 0.03, 20


@st.composite
def _skeletons(draw: st.DrawFn, op: str, max_elements: int, scale: Scale | None) -> Skeleton:
    spec, drawn = catalogue()[op], []
    # An op may add to the sizes that it drew, and may have no call within a tiny budget.
    for _ in range(_DRAWS_TO_FIT):
        drawn.append(skeleton_of(spec, spec.structure(Draw(draw, max_elements, scale))))
        if drawn[-1].elements <= max_elements:
            break
    return min(drawn, key=lambda skeleton: skeleton.elements)


@functools.cache
def skeletons(
    op: str, max_elements: int, scale: Scale | None = None
) -> st.SearchStrategy[Skeleton]:
    return _skeletons(op, max_elements, scale)


def unit_cases(seed: int, op: str, index: int, space: Space) -> Iterator[Case]:
    """An endless stream, for an op of which nothing was tried yet."""
    return (case for case, _ in Stream(seed, op, index, space, Coverage()))


class Stream:
    """Endless cases and their dresses, of which a unit takes the start. It adds to the coverage."""

    def __init__(
        self,
        seed: int,
        op: str,
        index: int,
        space: Space,
        coverage: Coverage,
        lacking: Collection[str] = (),
    ) -> None:
        self._op, self._space, self._coverage, self._lacking = op, space, coverage, set(lacking)
        self._random = Random(f"{seed}/{op}/{index}")

    def __iter__(self) -> Iterator[tuple[Case, Dress]]:
        random, space = self._random, self._space
        while True:
            skeleton, features = self._newest_skeleton()
            for dress in self._dresses(skeleton, features):
                case = vary(skeleton, dress, random, space)
                yield spoil(skeleton, case, random) if space.invalid_inputs else case, dress
                repeated = skeleton.elements <= _LARGE and random.random() < _REPEATED_SHARE
                for _ in range(_VARIATIONS - 1 if space.values_only else repeated):
                    yield revalue(skeleton, dress, case, random, space), dress
                if space.values_only:
                    break

    def _newest_skeleton(self) -> tuple[Skeleton, Pairs]:
        # The scale comes first, or novelty would choose how much time large cases get.
        scale = self._random.choice(scales_within(self._space.max_elements))
        large = scale in LARGE_SCALES
        strategy = skeletons(self._op, self._space.max_elements, scale)
        candidates = []
        for _ in range(_LARGE_STRUCTURES_TO_CHOOSE_FROM if large else _STRUCTURES_TO_CHOOSE_FROM):
            skeleton = sample(strategy, self._random)
            features = codes((large, feature) for feature in skeleton.features)
            slots = pairs(features, features)
            novelty = self._coverage.novelty(slots) + (large and skeleton.elements > _LARGE)
            candidates.append((novelty, skeleton, features, slots))
        _, skeleton, features, slots = max(candidates, key=lambda candidate: candidate[0])
        self._coverage.note(slots)
        return skeleton, features

    def _dresses(self, skeleton: Skeleton, features: Pairs) -> Iterator[Dress]:
        wardrobe, random = Wardrobe(skeleton, self._space), self._random
        count = _VARIATIONS
        if skeleton.elements > _LARGE:
            count = 1
            yield wardrobe.plain(random, ("float32",), ("ordinary",))
            if skeleton.spec.policy.length is not None:
                # Values of one sign make a total that half precision cannot hold.
                halves = ("float16", "bfloat16")
                yield wardrobe.plain(random, halves, ("positive", "negative", "large"))
        for _ in range(count):
            dresses = [self._wearable(wardrobe) for _ in range(_DRESSES_TO_CHOOSE_FROM)]
            own = codes(f for dress in dresses for f in dress.features).reshape(len(dresses), -1)
            slots = pairs(own, np.append(features, 0))
            newest = int(self._coverage.novelty(slots).argmax())
            self._coverage.note(slots[newest])
            yield dresses[newest]

    def _wearable(self, wardrobe: Wardrobe) -> Dress:
        for _ in range(_TRIES_TO_AVOID):
            dress = wardrobe.pick(self._random)
            if self._lacking.isdisjoint(dress.demands) or self._random.random() < _LACKING_SHARE:
                break
        return dress
