"""The cases of one unit of work. They depend on (seed, op, index) and the space alone."""

import functools
from collections.abc import Iterator
from random import Random

from hypothesis import strategies as st

from npufuzz_strategies.case import Case
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.sampling import sample
from npufuzz_strategies.space import Space
from npufuzz_strategies.structure import Draw
from npufuzz_strategies.variations import Skeleton, revalue, skeleton_of, vary

_VARIATIONS = 4
# A large structure costs more to run than to draw, so repeating it saves nothing.
_VARIATIONS_WHEN_LARGE = 2
_LARGE = 16384
_DRAWS_TO_FIT = 20


@functools.cache
def skeletons(op: str, max_elements: int) -> st.SearchStrategy[Skeleton]:
    spec = catalogue()[op]

    @st.composite
    def structures(draw: st.DrawFn) -> Skeleton:
        # An op may add to the sizes that it drew, and may have no call within a tiny budget.
        drawn = []
        for _ in range(_DRAWS_TO_FIT):
            drawn.append(skeleton_of(spec, spec.structure(Draw(draw, max_elements))))
            if drawn[-1].elements <= max_elements:
                break
        return min(drawn, key=lambda skeleton: skeleton.elements)

    return structures()


def unit_cases(seed: int, op: str, index: int, space: Space) -> Iterator[Case]:
    """An endless stream, of which a unit takes the start."""
    random = Random(f"{seed}/{op}/{index}")
    while True:
        skeleton = sample(skeletons(op, space.max_elements), random)
        yield (first := vary(skeleton, random, space))
        for _ in range(1, _VARIATIONS_WHEN_LARGE if skeleton.elements > _LARGE else _VARIATIONS):
            if space.values_only:
                yield revalue(skeleton, first, random, space)
            else:
                yield vary(skeleton, random, space)
