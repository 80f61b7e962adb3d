"""From written values to cells: which of them are tensors, and in what dtype and format."""

import re
from dataclasses import replace

from npufuzz.common.model.errors import unknown_name
from npufuzz.common.model.rows import BadRow, Cell
from npufuzz.parent.importers.tables.literals import (
    MODULES,
    Combination,
    Items,
    Typed,
    Value,
    Word,
    unset,
)
from npufuzz.parent.importers.tables.views import view_of_kinds
from npufuzz_strategies.model.case import Shape, Symbol, Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import FORMATS, format_named, is_private, is_vendor_format
from npufuzz_strategies.model.layouts import CHANNELS_LAST, LAYOUTS
from npufuzz_strategies.model.symbols import SYMBOLS

_ALIASES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "single": "float32",
    "fp64": "float64",
    "double": "float64",
    "short": "int16",
    "long": "int64",
    "int_": "int64",
    "bool_": "bool",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
# The same words mean other widths in the two libraries.
_OF_A_LIBRARY = {
    "torch.float": "float32",
    "torch.int": "int32",
    "np.float": "float64",
    "np.int": "int64",
}
_NO_FORMAT = -1
_FORMAT_NAMES = {storage.id: name for name, storage in FORMATS.items()}
_VIEWS = (*LAYOUTS, CHANNELS_LAST)
_TRAITS = (*FORMATS, *_VIEWS, "on_host", "constant")
# Replaces the dot in a vendor's format, so that it parses as one Python name.
_DOT = "__dot__"
_TYPED = re.compile(
    rf"\b({'|'.join([*DTYPES, *_ALIASES])})\[([^\[\]\n]*)\]((?: +(?!for\b)\w+(?:\.\w+)?)*)"
)


def as_python(text: str) -> str:
    """`int64[] as int32` is no Python, but `int64[()].as_int32` parses."""

    def spelt(found: re.Match[str]) -> str:
        traits = re.sub(r"\b(as|on) +", r"\1_", found[3]).replace(".", _DOT).split()
        return ".".join([f"{found[1]}[{found[2].strip() or '()'}]", *traits])

    return _TYPED.sub(spelt, text)


def _dtype_or_none(text: str) -> str | None:
    text = re.sub(r"^numpy\.", "np.", text.strip())
    name = re.sub(r"^(np|torch)\.", "", text).lower()
    return name if name in DTYPES else _OF_A_LIBRARY.get(text) or _ALIASES.get(name)


def dtype_named(text: str) -> str:
    if (dtype := _dtype_or_none(text)) is None:
        raise BadRow(str(unknown_name("dtype", text, DTYPES)))
    return dtype


def _text(value: Value) -> str | None:
    return value.text if isinstance(value, Word) else value if isinstance(value, str) else None


def starts_with_tensor(value: Value) -> bool:
    """Whether it opens with a dtype, a format and a shape, however badly they are spelt."""
    if not isinstance(value, Items) or len(value) < 2 or (first := _text(value[0])) is None:
        return False
    is_dtype = _dtype_or_none(first) is not None
    if isinstance(value[1], Items):
        return is_dtype and len(value) == 2 and not holds_tensor(value[1])
    if len(value) < 3:
        return False
    if is_dtype and isinstance(value[1], int):
        return True
    return isinstance(value[2], Items) and not holds_tensor(value[2])


def is_tensor(value: Value) -> bool:
    if isinstance(value, Items):
        return len(value) <= 3 and starts_with_tensor(value)
    return isinstance(value, Typed)


def holds_tensor(value: Value) -> bool:
    if isinstance(value, Items):
        return starts_with_tensor(value) or any(map(holds_tensor, value))
    return isinstance(value, Typed)


def cells_of(row: Value) -> tuple[Cell, ...]:
    if not isinstance(row, Items) or is_tensor(row):
        return (cell_of(row),)
    if isinstance(row, Combination) and not starts_with_tensor(row):
        # One of its factors may be a whole table.
        parts = (cells_of(each) if holds_tensor(each) else [cell_of(each)] for each in row)
        return tuple(cell for part in parts for cell in part)
    if starts_with_tensor(row):
        return cell_of(Items(row[:3])), *map(cell_of, row[3:])
    return tuple(map(cell_of, row))


