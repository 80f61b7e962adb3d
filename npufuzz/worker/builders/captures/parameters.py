"""Give a call's arguments the names that torch has for them. No function of a capture is called."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch.nn.functional as F

from npufuzz.common.model.captured_calls import Operand, Value
from npufuzz.worker.execution.kernel_hooks import Parameter, overloads_of
from npufuzz_strategies.model.case import Symbol

_SYMBOLIC = ("dtype", "memory_format", "layout", "device")
_SYNONYMS = {"self": "input", "axis": "dim", "keepdims": "keepdim"}
_NO_BAND = 2**31 - 1
# torch_npu's ops: the required parameters in order, and then the others with their defaults.
_FUSED: dict[str, tuple[str, dict[str, object]]] = {
    "npu_rms_norm": ("input gamma", {"epsilon": 1e-6}),
    "npu_gemma_rms_norm": ("input gamma", {"epsilon": 1e-6}),
    "npu_add_rms_norm": ("x1 x2 gamma", {"epsilon": 1e-6}),
    "npu_fast_gelu": ("input", {}),
    "npu_swiglu": ("input", {"dim": -1}),
    "npu_rotary_mul": ("input r1 r2", {"rotary_mode": "half", "rotate": None}),
    "npu_scaled_masked_softmax": ("x mask", {"scale": 1, "fixed_triu_mask": False}),
    "npu_dynamic_quant": ("input", dict.fromkeys(["smooth_scales", "group_index", "dst_type"])),
    "npu_moe_token_unpermute": (
        "permuted_tokens sorted_indices",
        {"probs": None, "padded_mode": False, "restore_shape": None},
    ),
    "npu_fusion_attention": (
        "query key value head_num input_layout",
        {
            **dict.fromkeys(["pse", "padding_mask", "atten_mask"]),
            **{"scale": 1, "keep_prob": 1, "pre_tockens": _NO_BAND, "next_tockens": _NO_BAND},
            **{"inner_precise": 0, "prefix": None},
            **dict.fromkeys(["actual_seq_qlen", "actual_seq_kvlen"]),
            **{"sparse_mode": 0, "gen_mask_parallel": True, "sync": False},
        },
    ),
}


class Named(NamedTuple):
    given: dict[str, Value]
    """In the order of the parameters."""
    defaults: dict[str, object]


def named_arguments(
    name: str, function: str, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Named | None:
    """The arguments, named by the first signature of `function` that fits. `name` is qualified."""
    kwargs = {_SYNONYMS.get(key, key): value for key, value in kwargs.items()}
    for positional in _groupings(args):
        for signature in _signatures(name, function):
            if (given := _bound(signature, positional, kwargs)) is not None:
                return Named(given, {each.name: each.default for each in signature})
    return None


def _groupings(args: Sequence[Value]) -> Iterator[Sequence[Value]]:
    """Methods such as `repeat` also take the items of their list one by one."""
    yield args
    start = int(bool(args) and isinstance(args[0], Operand))
    if args[start:] and all(type(each) is int for each in args[start:]):
        yield *args[:start], tuple(args[start:])


@functools.cache
def _signatures(name: str, function: str) -> list[list[Parameter]]:
    written_in_python = vars(F).get(function) if name.startswith("F.") else None
    if inspect.isfunction(written_in_python):
        parameters = inspect.signature(written_in_python).parameters.values()
        if all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters):
            return [[Parameter(each.name, "", each.default, False) for each in parameters]]
    library, separator, _ = name.partition("::")
    library = library if separator else "npu" if name.startswith("NPU.") else "aten"
    overloads = [
        [each._replace(name=_SYNONYMS.get(each.name, each.name)) for each in overload]
        for overload in overloads_of(f"{library}::{function}")
    ]
    if function in _FUSED:
        # A dump may be read where torch_npu is not installed.
        required, optional = _FUSED[function]
        defaults = dict.fromkeys(required.split(), inspect.Parameter.empty) | optional
        return [*overloads, [Parameter(key, "", each, False) for key, each in defaults.items()]]
    # A number stands for a tensor only as a last resort: in `x.max(1)` it is the axis.
    return sorted(overloads, key=lambda overload: sum("Tensor" in each.type for each in overload))


def _bound(
    signature: list[Parameter], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> dict[str, Value] | None:
    positional = [each.name for each in signature if not each.keyword_only]
    if len(args) > len(positional) or not kwargs.keys().isdisjoint(positional[: len(args)]):
        return None
    given = {**dict(zip(positional, args, strict=False)), **kwargs}
    for each in signature:
        if each.name in given:
            if not _fits(each, given[each.name]):
                return None
        elif each.default is inspect.Parameter.empty:
            return None
    ordered = {each.name: given.pop(each.name) for each in signature if each.name in given}
    # Python's functions have switches that kernels lack, such as `return_indices`.
    given.pop("requires_grad", None)
    return None if any(given.values()) else ordered


def _fits(parameter: Parameter, value: Value) -> bool:
    """Just enough to tell overloads apart."""
    kind = parameter.type
    if value is None:
        return not kind or kind.startswith("Optional") or parameter.default is None
    if not kind:
        return True
    if isinstance(value, tuple):
        has_tensor = any(isinstance(each, Operand) for each in value)
        return "List" in kind and ("Tensor" in kind or not has_tensor)
    if isinstance(value, Operand):
        return "Tensor" in kind and "List" not in kind
    if isinstance(value, Symbol):
        is_device = value.name == "device"
        return parameter.name.endswith(_SYMBOLIC) and is_device == (parameter.name == "device")
    if isinstance(value, str):
        return "str" in kind or "Device" in kind
    if "Tensor" in kind:
        # Arithmetic wraps a Python number as a tensor.
        return parameter.name in ("input", "other") and "List" not in kind
    if isinstance(value, bool):
        return "int" not in kind
    return not parameter.name.endswith(_SYMBOLIC) and "str" not in kind
