"""Match a captured call to an op of the catalogue, with its arguments as that op takes them."""

import re
from dataclasses import dataclass, replace

from npufuzz.common.model.captured_calls import DEVICE, HOST, Call, Opaque, Operand, Value
from npufuzz.worker.builders.captures.parameters import Named, named_arguments
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.model.case import Symbol, leaves
from npufuzz_strategies.registry import OpSpec, catalogue

_OPERATORS = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "invert": "bitwise_not",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "matmul", "neg", "abs")},
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_CASTS = {
    "float": "float32",
    "half": "float16",
    "bfloat16": "bfloat16",
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "bool": "bool",
}
_ATTENTION = "scaled_dot_product_attention"
# Other names for what an op of the catalogue computes.
_ALIASES = {
    "clip": "clamp",
    "concat": "cat",
    "multiply": "mul",
    "true_divide": "div",
    "nll_loss_forward": "nll_loss",
    "nll_loss2d_forward": "nll_loss",
    "native_batch_norm": "batch_norm",
    "_index_put_impl": "index_put",
    "_scaled_dot_product_flash_attention": _ATTENTION,
    "_scaled_dot_product_flash_attention_for_cpu": _ATTENTION,
}
_RENAMED = {
    "embedding": {"indices": "input"},
    "uniform": {"from": "low", "to": "high"},
    "native_group_norm": {"group": "num_groups"},
}
NOISE = ("dropout_p", "keep_prob")
BAND = ("pre_tockens", "next_tockens")
"""They let attention skip what its mask hides."""
# They choose how a result is reached or where it is kept, or add noise that no oracle could judge.
_IGNORED = frozenset(
    [
        *("layout", "pin_memory", "generator", "inplace", "cudnn_enable", "cudnn_enabled"),
        *("half_to_float", "sparse_grad", "unsafe", "_stacklevel"),
        *("inner_precise", "gen_mask_parallel", "sync", *NOISE, *BAND),
    ]
)
# The catalogue's op works these out from the other arguments.
_DERIVED = {
    "max_pool2d_with_indices_backward": ("indices",),
    "native_batch_norm_backward": ("save_mean", "save_invstd"),
    "rrelu": ("noise",),
    "native_group_norm": ("N", "C", "HxW"),
    "native_group_norm_backward": ("N", "C", "HxW", "group"),
}
_REDUCTIONS = ("none", "mean", "sum")
_RESIZING = re.compile(r"aten::_?upsample_(?P<mode>[a-z_]+)(?P<rank>\d)d(?P<antialias>_aa)?")


class NotCovered(Exception):
    """The message is the reason."""


@dataclass(frozen=True)
class Match:
    spec: OpSpec
    args: dict[str, Value]
    """The positional arguments, under the op's names for them."""
    kwargs: dict[str, Value]
    inplace: bool
    out: Value
    unusual: frozenset[str]
    """The call's parameters that do not have their defaults."""


def match(call: Call) -> Match:
    call = _as_interpolate(call)
    function, args, kwargs = _as_function_call(call)
    inplace = function.endswith("_") and not function.endswith("__")
    out = kwargs.pop("out", None)
    # The kernel of `einsum` takes a list, where the function takes its items.
    named = None if function == "einsum" else named_arguments(call.name, function, args, kwargs)
    spec = _op_named(_overload(function, named.given) if named else function)
    if spec is None:
        raise NotCovered("not in the catalogue")
    for leaf in call.leaves():
        if isinstance(leaf, Opaque) and leaf.kind != "Generator":
            raise NotCovered(f"it takes a {leaf.kind}")
    # A vendor's op may be unknown to this torch, and is then called as its strategy calls it.
    named = named or _as_drawn(spec, args, kwargs)
    positional, keywords = _arranged(spec, named)
    inplace |= bool(named.given.get("inplace"))
    unusual = (
        key for key, value in named.given.items() if not _equals(value, named.defaults.get(key))
    )
    return Match(spec, positional, keywords, inplace, out, frozenset(unusual))


def _as_interpolate(call: Call) -> Call:
    """The catalogue reaches the resizing kernels through that function, which has other options."""
    if (kernel := _RESIZING.fullmatch(call.name)) is None or len(call.args) < 2:
        return call
    input, size, *scales = call.args
    options: dict[str, Value] = {"mode": kernel["mode"].replace("_", "-")}
    if scales and "nearest" not in kernel["mode"]:
        options["align_corners"] = scales.pop(0)
    if kernel["antialias"]:
        options["antialias"] = True
    scaled = len(scales) == int(kernel["rank"]) and None not in scales
    options |= {"scale_factor": tuple(scales)} if scaled else {"size": size}
    return replace(call, name="F.interpolate", args=(input,), kwargs=options)


