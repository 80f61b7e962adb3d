"""From the rows of a spreadsheet to what a Python table would spell out."""

import ast
import re
from collections.abc import Callable, Collection, Iterator
from keyword import iskeyword
from typing import TypeVar, cast, get_args

from npufuzz.common.model.errors import unknown_name
from npufuzz.common.model.rows import BadRow, Cell, Option
from npufuzz.parent.importers.tables.cells import (
    cell_of,
    dtype_named,
    format_of,
    shape_of,
    symbol_named,
)
from npufuzz.parent.importers.tables.grids import AS_TEXT, Grid, Line, Lost
from npufuzz.parent.importers.tables.headers import (
    Column,
    Header,
    TensorColumns,
    header_of,
    is_header,
    plain,
)
from npufuzz.parent.importers.tables.literals import Items, Resolver, Unreadable, Value, Word
from npufuzz.parent.importers.tables.python_tables import Written, parse
from npufuzz_strategies.model.case import Variant

T = TypeVar("T")

_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(%s\d{3})+"
_TIMES = re.compile(r"\d+(\s*[x×*]\s*\d+)+", re.IGNORECASE)
# Lists, tensors, names and quoted text. Not arithmetic, since 3/4 and 3-4 may be dates.
_PYTHON = re.compile(r"""[\[("']|\w+\[|[A-Za-z_]\w*(\.\w+)*$|(-?\d+\s*,\s*)+(-?\d+)?$""")
_WORDS: dict[str, tuple[Cell, ...]] = {
    "true": (True,),
    "false": (False,),
    "yes": (True, "yes"),
    "no": (False, "no"),
    "none": ("none",),
}


class BadCell(BadRow):
    def __init__(self, within: str, cause: str) -> None:
        super().__init__(cause)
        self.within = within


def rows_in(grid: Grid, resolver: Resolver, skipped: Collection[str]) -> Iterator[Written]:
    """Whatever lies above the header is a title. A further header begins another table."""
    header = None
    for number, line in enumerate(grid.lines, 1):
        within = f"sheet {grid.sheet!r}, " * (grid.sheet is not None) + f"row {number}"
        try:
            if is_header(line):
                header = header_of(line, skipped)
            elif header is not None and not _is_blank(line, header):
                yield _Row(line, within, resolver, grid.decimal_commas).written(header)
        except BadCell:
            raise
        except BadRow as error:
            raise BadCell(within, str(error)) from None


def _is_blank(line: Line, header: Header) -> bool:
    """Also a comment, and a row that has only its number or a remark so far."""
    cells = {n: each for n, each in enumerate(line) if isinstance(each, Lost) or plain(each)}
    first = next(iter(cells.values()), "")
    if isinstance(first, str) and re.match(r"\s*#( |$)", first):
        return True
    return cells.keys() <= header.skipped


