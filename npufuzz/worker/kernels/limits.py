"""The calls that a kernel must get right, in the form that users read and edit."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Annotated, Any, TypeAlias

from pydantic import Field, StrictBool, StrictInt, ValidationError

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.stored.base import Stored
from npufuzz_strategies.model.dtypes import DTYPES

Formula: TypeAlias = StrictInt | float | str
"""A number, or an expression in sizes and scalar arguments, such as "2 * b - 1"."""
Sizes: TypeAlias = Mapping[str, int]
Table: TypeAlias = dict[str, Any]

_FUNCTIONS = {"min": min, "max": max}
# An argument's values are stated in one of these ways.
_OF_VALUES = ("values", "range", "size", "offsets")


class Size(Stored):
    min: Annotated[StrictInt, Field(ge=0)] = 0
    max: Annotated[StrictInt, Field(ge=0)] | None = None
    multiple_of: Annotated[StrictInt, Field(ge=1)] = 1

    def allows(self, size: int) -> bool:
        below = self.max is None or size <= self.max
        return self.min <= size and below and size % self.multiple_of == 0

    def nearest(self, size: int) -> int:
        step = self.multiple_of
        size = min(size, self.max) if self.max is not None else size
        return max(size // step, math.ceil(self.min / step)) * step


class Storage(Stored):
    contiguous: StrictBool = False
    overwritten: StrictBool = False


class Argument(Storage):
    shape: tuple[StrictInt | str, ...] | None = None
    gradient: StrictBool | None = False
    """None if it is checked only where the kernel gives one."""
    values: Annotated[tuple[StrictBool | Formula | None, ...], Field(min_length=1)] | None = None
    range: tuple[Formula, Formula] | None = None
    also: tuple[Formula, ...] = ()
    """Values outside the range, such as an index to ignore."""
    distinct: StrictBool = False
    offsets: str | None = None
    """It rises from 0 to this."""
    size: str | None = None
    """For an integer argument that repeats a size."""


class Form(Stored):
    """The calls that are like one example in their ranks."""

    sizes: dict[str, Size] = Field(default_factory=dict)
    arguments: dict[str, Argument] = Field(default_factory=dict)

    def formulas(self) -> Iterator[tuple[str, int | None, int | str]]:
        """Each argument, with its axis if it is a tensor, and what that size must be."""
        for name, argument in self.arguments.items():
            yield from ((name, axis, size) for axis, size in enumerate(argument.shape or ()))
            yield from [(name, None, argument.size)] if argument.size else ()

    def solved(self, shapes: Mapping[str, Any]) -> dict[str, int] | None:
        """The sizes that give these shapes and integers, if any do."""
        equations = [
            (formula, shapes[name] if axis is None else shapes[name][axis])
            for name, axis, formula in self.formulas()
        ]
        sizes: dict[str, int] = {}
        for _ in self.sizes:
            for formula, value in equations:
                if len(unknown := names_in(formula) - sizes.keys()) == 1:
                    sizes |= _solution(formula, value, sizes, *unknown)
        sizes = {name: sizes.get(name, size.nearest(1)) for name, size in self.sizes.items()}
        return sizes if all(value_of(f, sizes) == value for f, value in equations) else None


class Limits(Stored):
    dtypes: Annotated[tuple[str, ...], Field(min_length=1)]
    backward: StrictBool = True
    upstream: Storage = Storage()
    rtol: Annotated[float, Field(ge=0)] = 0
    atol: Annotated[float, Field(ge=0)] = 0
    forms: tuple[Form, ...]


def _solution(formula: Formula, value: int, known: Sizes, name: str) -> dict[str, int]:
    start = value_of(formula, {**known, name: 0})
    step = value_of(formula, {**known, name: 1}) - start
    return {name: (value - start) // step} if step else {}


@functools.cache
def _compiled(formula: str) -> CodeType:
    """Limits are Python in the user's own file. They never come from a case file."""
    return compile(formula.strip(), "limits", "eval")


def names_in(formula: Formula) -> set[str]:
    return (
        set(_compiled(formula).co_names) - _FUNCTIONS.keys() if isinstance(formula, str) else set()
    )


def value_of(formula: Formula, names: Mapping[str, Any]) -> Any:
    if not isinstance(formula, str):
        return formula
    return eval(_compiled(formula), {"__builtins__": _FUNCTIONS}, names)


def _split(limits: Mapping[str, Any]) -> tuple[Table, Table]:
    own = {key: value for key, value in limits.items() if key not in Form.model_fields}
    return own, {key: value for key, value in limits.items() if key in Form.model_fields}


def _tables(what: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"limits: {what} takes a dict, not {value!r}")
    return value


