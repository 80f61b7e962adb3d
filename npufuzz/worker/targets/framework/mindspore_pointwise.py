"""Elementwise ops and activations as calls of MindSpore."""

from typing import Any

from npufuzz.worker.targets.framework.calls import Call, Name, Value
from npufuzz.worker.targets.framework.entries import Entry, alike, like, only, require
from npufuzz.worker.targets.framework.mindspore_common import (
    FLOATS,
    HALF_OR_SINGLE,
    MINT,
    MS,
    OPS,
    dtype_of,
    not_0d,
    of_one_shape,
    real_valued,
    taking,
)


def _arithmetic(entry: Entry) -> Entry:
    def some_number(*operands: Any, **_: Any) -> bool:
        return any(isinstance(each, Value) and each.dtype != "bool" for each in operands)

    return only(entry, some_number, "MindSpore documents that not both operands may be bool")


def _tensor_first(entry: Entry) -> Entry:
    return only(
        entry, lambda input, other: isinstance(input, Value), "its first operand is a number"
    )


def _with_numbers(entry: Entry) -> Entry:
    """Beside a Python number, a 0-d tensor takes the number's dtype, and not the reverse."""

    def promotes_alike(*args: Any, **kwargs: Any) -> bool:
        given = (*args, *kwargs.values())
        shaped = any(isinstance(each, Value) and each.ndim for each in given)
        return shaped or not any(isinstance(each, int | float | complex) for each in given)

    return only(entry, promotes_alike, "it needs torch's type promotion")


def _scaled(plain: Name, scaled: Name) -> Entry:
    def entry(input: Value, other: Any, alpha: Any = None) -> Call:
        return plain(input, other) if alpha is None else scaled(input, other, alpha=alpha)

    return _arithmetic(entry)


def _elu(input: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Call:
    require(alpha == scale == input_scale == 1, "MindSpore's elu has no factor but 1")
    return OPS.elu(input)


def _softplus(input: Value, beta: float = 1, threshold: float = 20) -> Call:
    require(beta == int(beta) and threshold == int(threshold), "MindSpore takes whole settings")
    return OPS.softplus(input, int(beta), int(threshold))


def _log_softmax(input: Value, dim: int, dtype: Name | None = None) -> Call:
    require(
        (dtype or dtype_of(input)) in (MS.float16, MS.float32),
        "MindSpore documents it for float16, float32",
    )
    return OPS.log_softmax(input if dtype is None else OPS.cast(input, dtype), dim)


def _where_scalar(condition: Value, input: Any, other: Any) -> Call:
    tensors = [each for each in (input, other) if isinstance(each, Value)]
    number = other if isinstance(input, Value) else input
    require(
        tensors and tensors[0].dtype != "bool" and not isinstance(number, complex),
        "it needs torch's type promotion",
    )
    return OPS.where(condition, input, other)


def _lerp(input: Value, end: Value, weight: Any) -> Call:
    return OPS.lerp(input, end, float(weight) if isinstance(weight, int) else weight)


_OF_SEVERAL: dict[str, Entry] = {
    "add": _scaled(OPS.add, MINT.add),
    "sub": _scaled(OPS.sub, MINT.sub),
    "rsub": _arithmetic(lambda input, other: OPS.sub(other, input)),
    **{
        op: _arithmetic(like(getattr(OPS, op)))
        for op in ("mul", "div", "floor_divide", "maximum", "minimum")
    },
    "div_rounding": like(OPS.div, "rounding_mode"),
    "remainder": only(
        like(OPS.remainder),
        lambda input, other: not input.inexact and input.dtype != "int64",
        "MindSpore documents that it is inaccurate above 2048",
    ),
    **alike(OPS, "fmod pow atan2 hypot logaddexp copysign fmax"),
    "xlogy": only(
        _tensor_first(like(OPS.xlogy)),
        lambda input, other: isinstance(other, Value) or input.dtype != "float16",
        "it needs torch's type promotion",
    ),
    **alike(OPS, "eq ne le gt ge logical_and logical_or logical_xor logical_not"),
    "lt": like(OPS.less),
    **{
        op: _tensor_first(like(getattr(OPS, op)))
        for op in ("bitwise_and", "bitwise_or", "bitwise_xor")
    },
    **alike(OPS, "bitwise_left_shift bitwise_right_shift"),
    "bitwise_not": like(OPS.invert),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), like(OPS.clamp, "min", "max")),
    **alike(OPS, "where masked_fill"),
    "where_scalar": _where_scalar,
    **alike(OPS, "addcmul addcdiv", "value"),
    "lerp": _lerp,
}

POINTWISE: dict[str, Entry] = {
    **alike(OPS, "abs neg angle sign ceil floor round trunc frac reciprocal sqrt rsqrt"),
    **alike(OPS, "exp exp2 expm1 log log2 log10 log1p erf erfc erfinv lgamma"),
    **alike(OPS, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    **alike(OPS, "isfinite isinf isnan view_as_real"),
    "signbit": only(
        like(OPS.signbit),
        lambda input: not input.inexact,
        "MindSpore documents a comparison with 0, which -0.0 fails",
    ),
    "polar": taking(("float32",), of_one_shape(like(OPS.polar))),
    "abs_complex": real_valued(like(OPS.abs)),
    "conj_physical": like(OPS.conj),
    "complex": of_one_shape(lambda real, imag: OPS.Complex()(real, imag)),
    "logit": like(OPS.logit, "eps"),
    "nan_to_num": like(OPS.nan_to_num, "nan", "posinf", "neginf"),
    **{op: _with_numbers(entry) for op, entry in _OF_SEVERAL.items()},
    **alike(OPS, "relu sigmoid silu mish logsigmoid hardswish hardsigmoid prelu"),
    "gelu": like(OPS.gelu, "approximate"),
    "elu": taking(HALF_OR_SINGLE, _elu),
    "celu": taking(HALF_OR_SINGLE, lambda input, alpha=1.0: OPS.celu(input, float(alpha))),
    "softplus": _softplus,
    # MindSpore's default slope is 0.2.
    "leaky_relu": lambda input, negative_slope=0.01: OPS.leaky_relu(input, negative_slope),
    "hardtanh": taking(FLOATS, like(OPS.hardtanh, "min_val", "max_val")),
    "threshold": taking(HALF_OR_SINGLE, like(OPS.threshold, "value", threshold="thr")),
    "hardshrink": taking(HALF_OR_SINGLE, like(OPS.hardshrink, "lambd")),
    "softshrink": taking(HALF_OR_SINGLE, like(OPS.softshrink, "lambd")),
    "glu": like(OPS.glu, dim="axis"),
    "softmax": not_0d(like(OPS.softmax, "dtype", dim="axis")),
    "log_softmax": not_0d(_log_softmax),
}
