"""A case as JSON, and its ID. docs/reference/files.md describes the format."""

import hashlib
import json
import math
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue, StrictBool, StrictInt, StringConstraints

from npufuzz.common.model.literals import shortest
from npufuzz.common.stored.base import Stored
from npufuzz_strategies.model.case import (
    Argument,
    Case,
    Distribution,
    Huge,
    HugeKind,
    Mode,
    Number,
    Recipe,
    Ref,
    Step,
    Symbol,
    Tensor,
    Variant,
    View,
    Window,
)
from npufuzz_strategies.model.validation import MalformedCase, validate

_ID_DIGITS = 12
_NOT_FINITE = ("nan", "inf", "-inf")


def _is_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("a name takes letters, digits and underscores, and starts with no digit")
    return name


# Names end up in file names and scripts.
_Name = Annotated[str, AfterValidator(_is_name)]
_OpName = Annotated[str, StringConstraints(pattern=r"^\w[\w.]*$", max_length=100)]
_Ints = tuple[StrictInt, ...]


class _Window(Stored):
    strides: _Ints
    offset: StrictInt = 0


class _View(_Window):
    tail: StrictInt = 0


class _Recipe(Stored):
    distribution: Distribution
    low: StrictInt | float
    high: StrictInt | float
    seed: StrictInt = 0
    planted: tuple[tuple[StrictInt, JsonValue], ...] = ()
    window: _Window | None = None


class _Huge(Stored):
    how: HugeKind
    past: StrictInt
    axis: StrictInt = 0
    fill: StrictInt = 0


class _Tensor(Stored):
    shape: _Ints
    dtype: str
    values: tuple[JsonValue, ...] | None = None
    recipe: _Recipe | None = None
    view: _View | None = None
    format: str | None = None
    device_dtype: str | None = None
    host: StrictBool = False
    constant: StrictBool = False
    requires_grad: StrictBool = False
    shares: _Name | None = None
    dynamic: _Ints = ()
    huge: _Huge | None = None


class _Step(Stored):
    op: _OpName
    action: _OpName | None = None
    args: tuple[JsonValue, ...] = ()
    kwargs: dict[_Name, JsonValue] = {}
    variant: Variant = "functional"
    mode: Mode | None = None
    out: tuple[_Name, ...] = ()
    upstream: tuple[_Name | None, ...] = ()
    results: tuple[_Name, ...] = ()
    repeats: StrictInt = 0


class StoredCase(Stored):
    tensors: dict[_Name, _Tensor] = {}
    steps: tuple[_Step, ...]

    def decode(self) -> Case:
        case = Case(
            {name: _decode_tensor(name, tensor) for name, tensor in self.tensors.items()},
            tuple(map(_decode_step, self.steps)),
        )
        validate(case)
        return case


def stored(case: Case) -> StoredCase:
    return StoredCase(
        tensors={name: _encode_tensor(tensor) for name, tensor in case.tensors.items()},
        steps=tuple(map(_encode_step, case.steps)),
    )


def encode(case: Case) -> dict[str, Any]:
    """Defaults are left out, so that a field which is added later changes no ID."""
    return stored(case).model_dump(mode="json", exclude_defaults=True)


def case_id(case: Case) -> str:
    canonical = json.dumps(encode(case), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:_ID_DIGITS]


def _encode_number(number: Number) -> JsonValue:
    if isinstance(number, complex):
        return [_encode_number(number.real), _encode_number(number.imag)]
    return repr(number) if isinstance(number, float) and not math.isfinite(number) else number


def _decode_number(value: JsonValue) -> Number:
    match value:
        case bool() | int() | float():
            return value
        case str() if value.lower() in _NOT_FINITE:
            return float(value)
        case [real, imaginary]:
            return complex(_decode_number(real), _decode_number(imaginary))
    raise MalformedCase(f"{value!r:.60} is not a number")


def _encode_argument(argument: Argument) -> JsonValue:
    match argument:
        case Ref(name):
            return {"tensor": name}
        case Symbol(name):
            return {"torch": name}
        case tuple():
            return [_encode_argument(item) for item in argument]
        case complex():
            return {"number": _encode_number(argument)}
        case float() if not math.isfinite(argument):
            return {"number": _encode_number(argument)}
    return argument


def _decode_argument(value: JsonValue) -> Argument:
    if isinstance(value, dict) and len(value) > 1:
        raise MalformedCase(f"the argument {value!r:.60} has more than one key")
    match value:
        case {"tensor": str(name)}:
            return Ref(name)
        case {"torch": str(name)}:
            return Symbol(name)
        case {"number": number}:
            return _decode_number(number)
        case dict():
            raise MalformedCase(f"{value!r:.60} is not a tensor, torch or number argument")
        case list():
            return tuple(map(_decode_argument, value))
    return value


# Each stored class has the fields of its class in the case model, so only those that are
# written differently are named below.


def _encode_step(step: Step) -> _Step:
    args = tuple(map(_encode_argument, step.args))
    kwargs = {key: _encode_argument(value) for key, value in step.kwargs.items()}
    return _Step(**{**vars(step), "args": args, "kwargs": kwargs})


def _decode_step(step: _Step) -> Step:
    args = tuple(map(_decode_argument, step.args))
    kwargs = {key: _decode_argument(value) for key, value in step.kwargs.items()}
    return Step(**{**vars(step), "args": args, "kwargs": kwargs})


def _encode_tensor(tensor: Tensor) -> _Tensor:
    fields: dict[str, Any] = vars(tensor) | {"view": tensor.view and vars(tensor.view)}
    fields["huge"] = tensor.huge and vars(tensor.huge)
    if isinstance(values := fields.pop("values"), Recipe):
        # 2 and 2.0 are the same bound, and must hash alike.
        bound = int if values.distribution == "integers" else float
        fields["recipe"] = vars(values) | {
            "low": bound(values.low),
            "high": bound(values.high),
            "planted": tuple((place, _encode_number(value)) for place, value in values.planted),
            "window": values.window and vars(values.window),
        }
    elif tensor.shares is None:
        fields["values"] = tuple(map(_encode_number, shortest(values, tensor.dtype)))
    return _Tensor(**fields)


def _decode_tensor(name: str, tensor: _Tensor) -> Tensor:
    if sum(each is not None for each in (tensor.values, tensor.recipe, tensor.shares)) != 1:
        raise MalformedCase(f"tensor {name!r} needs one of `values`, `recipe` and `shares`")
    fields: dict[str, Any] = vars(tensor) | {"view": tensor.view and View(**vars(tensor.view))}
    fields["huge"] = tensor.huge and Huge(**vars(tensor.huge))
    values, recipe = fields.pop("values"), fields.pop("recipe")
    if recipe is not None:
        planted = tuple((place, _decode_number(value)) for place, value in recipe.planted)
        window = recipe.window and Window(**vars(recipe.window))
        fields["values"] = Recipe(**vars(recipe) | {"planted": planted, "window": window})
    elif values is not None:
        fields["values"] = tuple(map(_decode_number, values))
    return Tensor(**fields)
