"""A card's maths library, in NumPy. The interpreter's own functions return None."""

import functools
import math
import re
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from npufuzz.common.model.errors import CannotExpress


def _erfinv(x: float) -> float:
    if not -1 < x < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    # Near 0, adding 1 would lose every digit.
    return (
        x * math.sqrt(math.pi) / 2 if abs(x) < 1e-5 else NormalDist().inv_cdf((x + 1) / 2) / 2**0.5
    )


def _each(function: Callable[[float], float]) -> Any:
    return np.vectorize(function, otypes=[np.float64])


_AS_IN_NUMPY = (
    "abs cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot isinf isnan ldexp log log10 "
    "log1p log2 rint signbit sin sinh sqrt tan tanh trunc"
)
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan")},
    **dict.fromkeys(("finitef", "isfinited"), np.isfinite),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "pow": np.power,
    "div": np.divide,
    "divide": np.divide,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rcp": np.reciprocal,
    "cyl_bessel_i0": np.i0,
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "erfinv": _each(_erfinv),
    "exp10": lambda x: 10**x,
    "fma": lambda x, y, z: x * y + z,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_RESULTS = {"llrint": tl.int64, "signbit": tl.int32}
_TOWARD_ZERO = ("div_rz",)


def stand_in_for(function: Any) -> Callable[..., Any] | None:
    if not (getattr(function, "__module__", None) or "").endswith(".libdevice"):
        return None
    return functools.partial(_computed, function.__name__)


def _computed(name: str, *operands: Any) -> Any:
    semantic = interpreter.interpreter_semantic
    plain = name[:-3] if name in _TOWARD_ZERO else re.sub(r"^fast_(\w+)f$|_rn$", r"\1", name)
    tensors = [semantic.to_tensor(each) for each in operands]
    dtypes = [each.dtype for each in tensors if each.dtype.is_floating()]
    if plain not in _FUNCTIONS or not dtypes:
        raise CannotExpress(f"the interpreter lacks libdevice's {name}")
    if any(each.primitive_bitwidth < 32 for each in dtypes):
        raise ValueError(f"Expected dtype ['fp32', 'fp64'] in libdevice's {name}")
    wide = (x.handle.data.astype(np.float64 if x.dtype.is_floating() else int) for x in tensors)
    exact = np.asarray(_FUNCTIONS[plain](*wide))
    dtype = tl.int1 if exact.dtype == bool else max(dtypes, key=lambda x: x.primitive_bitwidth)
    dtype = _RESULTS.get(name, dtype)
    data = exact.astype(interpreter._get_np_dtype(dtype))
    if name in _TOWARD_ZERO:
        data = np.where(abs(data) > abs(exact), np.nextafter(data, np.zeros_like(data)), data)
    is_block = any(each.type.is_block() for each in tensors)
    kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
    return tl.tensor(interpreter.TensorHandle(data, dtype), kind)
