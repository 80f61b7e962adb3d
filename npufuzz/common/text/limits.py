"""A kernel's limits as Python, which the user can paste back and edit."""

import json
from collections.abc import Mapping
from typing import Any

from npufuzz.common.model.literals import number

_ONE_TO_A_LINE = ("sizes", "arguments")


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f'"{key}": {_literal(each)}' for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        return json.dumps(value)
    return number(value) if isinstance(value, float) else repr(value)


def _lines(table: Mapping[str, Any]) -> list[str]:
    lines = []
    for key, value in table.items():
        if key == "forms":
            forms = (line for form in value for line in ("{", *_lines(form), "},"))
            lines += ['"forms": [', *(f"    {line}" for line in forms), "],"]
        elif key in _ONE_TO_A_LINE and value:
            rows = (f'    "{name}": {_literal(each)},' for name, each in value.items())
            lines += [f'"{key}": {{', *rows, "},"]
        else:
            lines.append(f'"{key}": {_literal(value)},')
    return [f"    {line}" for line in lines]


def limits_text(limits: Mapping[str, Any]) -> str:
    table = dict(limits)
    if len(table["forms"]) == 1:
        (form,) = table.pop("forms")
        table |= form
    return "\n".join(["limits = {", *_lines(table), "}"])