def _overload(function: str, given: dict[str, Value]) -> str:
    """The catalogue has several ops for some functions."""
    match function.removesuffix("_"), given:
        case "div", {"rounding_mode": str()}:
            return "div_rounding"
        case "round", {"decimals": _}:
            return "round_decimals"
        case "max" | "min", {"other": _}:
            return f"{function}imum"
        case "linalg_norm", {"input": Operand(shape=shape)}:
            axes = shape if given.get("dim") is None else tuple(leaves(given["dim"]))
            return "matrix_norm" if len(axes) == 2 and given.get("ord") else "vector_norm"
        case "where", _ if not all(isinstance(each, Operand) for each in given.values()):
            return "where_scalar"
        case "interpolate", {"input": Operand(shape=shape)}:
            mode = str(given.get("mode", "nearest")).removesuffix("-exact")
            name = f"upsample_{mode}{len(shape) - 2}d"
            return f"_{name}_aa" if given.get("antialias") else name
    return function


def _op_named(function: str) -> OpSpec | None:
    ops, plain = catalogue(), function.removesuffix("_")
    names = (function, _ALIASES.get(plain, plain), plain.removeprefix("linalg_"))
    own = next((ops[name] for name in names if name in ops), None)
    return own or next((spec for spec in ops.values() if plain in spec.aten), None)


def has_an_op(kernel: str) -> bool:
    """By its name alone. Unlike `match`, this draws nothing and calls nothing."""
    return _op_named(function_of(kernel)) is not None


def function_of(name: str) -> str:
    """`add_` for `Tensor.add_` and for `aten::add_.Tensor`."""
    _, separator, kernel = name.partition("::")
    return kernel.partition(".")[0] if separator else name.partition(".")[2].replace(".", "_")


def _as_function_call(call: Call) -> tuple[str, tuple[Value, ...], dict[str, Value]]:
    function, args, kwargs = function_of(call.name), call.args, dict(call.kwargs)
    if function.startswith("__"):
        operator = function.strip("_")
        if operator in _OPERATORS:
            return _OPERATORS[operator], args, kwargs
        if (plain := _OPERATORS.get(operator[1:])) and operator[0] == "i":
            return f"{plain}_", args, kwargs
        if plain and operator[0] == "r":
            commutes = plain in ("add", "mul") or plain.startswith(("bitwise_a", "bitwise_o"))
            return plain, args if commutes else args[::-1], kwargs
    if function == "einsum":
        return function, tuple(leaves(args)), kwargs
    if call.name.startswith("Tensor."):
        if function == "where" and len(args) > 1:
            return function, (args[1], args[0], *args[2:]), kwargs
        if function in _CASTS:
            return "to", args, {"dtype": Symbol(_CASTS[function]), **kwargs}
        if function in ("to", "type_as") and args[1:] and isinstance(args[1], Operand):
            return "to", args[:1], {"dtype": Symbol(args[1].dtype), **kwargs}
    return function, args, kwargs


def _as_drawn(spec: OpSpec, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Named:
    schema = schema_of(spec.name)
    if len(args) > len(schema.positional) or not (args or kwargs.keys() <= schema.keywords.keys()):
        raise NotCovered("the catalogue calls it in another way")
    return Named({**dict(zip(spec.params, args, strict=False)), **kwargs}, {})


def _arranged(spec: OpSpec, named: Named) -> tuple[dict[str, Value], dict[str, Value]]:
    schema, renamed = schema_of(spec.name), _RENAMED.get(spec.name, {})
    positional: dict[str, Value] = {}
    keywords: dict[str, Value] = {}
    for own_name, value in named.given.items():
        key = renamed.get(own_name, own_name)
        is_default = value is None or _equals(value, named.defaults.get(own_name))
        # A band must fit the values of its mask, which a capture lacks.
        if key in schema.keywords and key not in BAND:
            if key in schema.required or not is_default:
                keywords[key] = _as_drawn_option(key, value, schema.keywords[key])
        elif key in _IGNORED or key in _DERIVED.get(spec.name, ()):
            continue
        elif len(positional) < len(schema.positional) and (key in spec.params or not is_default):
            positional[key] = value
        elif not is_default:
            raise NotCovered(f"the catalogue does not draw its `{key}`")
    if "device" in schema.required or keywords.get("device", HOST) != HOST:
        keywords["device"] = DEVICE
    if set(positional) <= set(spec.params):
        positional = {key: positional[key] for key in spec.params if key in positional}
    return dict(zip(spec.positional(len(positional)), positional.values(), strict=True)), keywords


def _equals(value: Value, default: object) -> bool:
    """A list for each axis may equal a default that is one number, and the reverse."""
    if isinstance(value, tuple) or isinstance(default, list):
        return set(leaves(value)) == set(leaves(default))
    return value == default


def _as_drawn_option(key: str, value: Value, drawn: tuple[object, ...]) -> Value:
    """Kernels take a reduction as a number, and methods take a single item in place of a list."""
    if key in ("dims", "repeats") and all(isinstance(each, tuple) for each in drawn):
        return tuple(leaves(value))
    if key == "reduction" and isinstance(drawn[0], str) and value in (0, 1, 2):
        return _REDUCTIONS[(0, 1, 2).index(value)]
    return value
