"""From the files and texts that `check` is given to its entries. Free of torch."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.model.rows import SKIPPED, BadRow, Entry, Row, place_of
from npufuzz.parent.corpus.case_file import read_case_file
from npufuzz.parent.importers.tables.cells import cell_of, cells_of, holds_tensor, is_tensor
from npufuzz.parent.importers.tables.contents import Json, Sheets, content_of, is_spreadsheet
from npufuzz.parent.importers.tables.grids import Grid
from npufuzz.parent.importers.tables.instructions import Instructions
from npufuzz.parent.importers.tables.literals import Items, Resolver, Unreadable, Value
from npufuzz.parent.importers.tables.python_tables import Table, Written, parse, rows_of, tables_in
from npufuzz.parent.importers.tables.sheets import BadCell, rows_in
from npufuzz_strategies.model.case import Tensor, Variant, leaves

_NAMESPACE = re.compile(
    r"^(((torch\.)?(nn\.)?(functional|F)|torch_npu|torch(\.ops\.\w+)?)\.)?(Tensor\.)?",
    re.IGNORECASE,
)
_TYPED_HERE = "the command line"
_EXAMPLE = "[[np.float32, 0, [256, 100]], ...]"


def read_entries(
    sources: Sequence[str], instructions: Instructions, note: Callable[[str], None] = lambda _: None
) -> list[Entry]:
    entries: list[Entry] = []
    for source in sources:
        try:
            entries += _read(source, instructions, note)
        except RecursionError:
            raise UsageError(f"{source:.60}: it is nested too deeply") from None
    if instructions.shape_rows and not any(isinstance(e.content, Row) for e in entries):
        raise UsageError("a case file says everything itself, so the options for rows do not apply")
    return entries


def _read(source: str, instructions: Instructions, note: Callable[[str], None]) -> list[Entry]:
    # A very long text is not a file name, and `exists` would raise for it.
    names_a_file = len(source) < 256 and (Path(source).exists() or is_spreadsheet(Path(source)))
    if re.search(r"[\[(]", source) and not names_a_file:
        return _of_table(_TYPED_HERE, source.strip(), instructions)
    match content_of(Path(source), instructions.encoding):
        case str(text):
            return _of_table(source, text, instructions)
        case Json(list(rows)):
            return _of_table(source, rows, instructions)
        case Json():
            return [Entry(source, "", read_case_file(Path(source)).case)]
        case Sheets(grids, others):
            for sheet in others:
                note(f"{source}: the sheet {sheet!r} is not read, since it has no header")
            return _of_sheets(source, grids, instructions)


def _of_sheets(source: str, grids: Sequence[Grid], instructions: Instructions) -> list[Entry]:
    if instructions.columns is not None:
        cure = "so --columns does not apply; --skip-column leaves one out"
        raise UsageError(f"{source}: its header names its columns, {cure}")
    names = [grid.sheet or Path(source).stem for grid in grids]
    _check_tests(f"sheet in {source}", instructions.tests, names)
    chosen = [
        g for g, name in zip(grids, names, strict=True) if _is_chosen(name, instructions.tests)
    ]

    def written(resolver: Resolver) -> list[Written]:
        skipped = instructions.skipped_columns
        return [row for grid in chosen for row in rows_in(grid, resolver, skipped)]

    if not (entries := _entries(source, written, instructions)):
        raise UsageError(f"{source} has no rows below its header")
    return entries


def _of_table(source: str, content: str | list[Any], instructions: Instructions) -> list[Entry]:
    module = cache(lambda: parse(content) if isinstance(content, str) else content)

    def written(resolver: Resolver) -> list[Written]:
        return _written(source, module(), resolver, instructions.tests)

    if not (entries := _entries(source, written, instructions)):
        raise UsageError(f"{source} holds no rows such as {_EXAMPLE}, and no calls")
    return entries


def _entries(
    source: str, read: Callable[[Resolver], list[Written]], instructions: Instructions
) -> list[Entry]:
    entries: dict[str, Entry] = {}
    settings = instructions.settings
    try:
        for choice in product(*settings.values()):
            resolver = Resolver(given := dict(zip(settings, choice, strict=True)))
            written = read(resolver)
            # A name that the text does not use is a parameter of every row.
            named = {name: value for name, value in given.items() if name not in resolver.used}
            for number, each in enumerate(written, 1):
                within = each.within or _within(source, each.line, number * (len(written) > 1))
                try:
                    for row in _rows(each, named, instructions):
                        entries.setdefault(repr((within, row)), Entry(source, within, row))
                except BadRow as error:
                    raise UsageError(f"{place_of(source, within)}: {error}") from None
    except BadCell as error:
        raise UsageError(f"{place_of(source, error.within)}: {error}") from None
    except Unreadable as error:
        raise UsageError(f"{place_of(source, _within(source, error.line))}: {error}") from None
    return list(entries.values())


def _check_tests(what: str, patterns: Sequence[str], known: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise unknown_name(what, pattern, filter(None, known))


def _is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name, each) for each in patterns)


def _within(source: str, line: int, number: int = 0) -> str:
    if line and source != _TYPED_HERE:
        return f"line {line}"
    return f"row {number}" if number else ""


def _written(
    source: str, content: ast.Module | list[Any], resolver: Resolver, tests: Sequence[str]
) -> list[Written]:
    if isinstance(content, list):
        tables = [Table("", "", rows_of(_from_json(content)))]
    else:
        tables = tables_in(content, resolver)
    known = list(dict.fromkeys(table.test or table.name for table in tables))
    _check_tests(f"test with a table in {source}", tests, known)
    rows = []
    for table in tables:
        if _is_chosen(table.test or table.name, tests):
            if table.error is not None:
                raise table.error
            rows += table.rows
    # On the command line, `[tensor, tensor]` is one row and not two.
    if source == _TYPED_HERE and len(rows) > 1 and all(is_tensor(row.value) for row in rows):
        return [Written(0, Items(row.value for row in rows))]
    return rows


def _from_json(value: Any) -> Value:
    if isinstance(value, dict):
        raise Unreadable(0, f"a table holds lists such as {_EXAMPLE}, and no objects")
    return Items(map(_from_json, value)) if isinstance(value, list) else value


def _op_and_variant(text: str) -> tuple[str, Variant]:
    name = _NAMESPACE.sub("", text.strip()).replace(".", "_")
    return name.removesuffix("_"), "inplace" if name.endswith("_") else "functional"


def _rows(written: Written, given: dict[str, Value], instructions: Instructions) -> Iterator[Row]:
    value, is_call = written.value, bool(written.function or written.within)
    if is_call and isinstance(value, Items):
        cells = tuple(map(cell_of, value))
    elif not holds_tensor(value):
        raise BadRow("it has no tensor, which is written as [dtype, format, shape]")
    else:
        cells = cells_of(value)
    if (function := written.function or instructions.op) is None:
        raise BadRow("a row does not say which op it is for: name that with --op")
    op, variant = _op_and_variant(function)
    named = {name: cell_of(each) for name, each in (given | written.keywords).items()}
    options = [each for each in written.options if each.name != "out"]
    named |= {each.name: each.readings[0] for each in written.options if each.name == "out"}
    columns = None if is_call else instructions.columns
    if columns and "out" in columns and len(columns) == len(cells):
        named["out"] = cells[columns.index("out")]
        columns = tuple(SKIPPED if each == "out" else each for each in columns)
    out, companions = named.pop("out", None), []
    if (variant == "inplace") + (out is not None) + (written.upstream is not None) > 1:
        raise BadRow("a call can be in place, have `out=` or go backward, but only one of them")
    if out is not None:
        variant, companions = "out", list(leaves(out))
    elif written.upstream is not None:
        variant, companions = "backward", list(map(cell_of, written.upstream))
    if not all(isinstance(each, Tensor) for each in companions):
        raise BadRow("`out=` and `.backward()` take tensors")
    if written.variant and variant not in ("functional", written.variant):
        raise BadRow(f"its variant is {written.variant}, but its op or its tensors say {variant}")
    row = Row(
        op=op,
        cells=cells,
        columns=columns,
        named=named,
        options=tuple(options),
        variant=written.variant or variant,
        companions=tuple(companions),
        values=instructions.values,
        seed=instructions.seed,
    )
    others = instructions.variants if variant == "functional" and not written.variant else ()
    yield from [replace(row, variant=each) for each in others] or [row]
