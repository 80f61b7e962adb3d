"""What a spreadsheet's header says about each column."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_uppercase

from npufuzz.common.model.rows import BadRow
from npufuzz.parent.importers.tables.grids import Line

_PART = re.compile(r"(?:(?P<name>\w+?)_)?(?P<part>dtype|format|shape)_?(?P<number>\d*)")
_SPELLINGS = {"operator": "op", "op_name": "op", "data_type": "dtype", "datatype": "dtype"}
_FOR_PEOPLE = re.compile(
    r"#.*|unnamed_\d+|((test_?)?case_?)?(id|no|name)|(test_?)?case|description"
    r"|(note|comment|remark)s?|序号|备注"
)
# torch's one parameter that reads like the shape of a tensor.
_NO_TENSOR = "normalized_shape"
_PLAIN = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u200b": None, "\ufeff": None}
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
)


def plain(text: str) -> str:
    """Without what a Chinese keyboard or autocorrect makes of commas, brackets and quotes."""
    return unicodedata.normalize("NFKC", text).translate(_PLAIN).strip()


@dataclass(frozen=True)
class Column:
    place: int
    heading: str = ""

    def __str__(self) -> str:
        letters, left = "", self.place + 1
        while left:
            left, last = divmod(left - 1, len(ascii_uppercase))
            letters = ascii_uppercase[last] + letters
        return f"column {letters}" + f" ({self.heading})" * bool(self.heading)


@dataclass
class TensorColumns:
    name: str | None
    """Its parameter. Those without one fill the op's parameters in order."""
    parts: dict[str, Column] = field(default_factory=dict)
    """Its dtype, format and shape."""


@dataclass
class Header:
    own: dict[str, Column] = field(default_factory=dict)
    """The op and the variant."""
    tensors: list[TensorColumns] = field(default_factory=list)
    options: dict[str, Column] = field(default_factory=dict)
    read: set[int] = field(default_factory=set)
    skipped: set[int] = field(default_factory=set)
    """The places of the columns that are only for people."""

    def accounts_for(self, place: int) -> bool:
        return place in self.read or place in self.skipped

    def is_shared(self, column: Column) -> bool:
        return sum(column in each.parts.values() for each in self.tensors) > 1


@lru_cache(4096)
def _key(heading: str) -> str:
    key = re.sub(r"[\s.:_-]+", "_", plain(heading).lower()).strip("_")
    return _SPELLINGS.get(key, key)


def is_header(line: Line) -> bool:
    found = (_PART.fullmatch(_key(each)) for each in line if each and isinstance(each, str))
    return {"dtype", "shape"} <= {each["part"] for each in found if each}


def header_of(line: Line, skipped: Collection[str]) -> Header:
    header, to_skip = Header(), set(map(_key, skipped))
    headings = (plain(each) if isinstance(each, str) else "" for each in line)
    columns = [Column(place, heading) for place, heading in enumerate(headings) if heading]
    keys = {column: _key(column.heading) for column in columns}
    keys = {c: key for c, key in keys.items() if not (key in to_skip or _FOR_PEOPLE.fullmatch(key))}
    header.read = {column.place for column in keys}
    # Rows are often numbered in a first column that has no heading.
    header.skipped = {*range(columns[0].place), *(each.place for each in columns)} - header.read
    parts = {
        c: part for c, key in keys.items() if key != _NO_TENSOR and (part := _PART.fullmatch(key))
    }
    with_shape = {each["name"] for each in parts.values() if each["part"] == "shape"}
    latest: dict[tuple[str | None, str], TensorColumns] = {}
    for column, key in keys.items():
        part = parts.get(column)
        if part is None or (part["name"] and part["name"] not in with_shape):
            # `dtype=` is the op's own parameter, as it is spelt.
            name = column.heading.replace(" ", "") if key.endswith("=") else key
            _add(header.own if key in ("op", "variant") else header.options, name, column)
            continue
        which = part["name"], part["number"]
        # A plain `dtype, format, shape` may simply be repeated.
        if which not in latest or (not any(which) and part["part"] in latest[which].parts):
            latest[which] = TensorColumns(part["name"] and part["name"] + part["number"])
            header.tensors.append(latest[which])
        _add(latest[which].parts, part["part"], column)
    _complete(header.tensors)
    return header


def _add(columns: dict[str, Column], name: str, column: Column) -> None:
    if columns.setdefault(name, column) != column:
        raise BadRow(f"{column} repeats {columns[name]}")


def _complete(tensors: list[TensorColumns]) -> None:
    """A tensor with no dtype column is like the first, as is one in `dtype, a_shape, b_shape`."""
    first = next((each for each in tensors if "dtype" in each.parts), None)
    if first is None:
        raise BadRow("no tensor has both a dtype column and a shape column")
    shared = {part: column for part, column in first.parts.items() if part != "shape"}
    if "shape" not in first.parts and any("dtype" not in each.parts for each in tensors):
        tensors.remove(first)
    for tensor in tensors:
        if "shape" not in tensor.parts:
            part, column = next(iter(tensor.parts.items()))
            cure = f"if it is the op's own parameter, write {part}= there"
            raise BadRow(f"{column} has no shape column; {cure}")
        if "dtype" not in tensor.parts:
            tensor.parts = shared | tensor.parts
    # `shape2` comes before `shape3`, wherever their columns are.
    tensors.sort(key=_number)


def _number(tensor: TensorColumns) -> int:
    found = _PART.fullmatch(_key(tensor.parts["shape"].heading))
    return int(found["number"] or -1) if found else -1