def cell_of(value: Value) -> Cell:
    match value:
        case Typed():
            return _typed_tensor(value)
        case Items() if is_tensor(value):
            return _listed_tensor(value)
        case Items():
            return tuple(map(cell_of, value))
        case Word(text):
            if (symbol := symbol_named(text)) is None:
                raise unset(value)
            return symbol
        case str() if value.partition(".")[0] in MODULES:
            return symbol_named(value) or value
    return value


def symbol_named(text: str) -> Symbol | None:
    name = _dtype_or_none(text) or text.removeprefix("torch.")
    return Symbol(name) if name in SYMBOLS else None


def shape_of(value: Value) -> Shape:
    sizes = []
    for size in value if isinstance(value, Items) else [value]:
        if isinstance(size, Word):
            raise unset(size)
        if not isinstance(size, int) or isinstance(size, bool) or size < 0:
            raise BadRow(f"a shape holds whole numbers from 0, not {size!r:.40}")
        sizes.append(size)
    return tuple(sizes)


def _listed_tensor(items: Items) -> Tensor:
    if (
        isinstance(word := items[0], Word)
        and word.text.isidentifier()
        and not symbol_named(word.text)
    ):
        raise BadRow(f"{unknown_name('dtype', word.text, DTYPES)} For a variable, use --set")
    tensor = Tensor(shape_of(items[-1]), dtype_named(_text(items[0]) or ""))
    return _in_format(tensor, format_of(items[1]) if len(items) == 3 else None)


def format_of(value: Value) -> str | None:
    if (text := _text(value)) is not None:
        name = text.strip().rpartition(".")[2].upper().removeprefix("ACL_FORMAT_")
        if name in FORMATS:
            return name
        if isinstance(value, str) and is_vendor_format(text):
            return text
        if isinstance(value, Word) and text.isidentifier():
            raise unset(value)
    elif value is None or value == _NO_FORMAT:
        return None
    elif type(value) is int and value in _FORMAT_NAMES:
        return _FORMAT_NAMES[value]
    known = ", ".join(f"{number} ({name})" for number, name in sorted(_FORMAT_NAMES.items()))
    shown = value if text is None else text
    raise BadRow(f"unknown format {shown!r:.40}: choose from {_NO_FORMAT} (none), {known}")


def _in_format(tensor: Tensor, name: str | None) -> Tensor:
    """As in torch_npu, where a base format is only a label, and too low a rank gives ND."""
    if name is None or (rank := len(tensor.shape)) in format_named(name).ranks:
        return replace(tensor, format=name)
    if is_private(name) and rank > 0 and name != "FRACTAL_NZ":
        raise BadRow(f"the format {name} cannot hold a tensor of rank {rank}")
    return tensor


def _typed_tensor(typed: Typed) -> Tensor:
    tensor = Tensor(shape_of(typed.shape), dtype_named(typed.dtype.text))
    for trait in typed.traits:
        if trait.upper() in FORMATS:
            tensor = _in_format(tensor, trait.upper())
        elif is_vendor_format(name := trait.replace(_DOT, ".", 1)):
            tensor = _in_format(tensor, name)
        elif trait.startswith("as_"):
            tensor = replace(tensor, device_dtype=dtype_named(trait.removeprefix("as_")))
        elif trait not in _TRAITS:
            known = [each.replace("_host", " host") for each in _TRAITS]
            raise BadRow(str(unknown_name("word after a tensor", trait, known)))
    kinds = tuple(kind for kind in _VIEWS if kind in typed.traits)
    view = view_of_kinds(tensor.shape, kinds) if kinds else None
    if kinds and view is None:
        raise BadRow(f"a tensor of shape {list(tensor.shape)} cannot be {' and '.join(kinds)}")
    return replace(
        tensor, view=view, host="on_host" in typed.traits, constant="constant" in typed.traits
    )