def _merged_form(form: Table, stated: Mapping[str, Any]) -> Table:
    sizes, arguments = dict(form["sizes"]), dict(form["arguments"])
    for name, size in _tables("sizes", stated.get("sizes", {})).items():
        sizes[name] = {**sizes.get(name, {}), **_tables(name, size)}
    for name, argument in _tables("arguments", stated.get("arguments", {})).items():
        if name in arguments:
            replaced = _OF_VALUES if _tables(name, argument).keys() & _OF_VALUES else ()
            kept = {key: value for key, value in arguments[name].items() if key not in replaced}
            arguments[name] = {**kept, **argument}
    return {"sizes": sizes, "arguments": arguments}


def merged(inferred: Table, stated: object) -> Table:
    """What the user states wins, key by key. The result lists its forms."""
    own, common = _split(_tables("limits", stated))
    for key in own.keys() - Limits.model_fields.keys():
        raise unknown_name("key in limits", key, [*Limits.model_fields, *Form.model_fields])
    forms = [_merged_form(form, common) for form in inferred["forms"]]
    each = own.pop("forms", [{}] * len(forms))
    if not isinstance(each, list | tuple) or len(each) != len(forms):
        raise UsageError(
            f"limits: forms takes a list of {len(forms)}, one for each kind of example"
        )
    for table in (common, *(_tables("a form", form) for form in each)):
        for key in table.keys() - Form.model_fields.keys():
            raise unknown_name("key in a form", key, Form.model_fields)
        known = dict.fromkeys(name for form in forms for name in form["arguments"])
        for name in _tables("arguments", table.get("arguments", {})).keys() - known.keys():
            raise unknown_name("argument in limits", name, known)
    forms = [_merged_form(*pair) for pair in zip(forms, each, strict=True)]
    upstream = {**inferred["upstream"], **_tables("upstream", own.get("upstream", {}))}
    limits = {**inferred, **own, "upstream": upstream, "forms": forms}
    _settle_sizes(limits, inferred)
    return limits


def _settle_sizes(limits: Table, inferred: Table) -> None:
    """A name in a shape is a size. One that is left in no shape is dropped, or is a mistake."""
    checked = validated(limits).forms
    used = [_names(formula for *_, formula in form.formulas()) for form in checked]
    known = {name for form in inferred["forms"] for name in form["sizes"]}.union(*used)
    for table, form, names in zip(limits["forms"], checked, used, strict=True):
        for name in table["sizes"].keys() - known:
            raise unknown_name("size in limits", name, sorted(known))
        table["sizes"] = {n: Size().model_dump() | table["sizes"].get(n, {}) for n in sorted(names)}
        scalars = {name for name, each in form.arguments.items() if each.values and not each.shape}
        for each in form.arguments.values():
            formulas = [*(each.range or ()), *each.also, each.offsets or 0]
            for name in _names(formulas) - names - scalars:
                raise unknown_name("size in limits", name, sorted(names | scalars))


def check_formulas(form: Form) -> None:
    """Otherwise most cases would be invalid, and the few that are left would pass."""
    # They differ, and are large enough to show a formula that is not linear.
    sizes = {n: size.nearest(6 * place + 12) for place, (n, size) in enumerate(form.sizes.items())}
    shapes: Table = {name: [] for name in form.arguments}
    for name, axis, formula in form.formulas():
        try:
            value = value_of(formula, sizes)
        except Exception:
            value = None
        if type(value) is not int:
            raise UsageError(f"limits: arguments.{name}: {formula!r} gives no integer")
        shapes[name] = value if axis is None else [*shapes[name], value]
    if form.solved(shapes) is None:
        remedy = 'write ["2 * b", "b"] for a half, and give each size an axis that is linear in it'
        raise UsageError(f"limits: the shapes do not tell the sizes: {remedy}")
    for name, each in form.arguments.items():
        low, high = each.range or (0, 0)
        if not (isinstance(low, str) or isinstance(high, str) or low <= high):
            raise UsageError(f"limits: arguments.{name}.range leaves no value")
        if each.shape is not None and any(isinstance(x, str | None) for x in each.values or ()):
            raise UsageError(f"limits: arguments.{name}.values takes numbers, as it is a tensor")


def _names(formulas: Iterable[Formula]) -> set[str]:
    try:
        return {name for formula in formulas for name in names_in(formula)}
    except SyntaxError as error:
        raise UsageError(f'limits: {error.text!r} is no formula such as "2 * b - 1"') from None


def validated(table: Table) -> Limits:
    try:
        limits = Limits.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        place = [str(part) for part in first["loc"][2 * (first["loc"][0] == "forms") :]][:3]
        cause = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
        raise UsageError(f"limits: {'.'.join(place)}: {cause}") from None
    for dtype in set(limits.dtypes) - DTYPES.keys():
        raise unknown_name("dtype in limits", dtype, DTYPES)
    for name, size in (each for form in limits.forms for each in form.sizes.items()):
        if not size.allows(size.nearest(size.min)):
            raise UsageError(f"limits: sizes.{name} leaves no size")
    return limits
