"""Value distributions: the numbers that fill a tensor. The public API calls them regimes."""

import functools
import math
from dataclasses import replace
from typing import TypeAlias

from npufuzz_strategies.model.case import Distribution, Number, Recipe
from npufuzz_strategies.model.dtypes import DTYPES, FLOAT8, DType
from npufuzz_strategies.spec.choices import Choices, Menu, draw_place

_Spread: TypeAlias = tuple[Distribution, int | float, int | float]

MOST_LITERALS = 8
# How often each distribution is chosen.
DISTRIBUTIONS = {
    "ordinary": 7,
    "positive": 1.5,
    "negative": 2.5,
    "ties": 2,
    "constant": 3,
    "wide": 2,
    "large": 2,
    "shifted": 2,
    "tiny": 1,
    "limit": 2,
    "special": 3,
    "nan": 4,
    "inf": 2,
    "small": 3.5,
    "exact": 5,
    "one_row": 6,
}
_SPARSE_TERMS, _OUTLIER = 16, 2.0**24
# Ordinary values, but for a few of these.
SPECIAL_VALUES = {
    "special": (math.nan, math.inf, -math.inf, -0.0, 0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 2.5),
    "nan": (math.nan,),
    "inf": (math.inf, -math.inf),
    "one_row": (math.nan, math.nan, math.inf, _OUTLIER),
}
# Not used for these dtypes: devices disagree at the edges of their range.
_EXCLUDED = {
    "complex": ("tiny", "limit", *SPECIAL_VALUES),
    "float8": ("wide", "small", "limit", "special", "inf", "one_row"),
}


@functools.cache
def distribution_menu(among: tuple[str, ...] = tuple(DISTRIBUTIONS)) -> Menu[str]:
    return Menu({name: DISTRIBUTIONS[name] for name in among})


def draw_recipe(draw: Choices, distribution: str, dtype: str, count: int, width: int = 1) -> Recipe:
    """`width` is the length of the tensor's rows."""
    info = DTYPES[dtype]
    if distribution in _EXCLUDED.get("float8" if dtype in FLOAT8 else info.kind, ()):
        distribution = "ordinary"
    if info.inexact and distribution == "exact":
        return _exactly_summed(draw, info, count)
    if info.inexact:
        spread = _float_spread(draw, distribution, info)
        specials: tuple[Number, ...] = SPECIAL_VALUES.get(distribution, ())
    else:
        low, high = _integer_bounds(draw, distribution, int(info.min), int(info.max))
        spread = ("integers", int(max(low, info.min)), int(min(high, info.max)))
        specials = (0, *[int(info.min), int(info.max)] * 2)
    planted: dict[int, Number] = {}
    if distribution == "one_row" and count:
        # At the row's two ends, which a kernel that strays from a neighbouring row reads first.
        last = count // width - 1
        start, value = width * draw.choice(last, draw.integer(0, last)), draw.choice(*specials)
        # A large value must stay a number in float16.
        value = 2.0**14 if dtype == "float16" and value == _OUTLIER else value
        planted = dict.fromkeys((start, start + width - 1), value)
    elif distribution in SPECIAL_VALUES and count:
        # One NaN may spread to a whole result, and so hide other errors.
        alone = distribution != "special" and info.inexact
        for _ in range(draw.choice(1, 1, 2) if alone else draw.choice(1, 2, 3, 4)):
            planted[draw_place(draw, count)] = draw.choice(*specials)
    return Recipe(*spread, planted=tuple(planted.items()))


def _exactly_summed(draw: Choices, info: DType, count: int) -> Recipe:
    """Integers whose sums, and sums of products, the dtype holds. No term is 0 where all fit."""
    # Short rows of a large tensor may fit too.
    if 2 * count * info.eps <= 1 or draw.chance(0.25):
        return Recipe("integers", *draw.choice((1, 2), (-2, -1)))
    places = (0, count - 1, *(draw.integer(0, count - 1) for _ in range(_SPARSE_TERMS - 2)))
    return Recipe("integers", 0, 0, planted=tuple(dict.fromkeys(places, 1.0).items()))


