"""Match each cell of a row to a parameter of its op."""

from collections.abc import Sequence

from npufuzz.common.model.rows import ALSO, SKIPPED, BadRow, Cell, Row
from npufuzz.common.text.wording import counted, tensor_text
from npufuzz_strategies.model.case import Symbol, Tensor
from npufuzz_strategies.spec.schema import OpSchema


def arguments_of(row: Row, schema: OpSchema) -> dict[str, Cell]:
    if row.columns is None:
        found = _by_kind(row, schema)
    elif len(row.columns) != len(row.cells):
        have = counted(len(row.cells), "column")
        raise BadRow(f"it has {have}, and --columns names {len(row.columns)}")
    else:
        pairs = zip(row.columns, row.cells, strict=True)
        found = {name: cell for column, cell in pairs for name in column.split(ALSO)}
        found.pop(SKIPPED, None)
    for name in found.keys() & row.named.keys():
        raise BadRow(f"it gives {name} twice")
    found |= row.named
    missing = []
    for name in schema.positional[: schema.min_positional]:
        scores = found.get(_scores_for(name, schema) or "")
        if name not in found and isinstance(scores, Tensor):
            classes = min(1, len(scores.shape) - 1)
            places = (size for axis, size in enumerate(scores.shape) if axis != classes)
            found[name] = Tensor(tuple(places), "int64")
        elif name not in found and not schema.takes(name, None):
            missing.append(name)
    if missing:
        first = schema.positional[0]
        shares = first in found and schema.takes(missing[0], found[first])
        shared = f", or share a column, as in --columns {first}{ALSO}{missing[0]}" if shares else ""
        raise BadRow(needs(row.op, missing, schema) + shared)
    return found


def needs(op: str, missing: Sequence[str], schema: OpSchema) -> str:
    flags = " ".join(
        f"--set '{name}=DTYPE[SHAPE]'"
        if schema.kinds[name] == {"tensor"}
        else f"--set {name}=VALUE"
        for name in missing
    )
    return f"{op} needs {' and '.join(missing)}: add that to the row, or give {flags}"


def _scores_for(name: str, schema: OpSchema) -> str | None:
    """For class targets, the parameter before them, which holds a score for each class."""
    place = schema.positional.index(name)
    return schema.positional[place - 1] if place and schema.is_class_target(name) else None


def fits(cell: Cell, name: str, schema: OpSchema) -> bool:
    return schema.takes(name, cell) or (type(cell) is int and "float" in schema.kinds[name])


def _by_kind(row: Row, schema: OpSchema) -> dict[str, Cell]:
    """Cells fill the positional parameters in order. Any other needs exactly one keyword to fit."""
    found: dict[str, Cell] = {}
    waiting = list(row.cells)
    for place, name in enumerate(schema.positional):
        if not waiting or name in row.named:
            continue
        required = place < schema.min_positional and not schema.takes(name, None)
        if (required and not _scores_for(name, schema)) or fits(waiting[0], name, schema):
            found[name] = waiting.pop(0)
    for place, cell in enumerate(waiting, len(row.cells) - len(waiting) + 1):
        if cell is None:
            continue
        free = [name for name in schema.keywords if name not in found and name not in row.named]
        fitting = [name for name in free if fits(cell, name, schema)]
        fitting = [name for name in fitting if schema.takes(name, cell)] or fitting
        if len(fitting) != 1:
            could = f"could be {' or '.join(fitting)}" if fitting else "fits no parameter"
            known = ", ".join(schema.names)
            advice = f"name each with --columns, {SKIPPED} for one to skip, or by keyword in a call"
            raise BadRow(
                f"column {place}, {shown(cell)}, {could}; {row.op} takes {known}: {advice}"
            )
        found[fitting[0]] = cell
    return found


def shown(cell: Cell) -> str:
    if isinstance(cell, tuple):
        return f"[{', '.join(map(shown, cell))}]"
    if isinstance(cell, Tensor):
        return tensor_text(cell)
    return cell.name if isinstance(cell, Symbol) else repr(cell)
