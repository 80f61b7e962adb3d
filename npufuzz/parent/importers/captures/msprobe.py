"""Read the `dump.json` that Huawei's msprobe writes for a PyTorch run, at level L1 or mix."""

import math
import re
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError

from npufuzz.common.model.captured_calls import (
    DEVICE,
    Call,
    Contents,
    Opaque,
    Operand,
    Value,
    distinct,
)
from npufuzz.parent.corpus.files import cause_of
from npufuzz_strategies.model.case import Symbol
from npufuzz_strategies.model.dtypes import DTYPES

_ENTRY = re.compile(r"(?P<kind>[A-Za-z]+)\.(?P<api>.+)\.\d+\.forward")
_PREFIXES = {"Functional": "F.", "Torch": "torch.", "VF": "torch.", "Aten": "aten::"}
_MODULES = ("Module", "Cell")
_NUMBERS: dict[str, TypeAdapter[float]] = {"int": TypeAdapter(int), "float": TypeAdapter(float)}


class _Dump(BaseModel):
    framework: str = "pytorch"
    level: str = "unknown"
    data: dict[str, Any]


class _Forward(BaseModel):
    input_args: list[Any] | None = None
    input_kwargs: dict[str, Any] = Field(default_factory=dict)
    output: Any = None


class _Backward(BaseModel):
    input: list[Any] = Field(default_factory=list)


class _Tensor(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    requires_grad: bool = False
    Min: float | int | None = None
    Max: float | int | None = None


def calls_of_dump(document: dict[str, Any]) -> list[Call]:
    """Raises ValueError with the cause. No file that the dump names is opened."""
    dump = _Dump.model_validate(document)
    if dump.framework != "pytorch":
        raise ValueError(f"it is a dump of {dump.framework}, and only those of pytorch are read")
    calls: list[Call] = []
    for key in dump.data:
        if (entry := _ENTRY.fullmatch(key)) and entry["kind"] not in _MODULES:
            name = _PREFIXES.get(entry["kind"], f"{entry['kind']}.") + entry["api"]
            try:
                calls += _calls_of_entry(name, key, dump.data)
            except ValidationError as error:
                raise ValueError(f"{key}: {cause_of(error)}") from None
    if not calls:
        raise ValueError(
            f"this dump (level {dump.level}) holds the inputs of no forward API call: "
            'dump with "level": "L1" or "mix", and "data_mode": ["all"]'
        )
    return distinct(calls)


def _calls_of_entry(name: str, key: str, data: dict[str, Any]) -> list[Call]:
    forward = _Forward.model_validate(data[key])
    if forward.input_args is None:
        return []
    kwargs = {keyword: _value(each) for keyword, each in forward.input_kwargs.items()}
    call = Call(name, _positional(forward.input_args, forward.output), kwargs)
    backward = _Backward.model_validate(data.get(key.removesuffix("forward") + "backward", {}))
    gradients = map(_value, backward.input)
    upstream = tuple(each if isinstance(each, Operand) else None for each in gradients)
    return [call, replace(call, upstream=upstream)] if any(upstream) else [call]


def _positional(given: list[Any], output: Any) -> tuple[Value, ...]:
    """A device or a dtype is written as `{}` there. The dtype comes last, and is the result's."""
    args, blank = list(map(_value, given)), [n for n, each in enumerate(given) if each == {}]
    result = _value(output[0] if isinstance(output, list) and output else None) if blank else None
    for place in blank if isinstance(result, Operand) else ():
        assert isinstance(result, Operand)
        args[place] = Symbol(result.dtype) if place == blank[-1] else DEVICE
    return tuple(args)


def _value(element: Any) -> Value:
    match element:
        case None | {"type": "torch.dtype", "value": "None"}:
            return None
        case list():
            return tuple(map(_value, element))
        case {"type": "torch.dtype", "value": str(name)}:
            return Symbol(name.removeprefix("torch."))
        case {"type": "torch.memory_format", "format": str(name)}:
            return Symbol(name)
        case {"type": "torch.device"}:
            return DEVICE
        case {"type": "torch.Size", "value": list(sizes)} if all(type(n) is int for n in sizes):
            return tuple(sizes)
        case {"type": str(kind)} if kind.endswith("Tensor"):
            return _operand(_Tensor.model_validate(element))
        case {"type": "int" | "float" as kind, "value": value}:
            # A tool that rewrites JSON may turn 2.0 into 2, which promotes differently.
            return _NUMBERS[kind].validate_python(value)
        case {"type": str(kind), "value": int() | float() | str() as value} if kind != "ellipsis":
            return value
        case {"type": str(kind)}:
            return Opaque(kind)
    return Opaque(type(element).__name__)


def _operand(tensor: _Tensor) -> Operand:
    dtype = tensor.dtype.removeprefix("torch.")
    ends = [end for end in (tensor.Min, tensor.Max) if end is not None]
    # The limit of a dtype is what fills a mask, and says nothing of the other values.
    limit = DTYPES[dtype].max / 2 if dtype in DTYPES and DTYPES[dtype].inexact else math.inf
    usual = [end for end in ends if abs(end) < limit]
    special = {repr(end): float(end) for end in ends if not abs(end) < limit}
    if len(usual) == 1:
        # The other end is hidden. Equal elements would test little, so they get some room.
        room = min(max(2 * abs(usual[0]), 1), limit)
        usual.append(usual[0] + (-room if usual[0] == tensor.Max else room))
    contents = Contents((min(usual), max(usual)) if usual else None, tuple(special.values()))
    return Operand(dtype, tensor.shape, requires_grad=tensor.requires_grad, contents=contents)
