"""Blur the numbers of a call, so that a capture shows their magnitudes and not the data."""

import math
from collections.abc import Collection
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, Context
from typing import Any

from npufuzz.common.model.captured_calls import Call, Contents, Operand
from npufuzz.worker.builders.captures.matching import function_of
from npufuzz.worker.builders.captures.parameters import named_arguments
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.spec.ignore_index import DEFAULT_IGNORE_INDEX

_FLOAT_DIGITS = 3
# The parameters through which a Python int is data, such as a token, and not a size or a mode.
_DATA_PARAMETERS = frozenset(
    ["input", "other", "value", "fill_value", "s", "src", "min", "max", "element", "test_element"]
)


def blurred(call: Call) -> Call:
    """With coarse ranges and floats. `without_data_integers` is for the ints that are data."""
    numbers = {leaf for leaf in call.leaves() if type(leaf) is int}
    sizes = numbers | {size for operand in call.operands() for size in operand.shape}

    def blur(leaf: Any) -> Any:
        if isinstance(leaf, Operand) and (ends := leaf.contents.range):
            low, high = ends
            if leaf.dtype in DTYPES and DTYPES[leaf.dtype].inexact:
                ends = _float_range(low, high)
            else:
                ends = _integer_range(int(low), int(high), sizes)
            return replace(leaf, contents=Contents(ends, leaf.contents.special))
        if isinstance(leaf, complex):
            return complex(blur(leaf.real), blur(leaf.imag))
        return _rounded(leaf, _FLOAT_DIGITS, ROUND_DOWN) if isinstance(leaf, float) else leaf

    return call.map(blur)


def without_data_integers(call: Call) -> Call:
    given = (*call.args, *call.kwargs.values())
    if not any(type(each) is int and _blurred_integer(each) != each for each in given):
        return call
    named = named_arguments(call.name, function_of(call.name), call.args, call.kwargs)
    # Without a signature, any of them may be data.
    data = [v for key, v in named.given.items() if key in _DATA_PARAMETERS] if named else given

    def blur(value: Any) -> Any:
        return _blurred_integer(value) if type(value) is int and value in data else value

    kwargs = {key: blur(value) for key, value in call.kwargs.items()}
    return replace(call, args=tuple(map(blur, call.args)), kwargs=kwargs)


def _blurred_integer(number: int) -> int:
    return int(Context(1, ROUND_DOWN).create_decimal(number))


def _rounded(number: float, digits: int, way: str) -> float:
    finite = math.isfinite(number)
    return float(Context(digits, way).create_decimal(repr(number))) if finite else number


def _float_range(low: float, high: float) -> tuple[float, float]:
    """One digit, outwards. That never crosses 0 or 1, where domains end."""
    return _rounded(low, 1, ROUND_FLOOR), _rounded(high, 1, ROUND_CEILING)


def _integer_range(low: int, high: int, sizes: Collection[int]) -> tuple[int, int]:
    """An index must stay valid, so a range grows only up to the next size that the call has."""
    next_size = min((size for size in sizes if high < size <= 2 * high), default=None)
    top = _inwards(high) if next_size is None else next_size - 1
    if low >= 0:
        return min(low, 1), top
    is_marker = low == DEFAULT_IGNORE_INDEX or low in sizes
    return min(low if is_marker else _inwards(low), top), top


def _inwards(number: int) -> int:
    """The nearest power of two towards 0."""
    return 0 if number == 0 else (1 if number > 0 else -1) << (abs(number).bit_length() - 1)
