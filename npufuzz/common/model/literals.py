"""A tensor's literal values, with as few digits as give the same bits back."""

import math

import numpy as np

from npufuzz_strategies.model.case import Number
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.values import rounded

_FLOAT32_DIGITS = 9


def shortest(values: tuple[Number, ...], dtype: str) -> list[Number]:
    """One spelling for each list of values: IDs hash it, so it must never change."""
    kind = DTYPES[dtype].kind
    if kind == "complex":
        parts = np.array(values, dtype=complex).view(float).tolist()
        short = _floats(parts, dtype)
        spelt: list[Number] = [complex(*short[at : at + 2]) for at in range(0, len(short), 2)]
    elif kind == "float":
        spelt = [*_floats([float(value.real) for value in values], dtype)]
    else:
        spelt = [bool(value) if kind == "bool" else int(value.real) for value in values]
    return spelt if len(set(map(repr, spelt))) > 1 else spelt[:1] or shortest((0,), dtype)


def _floats(values: list[float], dtype: str) -> list[float]:
    exact = rounded(np.array(values, dtype=float), dtype)
    numbers, lengths = exact.tolist(), range(1, _FLOAT32_DIGITS + 1)
    short = np.array([[float(f"{value:.{digits}g}") for value in numbers] for digits in lengths])
    fits = rounded(short, dtype) == exact
    best = np.where(fits.any(0), short[fits.argmax(0), np.arange(len(numbers))], exact)
    # A whole number reads better in full: 65504, not 65500.
    whole = (np.abs(exact) < 1e15) & (exact == np.rint(exact))
    spelt: list[float] = np.where(whole, exact, best).tolist()
    return spelt


def number(value: Number) -> str:
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    return repr(value) if math.isfinite(value) else f'float("{value}")'
