"""The cases of one unit of work: a function of (seed, op, index), the space, and what was tried.

Hypothesis draws a few structures, and the one with the newest features is kept. It costs far more
to draw than to run, so it is dressed several times, again in the newest of a few dresses.
"""

import functools
from collections.abc import Collection, Iterator
from random import Random

import numpy as np
from hypothesis import strategies as st

from npufuzz_strategies.case import Case, Step
from npufuzz_strategies.coverage import Coverage, Pairs, codes, pairs
from npufuzz_strategies.dress import Dress, Wardrobe
from npufuzz_strategies.dtype_table import DTYPES
from npufuzz_strategies.options import with_another_option
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.sampling import sample
from npufuzz_strategies.skeleton import Skeleton, skeleton_of
from npufuzz_strategies.space import Space
from npufuzz_strategies.spoiling import spoil
from npufuzz_strategies.storage_formats import legal_formats
from npufuzz_strategies.structure import LARGE, LARGE_SCALES, Draw, Scale, scales_within
from npufuzz_strategies.variations import revalue, vary

_VARIATIONS = 5
_STRUCTURES_TO_CHOOSE_FROM, _LARGE_STRUCTURES_TO_CHOOSE_FROM = 4, 12
_DRESSES_TO_CHOOSE_FROM = 4
_NO_FEATURE = np.zeros(1, np.intp)
_CHOOSY_SHARE = 0.65
_DRAWS_TO_FIT = 20
# Stale state shows when a signature comes again with other values.
_REPEATED_SHARE = 0.06
_REOPTIONED_SHARE = 0.6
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
        # Tiling grows elaborate where it pays: in the ops that models spend their time in.
        spec, scales = catalogue()[op], scales_within(space.max_elements)
        more = 2 * spec.common + (spec.policy.length is not None)
        self._scales = [*scales, *[scale for scale in scales if scale == "long"] * more]

    def __iter__(self) -> Iterator[tuple[Case, Dress]]:
        random, space = self._random, self._space
        while True:
            skeleton, features, others = self._newest_skeleton()
            spec, small = skeleton.spec, skeleton.elements <= LARGE
            # A random op's properties hold only for the options that were drawn together.
            free = small and spec.checks_arguments and not spec.policy.properties
            others = others if free and random.random() < _REOPTIONED_SHARE else []
            for dress in self._dresses(skeleton, features):
                case = vary(skeleton, dress, random, space)
                yield spoil(skeleton, case, random) if space.invalid_inputs else case, dress
                repeated = small and random.random() < _REPEATED_SHARE
                for _ in range(_VARIATIONS - 1 if space.values_only else repeated):
                    yield revalue(skeleton, dress, case, random, space), dress
                if space.values_only:
                    break
                if changed := with_another_option(case, others):
                    others = []
                    yield changed, dress

    def _newest_skeleton(self) -> tuple[Skeleton, Pairs, list[Step]]:
        """It, its features, and the calls that it was chosen over."""
        # The scale comes first, or novelty would choose how much time large cases get.
        scale, coverage = self._random.choice(self._scales), self._coverage
        large = scale in LARGE_SCALES
        strategy = skeletons(self._op, self._space.max_elements, scale)
        candidates = []
        # Novelty alone would starve the calls that most programs make.
        choosy = self._random.random() < _CHOOSY_SHARE
        for _ in range(_LARGE_STRUCTURES_TO_CHOOSE_FROM if large else _STRUCTURES_TO_CHOOSE_FROM):
            skeleton = self._in_chosen_dtypes(strategy)
            features = codes((large, feature) for feature in skeleton.features)
            slots, alone = pairs(features, features), pairs(features, _NO_FEATURE)
            # Nearly every call has some new pair, so a new feature counts for more.
            novelty = coverage.novelty(slots) + coverage.novelty(alone) * len(alone)
            novelty = novelty if choosy or large else 0
            fits = (not large or skeleton.elements > LARGE) and self._holds_format(skeleton)
            candidates.append(((fits, novelty), skeleton, features, np.append(slots, alone)))
        _, skeleton, features, slots = max(candidates, key=lambda candidate: candidate[0])
        coverage.note(slots)
        return skeleton, features, [each.step for _, each, *_ in candidates]

    def _holds_format(self, skeleton: Skeleton) -> bool:
        shapes = (operand.shape for operand in skeleton.operands.values())
        return not self._space.insist or any(legal_formats(s, self._space.formats) for s in shapes)

    def _in_chosen_dtypes(self, strategy: st.SearchStrategy[Skeleton]) -> Skeleton:
        """Some of an op's calls may pin an operand's dtype. Indices and masks always do."""
        for _ in range(_TRIES_TO_AVOID):
            skeleton = sample(strategy, self._random)
            pinned = (operand.dtype for operand in skeleton.operands.values() if operand.dtype)
            if all(dtype in self._space.dtypes or not DTYPES[dtype].inexact for dtype in pinned):
                break
        return skeleton

    def _dresses(self, skeleton: Skeleton, features: Pairs) -> Iterator[Dress]:
        wardrobe, random, coverage = Wardrobe(skeleton, self._space), self._random, self._coverage
        count = _VARIATIONS
        if skeleton.elements > LARGE:
            count = random.choice((0, 1))
            yield wardrobe.plain(random, ("float32",), ("ordinary",))
            if skeleton.spec.policy.length is not None:
                # Values of one sign make a total that half precision cannot hold.
                halves = ("float16", "bfloat16")
                yield wardrobe.plain(random, halves, ("positive", "negative", "large"))
        for _ in range(count):
            # Chosen by novelty, rare dtypes would get as much time as float32.
            first = self._wearable(wardrobe)
            others = (
                self._wearable(wardrobe, first.dtype) for _ in range(1, _DRESSES_TO_CHOOSE_FROM)
            )
            dresses = [first, *others]
            own = codes(f for dress in dresses for f in dress.features).reshape(len(dresses), -1)
            paths = codes(path for dress in dresses for path in dress.paths).reshape(
                len(dresses), -1
            )
            slots, path_slots = pairs(own, np.append(features, 0)), pairs(paths, _NO_FEATURE)
            newest = int((coverage.novelty(slots) + coverage.novelty(path_slots)).argmax())
            coverage.note(np.append(slots[newest], path_slots[newest]))
            yield dresses[newest]

    def _wearable(self, wardrobe: Wardrobe, dtype: str | None = None) -> Dress:
        for _ in range(_TRIES_TO_AVOID):
            dress = wardrobe.pick(self._random, dtype)
            if self._lacking.isdisjoint(dress.demands) or self._random.random() < _LACKING_SHARE:
                break
        return dress
