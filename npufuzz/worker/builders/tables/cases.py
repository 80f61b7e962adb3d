"""From a row to a case. Runs in workers only."""

import re
from dataclasses import replace
from typing import Any

from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.errors import unknown_name
from npufuzz.common.model.rows import BadRow, Cell, Range, Row
from npufuzz.worker.builders.repair import oversized_result
from npufuzz.worker.builders.tables.columns import arguments_of, needs
from npufuzz.worker.builders.tables.options import options_of
from npufuzz.worker.builders.tables.values import filled, with_values
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.model.case import Case, Ref, Shape, Step, Symbol, Tensor
from npufuzz_strategies.model.dtypes import INEXACT
from npufuzz_strategies.model.symbols import SYMBOLS
from npufuzz_strategies.model.validation import MAX_CASE_ELEMENTS, MalformedCase, validate
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.draw import DEVICE
from npufuzz_strategies.spec.schema import OpSchema
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_STALE, _UPSTREAM = Range(5, 9), Range(-2, 2)


def case_of(row: Row) -> Case:
    if row.op not in catalogue():
        raise BadRow(f"{row.op} is not an op that a row can call: write a case file")
    if row.variant not in (variants := catalogue()[row.op].variants):
        raise BadRow(f"{row.op} has no variant {row.variant}, only {', '.join(variants)}")
    schema = schema_of(row.op)
    row = replace(row, named={**row.named, **options_of(row, schema)})
    case = checked(_functional(row, schema))
    _check_keywords(case, schema)
    if row.variant == "inplace":
        return checked(Case(case.tensors, (replace(case.step, variant="inplace"),)))
    return case if row.variant == "functional" else checked(_with_companions(case, row))


def checked(case: Case) -> Case:
    try:
        validate(case)
    except (MalformedCase, OverflowError) as error:
        raise BadRow(str(error)) from None
    if (size := oversized_result(case, MAX_CASE_ELEMENTS)) is not None:
        raise BadRow(f"its result holds {size:,} elements, and the limit is {MAX_CASE_ELEMENTS:,}")
    return case


def results_on_cpu(case: Case) -> list[tuple[Shape, str]]:
    try:
        outputs = Reference(case).outputs
        return [(tuple(each.tensor.shape), DTYPE_NAMES[each.tensor.dtype]) for each in outputs]
    except Exception as error:
        raise BadRow(f"the CPU rejects it: {shortened(error_text(error))}") from None


def _check_keywords(case: Case, schema: OpSchema) -> None:
    """A keyword that every drawn call has may still have a default, which only the op knows."""
    if not (missing := sorted(schema.required - case.step.kwargs.keys())):
        return
    try:
        _ = Reference(case).outputs
    except Exception as error:
        if re.search("missing|invalid combination of arguments", str(error)):
            # torch names what is missing, or else lists every signature.
            said = str(error).partition("missing")[2]
            named = [name for name in missing if re.search(rf"\b{name}\b", said)]
            raise BadRow(needs(case.op, named or missing, schema)) from None


def _functional(row: Row, schema: OpSchema) -> Case:
    tensors: dict[str, Tensor] = {}

    def named(cell: Cell, name: str) -> Any:
        if isinstance(cell, tuple):
            return tuple(named(item, f"{name}{place}") for place, item in enumerate(cell))
        if isinstance(cell, Tensor):
            tensors[name] = cell
            return Ref(name)
        # JSON has only strings for them.
        if isinstance(cell, str) and cell in SYMBOLS and schema.takes(name, DEVICE):
            return Symbol(cell)
        return cell

    given = arguments_of(row, schema)
    order = [name for name in (*schema.positional, *given) if name in given]
    arguments = {name: named(given[name], name) for name in dict.fromkeys(order)}
    if "device" in schema.keywords and not tensors:
        arguments.setdefault("device", DEVICE)
    for name in filter(None, row.values):
        # Another row may have an operand that this one leaves out.
        if name not in (known := [*arguments, *tensors, *schema.operands]):
            raise BadRow(str(unknown_name("operand in --values", name, known)))
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    tensors = {name: filled(name, t, row, shapes, arguments) for name, t in tensors.items()}
    places = [place for place, name in enumerate(schema.positional) if name in arguments]
    positional = schema.positional[: max(schema.min_positional, max(places, default=-1) + 1)]
    kwargs = {
        name: value
        for name, value in arguments.items()
        if name not in positional and (value is not None or schema.takes(name, None))
    }
    return Case(tensors, (Step(row.op, tuple(map(arguments.get, positional)), kwargs),))


def _with_companions(case: Case, row: Row) -> Case:
    results, backward = results_on_cpu(case), row.variant == "backward"
    places = [n for n, (_, dtype) in enumerate(results) if dtype in INEXACT or not backward]
    if row.companions and len(row.companions) != len(places):
        raise BadRow(f"it has {len(row.companions)} tensors for {len(places)} results")
    stem = ("upstream_grad" if "grad" in case.tensors else "grad") if backward else "out"
    names = {place: f"{stem}{place or ''}" for place in places}
    written = row.companions or [Tensor(*results[place]) for place in places]
    companions = {
        name: with_values(name, tensor, _UPSTREAM if backward else _STALE, row.seed)
        for name, tensor in zip(names.values(), written, strict=True)
    }
    if not backward:
        step = replace(case.step, variant="out", out=tuple(companions))
        return Case({**case.tensors, **companions}, (step,))
    drawn = schema_of(row.op).examples
    wanted = {
        name: replace(tensor, requires_grad=True)
        for name, tensor in case.tensors.items()
        if tensor.dtype in INEXACT and all(each.differentiable for each in drawn(name))
    }
    if not (wanted and companions):
        raise BadRow("it has no gradient: that needs a float input and a float result")
    upstream = tuple(map(names.get, range(len(results))))
    step = replace(case.step, variant="backward", upstream=upstream)
    return Case({**case.tensors, **wanted, **companions}, (step,))