def recipe_within(seed: int, dtype: str, low: float, high: float) -> Recipe:
    info = DTYPES[dtype]
    low, high = min(max(low, info.min), info.max), min(max(high, info.min), info.max)
    if info.inexact:
        return Recipe("uniform", low, high, seed)
    return Recipe("integers", math.ceil(low), max(math.floor(high), math.ceil(low)), seed)


def draw_values(
    draw: Choices, recipe: Recipe, dtype: str, count: int, most_literals: int = MOST_LITERALS
) -> tuple[Number, ...] | Recipe:
    """Each element of a small tensor is a choice, and so shrinks. A larger one has only a seed."""
    if not 0 < count <= most_literals:
        return replace(recipe, seed=draw.seed())
    info = DTYPES[dtype]
    values: list[Number] = [_element(draw, recipe, info) for _ in range(count)]
    if info.kind == "complex":
        values = [complex(value, _element(draw, recipe, info)) for value in values]
    for place, value in recipe.planted:
        if place < count:
            values[place] = value
    return tuple(values)


def _element(draw: Choices, recipe: Recipe, info: DType) -> float:
    low, high = recipe.low, recipe.high
    if recipe.distribution == "integers":
        whole = draw.integer(int(low), int(high))
        return bool(whole) if info.kind == "bool" else float(whole) if info.inexact else whole
    if recipe.distribution == "uniform":
        value = draw.uniform(low, high)
    else:
        signed = draw.uniform(-1, 1)
        value = math.copysign(2.0 ** (low + (high - low) * abs(signed)), signed)
    # Rounded to the dtype's digits, so that what is printed is what runs.
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2 / info.eps) * info.eps / 2, exponent)


def _float_spread(draw: Choices, distribution: str, info: DType) -> _Spread:
    match distribution:
        case "positive":
            return "uniform", 0.125, 4.0
        case "negative":
            scale = draw.choice(1, 1, 2.0**-12, 32)
            return "uniform", -4.0 * scale, -0.125 * scale
        case "ties":
            return "integers", -2, 2
        case "constant":
            value = draw.choice(1.0, 0.0, -1.0, 0.1, 3.0, 100.0, -(2.0**-13), -1000.0)
            return "uniform", value, value
        case "wide":
            return "binades", -12, 6 if info.max < 2**16 else 26
        case "large":
            return "uniform", draw.choice(-100.0, 100.0, -200.0), 200.0
        case "shifted":
            # Far from 0 but close together, so that a variance taken in one pass cancels.
            centre = draw.choice(1, -1, 4) * float(round(info.eps**-0.5))
            return "uniform", centre - 2, centre + 2
        case "small":
            # As weights and gradients are.
            bound = draw.choice(2.0**-5, 2.0**-9, 2.0**-12, 2.0**-14)
            return "uniform", -bound, bound
        case "tiny":
            normal = round(math.log2(info.smallest_normal))
            subnormal = normal + round(math.log2(info.eps))
            return "binades", *draw.choice(
                (subnormal, normal + 4), (normal // 2 - 4, normal // 2 + 4)
            )
        case "limit":
            top = math.frexp(info.max)[1] - 1
            spreads: tuple[_Spread, ...] = (
                ("binades", top - 3, top + 0.98),
                ("binades", top // 2 - 2, top // 2 + 2),
                ("uniform", info.max / 8, info.max * 0.99),
                ("uniform", -info.max * 0.99, -info.max / 8),
            )
            return draw.choice(*spreads)
    return "uniform", -4.0, 4.0


def _integer_bounds(draw: Choices, distribution: str, least: int, most: int) -> tuple[int, int]:
    match distribution:
        case "positive":
            return 1, 9
        case "negative":
            return (-9, -1) if least else (0, 0)
        case "ties":
            return -1, 1
        case "constant":
            value = draw.choice(1, 0, most)
            return value, value
        case "wide":
            return max(least, -(2**40)), min(most, 2**40)
        case "large" | "shifted":
            # Past these, an integer no longer fits a float32, an int32 or a float64.
            edges = [edge for edge in (2**24, 2**31, 2**32, 2**53) if edge < most] or [most // 2]
            edge = draw.choice(*edges)
            return (-edge - 99, -edge) if least and draw.chance(0.3) else (edge, edge + 99)
        case "limit":
            return draw.choice((most - 3, most), (least, least + 3))
    return -9, 9
