"""What the command line says about a table: its op, its columns, its names and its values."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.rows import ALSO, SKIPPED, BadRow, Range
from npufuzz.parent.importers.tables.literals import Items, Resolver, Value, Word
from npufuzz.parent.importers.tables.python_tables import parse
from npufuzz_strategies.model.case import Number, Variant, leaves
from npufuzz_strategies.model.symbols import SYMBOLS

_ASSIGNMENT = re.compile(r"\s*([A-Za-z_]\w*)\s*=(.*)", re.DOTALL | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Instructions:
    op: str | None = None
    columns: tuple[str, ...] | None = None
    settings: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    """Each row is run with every combination of them."""
    values: Mapping[str | None, Range | tuple[Number, ...]] = field(default_factory=dict)
    variants: tuple[Variant, ...] = ()
    tests: tuple[str, ...] = ()
    skipped_columns: tuple[str, ...] = ()
    encoding: str | None = None
    seed: int = 0

    @property
    def shape_rows(self) -> bool:
        return self != Instructions(seed=self.seed, encoding=self.encoding)


def columns_from(text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    columns = tuple(text.replace(",", " ").split())
    names = [name for column in columns for name in column.split(ALSO)]
    for name in names:
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(f"--columns takes names of parameters, or {SKIPPED}, not {name!r}")
        if name != SKIPPED and names.count(name) > 1:
            raise UsageError(f"--columns names {name!r} twice")
    return columns


def settings_from(texts: Sequence[str]) -> dict[str, list[Value]]:
    settings: dict[str, list[Value]] = {}
    for text in texts:
        if (parts := _ASSIGNMENT.fullmatch(text)) is None:
            raise UsageError(f"--set takes NAME=VALUE, not {text!r}")
        value = _literal("--set", text, parts[2])
        # It was a string, and the shell removed its quotes.
        if isinstance(value, Word) and value.text.isidentifier() and value.text not in SYMBOLS:
            value = value.text
        settings.setdefault(parts[1], []).append(value)
    return settings


def values_from(texts: Sequence[str]) -> dict[str | None, Range | tuple[Number, ...]]:
    values: dict[str | None, Range | tuple[Number, ...]] = {}
    for text in texts:
        parts = _ASSIGNMENT.fullmatch(text)
        name, rest = (parts[1], parts[2]) if parts else (None, text)
        if name in values:
            raise UsageError(f"--values is given twice for {name or 'all operands'}")
        match [_literal("--values", text, each) for each in rest.split(":")]:
            case [int(low) | float(low), int(high) | float(high)] if 0 <= high - low < math.inf:
                values[name] = Range(low, high)
            case [int() | float() | complex() as number]:
                values[name] = (number,)
            case [Items() as items] if name and _are_numbers(items):
                values[name] = tuple(leaves(items))
            case _:
                forms = "LOW:HIGH with finite LOW <= HIGH, a number, or NAME=[a list of numbers]"
                raise UsageError(f"--values takes [NAME=]{forms}, not {text!r}")
    return values


def _are_numbers(items: Items) -> bool:
    flat = list(leaves(items))
    return bool(flat) and all(isinstance(each, int | float | complex) for each in flat)


def _literal(flag: str, whole: str, text: str) -> Value:
    try:
        match parse(text.strip()).body:
            case [ast.Expr(node)]:
                return Resolver().value(node, {})
        raise BadRow("it needs one value")
    except BadRow as error:
        raise UsageError(f"{flag} {whole}: {error}") from None