class _Row:
    def __init__(self, line: Line, within: str, resolver: Resolver, decimal_commas: bool) -> None:
        self._line, self._within = line, within
        self._resolver, self._decimal_commas = resolver, decimal_commas

    def written(self, header: Header) -> Written:
        given = [(each, self._tensor(each, header)) for each in header.tensors]
        cells = [tensor for columns, tensor in given if columns.name is None]
        while cells and cells[-1] is None:
            cells.pop()
        options = [
            Option(columns.name, str(columns.parts["shape"]), (cell_of(tensor),))
            for columns, tensor in given
            if columns.name and tensor is not None
        ]
        for name, column in header.options.items():
            if readings := self._read(column, self._readings):
                options.append(Option(name, str(column), readings))
        for place in range(len(self._line)):
            if not header.accounts_for(place):
                self._read(Column(place), _without_heading)
        if not (cells or options):
            raise BadRow("it has no dtype and no shape; if it is a remark, begin it with `# `")
        op = self._read(header.own.get("op"), str)
        variant = self._read(header.own.get("variant"), _variant)
        return Written(
            0, Items(cells), op, within=self._within, options=tuple(options), variant=variant
        )

    def _read(self, column: Column | None, reader: Callable[[str], T]) -> T | None:
        """None if the cell is empty."""
        cell = self._line[column.place] if column and column.place < len(self._line) else ""
        try:
            if isinstance(cell, Lost):
                raise BadRow(cell.cause)
            if _ERROR.fullmatch(text := plain(cell)):
                raise BadRow(f"it holds the spreadsheet's error {text}")
            return reader(text) if text else None
        except BadRow as error:
            raise BadCell(f"{self._within}, {column}", str(error)) from None

    def _tensor(self, tensor: TensorColumns, header: Header) -> Value:
        parts = tensor.parts
        dtype = self._read(parts["dtype"], lambda text: dtype_named(text.lower()))
        name = self._read(parts.get("format"), self._format)
        shape = self._read(parts["shape"], self._shape)
        if shape is None and (dtype is None or header.is_shared(parts["dtype"])):
            return None
        if dtype is None or shape is None:
            column = parts["dtype" if dtype is None else "shape"]
            scalar = "; a scalar's shape is []" * (shape is None)
            raise BadCell(f"{self._within}, {column}", f"it is empty{scalar}")
        if _is_several(shape):
            return Items(Items([dtype, name, each]) for each in shape)
        return Items([dtype, name, shape])

    def _value(self, text: str) -> Value:
        if sum(map(text.count, "[(")) != sum(map(text.count, "])")):
            cure = 'in a CSV file, a cell with commas needs quotes, as in "[2, 3]"'
            raise BadRow(f"the brackets of {text!r:.40} are not closed; {cure}")
        match parse(text).body:
            case [ast.Expr(node)]:
                return self._resolver.value(node, {})
        raise Unreadable(0, f"{text!r:.40} is not one value")

    def _format(self, text: str) -> str | None:
        if whole := re.fullmatch(r"(-?\d{1,9})([.,]0+)?", text):
            return format_of(int(whole[1]))
        return None if text.lower() == "none" else format_of(text)

    def _shape(self, text: str) -> Items:
        if _NUMBER.fullmatch(text) or (self._decimal_commas and _WITH_COMMA.fullmatch(text)):
            raise BadRow(
                f"{text} is a number, and a spreadsheet makes one of a shape such as 33,100 or (5):"
                " write the shape in square brackets, as in [33, 100] or [5]"
            )
        if _TIMES.fullmatch(text) or re.fullmatch(r"\d+(\s*,\s*\d+)*,?", text):
            return Items(map(int, re.findall(r"\d+", text)))
        if text[0] not in "[(":
            raise BadRow(
                f"{text!r:.40} is no shape such as [3, 4] or 3x4;"
                f" if the spreadsheet has made a date of one, {AS_TEXT}"
            )
        value = self._value(text)
        shape = value if isinstance(value, Items) else Items([value])
        for each in shape if _is_several(shape) else [shape]:
            shape_of(each)
        return shape

    def _readings(self, text: str) -> tuple[Cell, ...]:
        """What it may mean. Only the op knows whether 0,5 is a half or two dimensions."""
        if re.fullmatch(_THOUSANDS % ("[.,]" if self._decimal_commas else ","), text):
            whole = re.sub("[.,]", "", text)
            cure = f"write {whole}, a decimal with a point and four places, or a list in brackets"
            raise BadRow(f"{text} can be read in several ways: {cure}")
        if _NUMBER.fullmatch(text):
            return (int(text) if text.lstrip("+-").isdigit() else float(text),)
        if _WITH_COMMA.fullmatch(text):
            number, (first, second) = float(text.replace(",", ".")), text.split(",")
            return (number, (int(first), int(second))) if second.isdigit() else (number,)
        if text == "None":
            # Python's None keeps the default, but a spreadsheet may have given "none" a capital.
            return "none", None
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if not _PYTHON.match(text) or iskeyword(text):
            return (text,)
        value = self._value(text)
        if isinstance(value, Word):
            return (symbol_named(text.lower()) or text,)
        return (cell_of(value),)


def _is_several(shape: Items) -> bool:
    return bool(shape) and all(isinstance(each, Items) for each in shape)


def _variant(text: str) -> Variant:
    if (name := re.sub("[ -]", "", text.lower())) not in get_args(Variant):
        raise BadRow(str(unknown_name("variant", text, get_args(Variant))))
    return cast(Variant, name)


def _without_heading(text: str) -> None:
    cure = "name the column, or put quotes around a cell with commas"
    raise BadRow(f"{text!r:.40} has no heading above it: {cure}")
