"""Tensor configs: the choices that hold for a whole case. Fast paths need tensors that agree."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from npufuzz_strategies.generate.layouts import LayoutChoice, draw_layout
from npufuzz_strategies.generate.modes import draw_mode
from npufuzz_strategies.generate.templates import CallTemplate
from npufuzz_strategies.model.case import Mode, Variant
from npufuzz_strategies.model.dtypes import INEXACT
from npufuzz_strategies.model.formats import is_private, legal_formats
from npufuzz_strategies.spec.choices import Choices, Menu
from npufuzz_strategies.spec.search_space import SearchSpace

COMPANIONS = "*"
"""As a focus: the `out=` tensors, or the upstream gradients."""
PRIVATE_FORMAT, HOST_OPERAND = "private format", "host operand"

_DTYPE_WEIGHTS = {"float32": 4, "float16": 3, "bfloat16": 3, "float64": 1.5, "int64": 2}
_DTYPES_OF_MODELS = ("float32", "float16", "bfloat16")
_VARIANT_WEIGHTS = {"functional": 3, "inplace": 2, "out": 2, "backward": 2}
# A larger case is too expensive for a rare path, and mostly runs as it would in a model.
_MOST_FOR_RARE_PATHS, _WEIGHT_OF_USUAL_PATHS = 1 << 18, 5
_MIXED_SHARE, _HOST_SHARE = 0.15, 0.45


class TensorConfig(NamedTuple):
    variant: Variant
    dtype: str
    layout: LayoutChoice = LayoutChoice()
    format: str | None = None
    focus: str | None = None
    """The one operand that has the layout and format, if the others are plain."""
    host: str | None = None
    """The 0-d operand that stays on the host."""
    mixed_dtypes: bool = False
    mode: Mode | None = None

    @property
    def requirements(self) -> tuple[str, ...]:
        """What a target may lack for an op, whatever the rest of the case is."""
        placement = (PRIVATE_FORMAT,) * is_private(self.format) + (HOST_OPERAND,) * bool(self.host)
        return self.mode or self.variant, self.dtype, *placement


def draw_config(draw: Choices, template: CallTemplate, space: SearchSpace) -> TensorConfig:
    """The first six choices are the same in every case, so that a back end can spread them."""
    spec, operands = template.spec, template.operands
    usual = _WEIGHT_OF_USUAL_PATHS if template.elements > _MOST_FOR_RARE_PATHS else 1
    dtype = draw.pick(dtype_menu(spec.dtypes, space.dtypes, usual))
    variant = draw.pick(_variant_menu(spec.variants, space.variants, dtype in INEXACT, usual))
    companions = (COMPANIONS,) * (variant in ("out", "backward"))
    focus = draw_focus(draw, () if space.formats_requested else (*operands, *companions))
    shapes = [operands[focus].shape] if focus in operands else template.shapes.values()
    legal = {name for shape in set(shapes) for name in legal_formats(shape, space.formats)}
    formats = tuple(name for name in space.formats if name in legal)
    writes = variant in ("inplace", "out")
    viewed, cast = draw.pick(_storage_menu(writes, bool(formats), space.formats_requested, usual))
    name = draw.pick(format_menu(formats))
    promotes = spec.promotes and len(operands) > 1
    mixed = draw.chance(_MIXED_SHARE) and promotes
    layout = draw_layout(draw, space.layouts) if viewed else LayoutChoice()
    movable = list(operands.items())[variant in spec.first_on_device :] if promotes else []
    hosts = [n for n, x in movable if not (x.shape or x.dtype)]
    host = draw.choice(*hosts) if hosts and draw.chance(_HOST_SHARE) else None
    mode = None if host or mixed else draw_mode(draw, template, space, variant, dtype)
    return TensorConfig(variant, dtype, layout, name if cast else None, focus, host, mixed, mode)


def draw_focus(draw: Choices, names: Sequence[str], odds_of_all: int = 2) -> str | None:
    """One of the operands, or None for all of them."""
    place = draw.integer(0, max((odds_of_all + 1) * len(names) - 1, 0)) - odds_of_all * len(names)
    return names[place] if place >= 0 and len(names) > 1 else None


@functools.cache
def dtype_menu(offered: tuple[str, ...], allowed: tuple[str, ...], usual: int = 1) -> Menu[str]:
    """An op repeats a dtype to make it likelier."""
    return Menu(
        {
            dtype: count * _DTYPE_WEIGHTS.get(dtype, 1) * usual ** (dtype in _DTYPES_OF_MODELS)
            for dtype, count in Counter(offered).items()
            if dtype in allowed
        }
    )


@functools.cache
def format_menu(formats: tuple[str, ...]) -> Menu[str | None]:
    # A base format does not change the storage, so it is chosen less often.
    return Menu({name: 8 if is_private(name) else 1 for name in formats or (None,)})


@functools.cache
def _variant_menu(
    offered: tuple[Variant, ...], allowed: tuple[Variant, ...], inexact: bool, usual: int
) -> Menu[Variant]:
    variants = (each for each in offered if each in allowed and (inexact or each != "backward"))
    weights = {each: _VARIANT_WEIGHTS[each] * usual ** (each == "functional") for each in variants}
    return Menu(weights or {"functional": 1})


@functools.cache
def _storage_menu(
    writes: bool, has_formats: bool, requested: bool, usual: int
) -> Menu[tuple[bool, bool]]:
    """Whether the tensors are views, and whether they are cast to a format."""
    # A back end can simply copy an input, but must write a result back through its view.
    views, uncast = 42 if writes else 30, not (requested and has_formats)
    return Menu(
        {
            (False, False): 17 * usual * uncast,
            (True, False): views * uncast,
            (False, True): 20 * has_formats,
            (True, True): 33 * has_formats,
        }
    )
