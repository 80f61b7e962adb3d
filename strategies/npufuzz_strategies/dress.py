"""The choices that hold for a whole case. Its tensors mostly agree, as fast paths need them to."""

import functools
from collections.abc import Collection
from random import Random
from typing import Any, NamedTuple

from npufuzz_strategies.case import Variant
from npufuzz_strategies.dtype_table import DTYPES, INEXACT
from npufuzz_strategies.layouts import CHANNELS_LAST, showable
from npufuzz_strategies.skeleton import Skeleton
from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import is_private, legal_formats
from npufuzz_strategies.value_regimes import pick_regime

COMPANIONS = "*"
"""As a focus: the `out=` tensors, or the upstream gradients."""
MIXED = "mixed"

_DTYPE_WEIGHTS = {"float32": 10, "float16": 7, "bfloat16": 4, "int64": 4, "int32": 2}
# Whether a case has views, and storage formats. Mostly not both: a device copies such a tensor to
# a plain one before its kernel sees either.
_PLAIN, _VIEWS, _FORMATS, _BOTH = (False, False), (True, False), (False, True), (True, True)
_STYLES_WITHOUT_FORMATS = (*[_PLAIN] * 4, *[_VIEWS] * 7)
_STYLES = (*[_PLAIN] * 5, *[_VIEWS] * 10, *[_FORMATS] * 4, _BOTH)


class Dress(NamedTuple):
    variant: Variant
    dtype: str
    regime: str = "ordinary"
    regime_focus: str | None = None
    """The one operand that has the regime, if the others are ordinary."""
    layout: str | None = None
    format: str | None = None
    focus: str | None = None
    """The one operand that has the layout and format, if the others are plain."""
    mixed_dtypes: bool = False
    host: str | None = None
    """The 0-d operand that stays on the host."""

    @property
    def features(self) -> tuple[Any, ...]:
        """Some are pairs already, so that pairs of features cover the telling triples."""
        placement = self.layout or self.format
        return (
            (self.variant, self.dtype),
            (self.regime, self.regime_focus),
            (placement, self.focus),
            (placement, self.variant),
            (placement, self.dtype),
            (self.regime, self.dtype),
            (self.mixed_dtypes, self.host, self.host and self.layout),
        )

    @property
    def paths(self) -> tuple[Any, ...]:
        """What picks a kernel's path whatever the call is. Even a short run should try each."""
        placement = self.layout or (self.format and "format")
        kind = DTYPES[self.dtype].kind
        return (self.variant, placement, self.focus, self.host), (self.regime, kind)

    @property
    def demands(self) -> tuple[str, ...]:
        """What a target may lack for an op, whatever the rest of the case is."""
        private = ("private format",) if is_private(self.format) else ()
        return self.variant, self.dtype, *private, *(("host operand",) if self.host else ())


@functools.cache
def by_weight(offered: tuple[str, ...], allowed: tuple[str, ...]) -> list[str]:
    return [d for d in offered if d in allowed for _ in range(_DTYPE_WEIGHTS.get(d, 1))]


class Wardrobe:
    """The dresses that fit one call."""

    def __init__(self, skeleton: Skeleton, space: Space) -> None:
        spec, operands = skeleton.spec, skeleton.operands
        self._space, self._promotes = space, spec.promotes and len(operands) > 1
        self._dtypes = by_weight(spec.dtypes, space.dtypes)
        self._variants = [variant for variant in spec.variants if variant in space.variants]
        self._shapes = {name: operand.shape for name, operand in operands.items()}
        self._largest = max(self._shapes.values(), key=len, default=())
        self._data = [name for name, each in operands.items() if each.dtype is None]
        self._scalars = [name for name in self._data if not operands[name].shape]

    def pick(self, random: Random, dtype: str | None = None) -> Dress:
        dtype = dtype or random.choice(self._dtypes)
        variant = random.choice(self._variants)
        if variant == "backward" and dtype not in INEXACT:
            variant = random.choice(self._variants[:-1] or self._variants)
        viewed, formatted = random.choice(
            _STYLES if self._space.formats else _STYLES_WITHOUT_FORMATS
        )
        names = [*self._shapes, *[COMPANIONS] * (variant in ("out", "backward"))]
        focus = _one_or_all(random, names) if viewed or formatted else None
        host = _one_or_all(random, self._scalars, least=1) if self._promotes else None
        shape = self._shapes.get(host or focus or "", self._largest)
        regime = pick_regime(random, dtype)
        return Dress(
            variant,
            dtype,
            regime,
            None if regime == "ordinary" else _one_or_all(random, self._data),
            self._layout(random, shape) if viewed else None,
            self._format(random, shape) if formatted or self._space.insist else None,
            None if self._space.insist else focus,
            self._promotes and random.random() > 0.85,
            host,
        )

    def plain(self, random: Random, dtypes: Collection[str], regimes: tuple[str, ...]) -> Dress:
        """What a model would run. A large case is too dear to spend on a path that few take."""
        dress = self.pick(random)
        dtype = random.choice([d for d in self._dtypes if d in dtypes] or self._dtypes)
        kept_format = dress.format if self._space.insist else None
        return Dress(self._variants[0], dtype, random.choice(regimes), format=kept_format)

    def _layout(self, random: Random, shape: tuple[int, ...]) -> str | None:
        kinds = showable(shape, self._space.layouts)
        if "transposed" in kinds and len(shape) in (4, 5):
            kinds = (*kinds, CHANNELS_LAST, CHANNELS_LAST)
        return random.choice((*kinds, *kinds, MIXED)) if kinds else None

    def _format(self, random: Random, shape: tuple[int, ...]) -> str | None:
        legal = legal_formats(shape, self._space.formats)
        # A base format is only a label, so it gets less time.
        return random.choice([*legal, *filter(is_private, 3 * legal)]) if legal else None


def _one_or_all(random: Random, names: list[str], least: int = 2) -> str | None:
    # A low number, which Hypothesis shrinks toward, means "all".
    return random.choice(names) if len(names) >= least and random.random() > 0.5 else None
