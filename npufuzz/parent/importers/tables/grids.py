"""The cells of a CSV file or a workbook, as text."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from npufuzz.parent.corpus.files import DamagedFile

_SEPARATORS = ",;\t|"
_NAMES_ITS_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_MOST_CELLS = 5_000_000
AS_TEXT = "format the column as Text and type it again"


@dataclass(frozen=True)
class Lost:
    """A cell that no longer holds what was typed. That matters only if its column is read."""

    cause: str


Line: TypeAlias = Sequence[str | Lost]


@dataclass(frozen=True)
class Grid:
    lines: Sequence[Line]
    sheet: str | None = None
    decimal_commas: bool = False
    """Whether it may have been saved where a half is written as 0,5."""


def grid_of_text(path: Path, text: str, is_header: Callable[[Line], bool]) -> Grid | None:
    """The separator is the one that makes a header. None if there is no such one."""
    separators = _SEPARATORS
    if named := _NAMES_ITS_SEPARATOR.match(text):
        separators, text = named[1], text[named.end() :]
    # A title may read like a header too, but like a shorter one.
    widths = {
        separator: max(map(len, headers))
        for separator in separators
        if (headers := list(filter(is_header, _each_line(path, text, separator))))
    }
    if not widths:
        return None
    separator = max(widths, key=widths.__getitem__)
    return Grid(list(_records(path, text, separator, strict=True)), decimal_commas=separator != ",")


def _each_line(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    for line in text.split("\n"):
        yield from _records(path, line, separator, strict=False) if separator in line else ()


def _records(path: Path, text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    """Unless it is strict, a quote that is never closed swallows the rows below it."""
    done = 0
    try:
        file = io.StringIO(text)
        for record in csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict):
            yield record
            done += 1
    except (csv.Error, ValueError) as error:
        if strict:
            cause = f"row {done + 1}: not valid CSV ({error}); check its quotes"
            raise DamagedFile(path, cause) from None


def grids_of_workbook(path: Path, content: bytes) -> Iterator[Grid]:
    import openpyxl

    try:
        with warnings.catch_warnings():
            # They are about what it would lose in saving, such as drop-down lists.
            warnings.simplefilter("ignore")
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), data_only=each, keep_links=False)
                for each in (True, False)
            )
    # It raises whatever its parsers of zip and XML do.
    except Exception as error:
        cure = "if it is an old .xls or has a password, save it again as a plain .xlsx"
        raise DamagedFile(path, f"not a readable .xlsx workbook ({error}): {cure}") from None
    for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
        if sheet.max_row * sheet.max_column > _MOST_CELLS:
            cause = f"sheet {sheet.title!r} spans {sheet.dimensions}"
            raise DamagedFile(path, f"{cause}: delete its unused rows and columns")
        rows = zip(sheet.iter_rows(), written.iter_rows(), strict=True)
        lines = [list(map(_text, *pair)) for pair in rows]
        # A cell that is merged downwards holds for each of its rows.
        for merged in sheet.merged_cells.ranges:
            column, top = merged.min_col - 1, merged.min_row - 1
            for line in lines[top + 1 : merged.max_row]:
                line[column] = lines[top][column]
        yield Grid(lines, sheet.title)


def _text(cell: Any, written: Any) -> str | Lost:
    match cell.value:
        # A formula whose value is empty text has another type.
        case None if written.data_type == "f" and cell.data_type == "n":
            return Lost("its formula has no stored value: open the file in Excel, and save it")
        case None:
            return ""
        case datetime.date() | datetime.time() | datetime.timedelta():
            return Lost(f"the spreadsheet has made a date or time of it ({cell.value}): {AS_TEXT}")
        case float(number) if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return str(cell.value)
