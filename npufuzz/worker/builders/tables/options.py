"""Decide what a spreadsheet's cells mean, which has one type of number and any letter case."""

from npufuzz.common.model.rows import BadRow, Cell, Option, Row
from npufuzz.worker.builders.tables.columns import fits, shown
from npufuzz_strategies.spec.schema import OpSchema


def options_of(row: Row, schema: OpSchema) -> dict[str, Cell]:
    found: dict[str, Cell] = {}
    for option in row.options:
        try:
            if (name := _parameter(option, row.op, schema)) in found:
                raise BadRow(f"the row gives {name} twice")
            found[name] = _meaning(option, name, schema)
        except BadRow as error:
            raise BadRow(f"{option.column}: {error}") from None
    return found


def _parameter(option: Option, op: str, schema: OpSchema) -> str:
    if option.name.endswith("="):
        return option.name.removesuffix("=")
    if name := {each.lower(): each for each in schema.names}.get(option.name):
        return name
    cure = "rename the column, or leave it out with --skip-column"
    raise BadRow(f"{op} takes {', '.join(schema.names)}, and no {option.name}: {cure}")


def _meaning(option: Option, name: str, schema: OpSchema) -> Cell:
    readings = [_as_taken(each, name, schema) for each in option.readings]
    modes = schema.choices.get(name, ())
    if readings == ["none", None]:
        if "none" not in modes:
            return None
        raise BadRow("None may mean two things: write none, or for the default leave it empty")
    fitting = (
        [each for each in readings if fits(each, name, schema)] if name in schema.kinds else []
    )
    if len(fitting) == 1:
        return fitting[0]
    if len(readings) > 1:
        raise BadRow(f"it could be {' or '.join(map(shown, readings))}: write it as one of these")
    # The op may take more than was drawn for it, but text is most often a slip, or a date.
    if isinstance(text := readings[0], str) and name in schema.kinds:
        if text == "none":
            return None
        raise BadRow(f"{name} takes {' or '.join(sorted(schema.kinds[name]))}, not {text!r:.40}")
    return readings[0]


def _as_taken(cell: Cell, name: str, schema: OpSchema) -> Cell:
    kinds = schema.kinds.get(name, set())
    if isinstance(cell, str):
        modes = (each for each in schema.choices.get(name, ()) if isinstance(each, str))
        same = [each for each in modes if each.lower() == cell.lower()]
        return cell if cell in same or not same else same[0]
    if isinstance(cell, float) and cell.is_integer() and kinds and "float" not in kinds:
        cell = int(cell)
    return bool(cell) if kinds == {"bool"} and cell in (0, 1) else cell
