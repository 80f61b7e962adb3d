"""What kind of file `check` was given: Python text, JSON, or a spreadsheet."""

import io
import json
import re
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from npufuzz.common.model.errors import UsageError
from npufuzz.parent.corpus.files import DamagedFile, read_bytes
from npufuzz.parent.importers.tables.grids import Grid, Line, grid_of_text, grids_of_workbook
from npufuzz.parent.importers.tables.headers import is_header

_SEPARATED, _WORKBOOKS = (".csv", ".tsv"), (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".et", ".numbers")
_NO_HEADER = "no row names the columns: a header needs dtype and shape, as in op,dtype,format,shape"


@dataclass(frozen=True)
class Json:
    document: Any


@dataclass(frozen=True)
class Sheets:
    grids: list[Grid]
    without_header: list[str]


def is_spreadsheet(path: Path) -> bool:
    return path.suffix.lower() in (*_SEPARATED, *_WORKBOOKS, *_OTHER_WORKBOOKS)


def content_of(path: Path, encoding: str | None) -> str | Json | Sheets:
    content, suffix = read_bytes(path), path.suffix.lower()
    if suffix in _OTHER_WORKBOOKS:
        raise DamagedFile(path, f"{suffix} workbooks are not read: save it as .xlsx or as CSV")
    if suffix in _WORKBOOKS or is_zipfile(io.BytesIO(content)):
        return _workbook(path, content)
    text = _decoded(path, content, encoding)
    if suffix in _SEPARATED:
        if (grid := grid_of_text(path, text, is_header)) is None:
            raise DamagedFile(path, _NO_HEADER)
        return Sheets([grid], [])
    if suffix == ".json" or text.lstrip().startswith("{"):
        return _json(path, text)
    # Excel's "Unicode text" is a .txt file, as a pasted Python table may be.
    if suffix != ".py" and (grid := grid_of_text(path, text, _is_header_and_no_python)):
        return Sheets([grid], [])
    return text


def _is_header_and_no_python(line: Line) -> bool:
    return is_header(line) and not any(re.search(r"# \w|[(\[]|:$", str(each)) for each in line)


def _workbook(path: Path, content: bytes) -> Sheets:
    grids = [grid for grid in grids_of_workbook(path, content) if any(map(any, grid.lines))]
    tables = [grid for grid in grids if any(map(is_header, grid.lines))]
    if not tables:
        raise DamagedFile(path, _NO_HEADER)
    return Sheets(tables, [str(grid.sheet) for grid in grids if grid not in tables])


def _decoded(path: Path, content: bytes, given: str | None) -> str:
    # This goes by the byte-order mark, and so suits any text.
    encoding = given or json.detect_encoding(content)
    try:
        if not given and encoding == "utf-8":
            return decode_source(content)
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise UsageError(f"--encoding takes a name such as gbk or cp1252, not {given!r}") from None
    except (SyntaxError, ValueError):
        cure = "save it as UTF-8, or name its encoding, as in --encoding gbk"
        raise DamagedFile(path, f"not {encoding.upper()} text; {cure}") from None


def _json(path: Path, text: str) -> Json:
    try:
        return Json(json.loads(text))
    except ValueError as error:
        cure = "; a table in Python's spelling needs another suffix, such as .py"
        raise DamagedFile(path, f"not valid JSON: {error}{cure * ('[[' in text)}") from None
