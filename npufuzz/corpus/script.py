"""A stored case as a standalone script, which needs only torch and the device's own package."""

import keyword
import math
import textwrap
from collections.abc import Iterator

from npufuzz.corpus.literals import shortest
from npufuzz.corpus.records import Record
from npufuzz.corpus.script_parts import HELPERS, number, preamble
from npufuzz.corpus.sources import definitions, source_of
from npufuzz.error_text import LATE
from npufuzz.execution import written_by
from npufuzz.report.wording import printable
from npufuzz_strategies.case import Argument, Case, Recipe, Ref, Step, Symbol, Tensor
from npufuzz_strategies.dtype_table import DTYPES
from npufuzz_strategies.layouts import storage_shape
from npufuzz_strategies.registry import Function, catalogue
from npufuzz_strategies.storage_formats import FORMATS
from npufuzz_strategies.symbols import GUARD
from npufuzz_strategies.values import stream_length

_TAKEN = {"torch", "torch_npu", "F", "device", "results", "storages", "before", "float", *HELPERS}
_HANG_TIMEOUT_S = 20
_DIRTYING = """if device != "cpu":  # Leave dirt in the memory that the results will get.
    [dirt_like(result).to(device) for result in run("cpu")]"""
_ONE_MORE_OP = "torch.ones(1).to(device).neg().cpu()  # The error waits for the next op."


def reproducer(case: Case, case_id: str, record: Record) -> str:
    body = [
        line for name in _owners_first(case) for line in _build(name, case.tensors[name], record)
    ]
    watches = record.kind in ("input_changed", "out_of_bounds")
    if watches:
        owners = [name for name, tensor in case.tensors.items() if tensor.shares is None]
        pairs = ", ".join(f"{name!r}: {_storage(name, case.tensors[name])}" for name in owners)
        body += [f"storages = {{{pairs}}}"]
        body += ["before = {name: storage.cpu().clone() for name, storage in storages.items()}"]
    body += ["results = []"] if len(case.steps) > 1 else []
    body += [_DIRTYING] if record.uninitialised else []
    for step in case.steps:
        body += _call(case, step)
    body += [_ONE_MORE_OP] if record.detail.startswith(LATE) else []
    body += _alias_check(case) if record.kind == "wrong_alias" else []
    body += _storage_check(case) if watches else []
    policy = catalogue()[case.op].policy
    sources = definitions(function for step in case.steps for function in _functions(step))
    if policy.properties and record.kind == "wrong_value":
        sources = list(dict.fromkeys([*sources, *definitions([policy.properties])]))
        arguments = _arguments(case.step, suffix=".cpu()")
        body += [f"results = {policy.properties.__name__}([r.cpu() for r in results], {arguments})"]
    body += ["return [result.detach().cpu() for result in results]"]
    run = "def run(device):\n" + textwrap.indent("\n".join(body), "    ") + "\n"
    helpers = [source for name, source in HELPERS.items() if f"{name}(" in run]
    title = [f"{case.op}: {record.kind.replace('_', ' ')} ({case_id})", record.detail]
    title += [f"Seen on {record.device}: " + ", ".join(map(" ".join, record.versions.items()))]
    if record.simulated:
        title += ["That device is simulated. Run this file with `npufuzz sim FILE --fault NAME`."]
    comments = [f"# {line}" for text in title for line in textwrap.wrap(printable(text), 96)]
    # The first line is ours, since Python reads an encoding from a comment at the top.
    head = [
        '"""A reproducer from npufuzz.',
        "",
        'It fails while the bug is there."""',
        "",
        *comments,
    ]
    parts = [
        "\n".join([*head, "", *preamble(record, "\n".join([*helpers, *sources, run]))]),
        *helpers,
        *sources,
        run,
    ]
    return "\n\n\n".join(part.strip() for part in [*parts, "\n".join(_check(record))]) + "\n"


def _functions(step: Step) -> list[Function | None]:
    spec = catalogue()[step.op]
    called = [spec.inplace] if step.variant == "inplace" else [spec.function, spec.reference]
    return [*called, spec.policy.canonical]


def _variable(name: str) -> str:
    return f"{name}_" if name in _TAKEN or keyword.iskeyword(name) else name


def _storage(name: str, tensor: Tensor) -> str:
    return f"{name}_storage" if tensor.view else _variable(name)


def _owners_first(case: Case) -> list[str]:
    return sorted(case.tensors, key=lambda name: case.tensors[name].shares is not None)


def _values(tensor: Tensor) -> str:
    shape, dtype, values = tensor.stored_shape, f"dtype=torch.{tensor.dtype}", tensor.values
    if not isinstance(values, Recipe):
        numbers = [number(value) for value in shortest(values, tensor.dtype)]
        if len(numbers) == 1:
            return f"torch.full({shape}, {numbers[0]}, {dtype})"
        flat = f"torch.tensor([{', '.join(numbers)}], {dtype})"
        return flat if len(shape) == 1 else f"{flat}.reshape{shape}"
    planted = ", ".join(f"{place}: {number(value)}" for place, value in values.planted)
    bound = int if values.distribution == "integers" else float
    bounds = f"{bound(values.low)!r}, {bound(values.high)!r}"
    drawn = f"{values.distribution}_values({bounds}, seed={values.seed})"
    flat = f"take({stream_length(tensor)}, {drawn}, {{{planted}}}, torch.{tensor.dtype})"
    if values.window is None or not math.prod(shape):
        return f"{flat}.reshape({shape})"
    return f"{flat}.as_strided({shape}, {values.window.strides}, {values.window.offset}).clone()"


def _build(name: str, tensor: Tensor, record: Record) -> Iterator[str]:
    view, variable = tensor.view, _variable(name)
    storage = _storage(name, tensor)
    if tensor.shares is None:
        move = "" if tensor.host else ".to(device)"
        if view is None:
            yield f"{storage} = {_values(tensor)}{move}"
        else:
            guard = True if DTYPES[tensor.dtype].kind == "bool" else GUARD
            filled = f"{storage_shape(tensor)}, {guard}, dtype=torch.{tensor.dtype}"
            yield f"{storage} = torch.full({filled})"
            place = f"as_strided({tensor.stored_shape}, {view.strides}, {view.offset})"
            yield f"{storage}.{place}.copy_({_values(tensor)})"
            yield from [f"{storage} = {storage}{move}"] if move else []
        on_device = []
        if tensor.device_dtype:
            on_device.append(f"{storage} = {storage}.to(torch.{tensor.device_dtype})")
        if tensor.format and record.device_type == "npu":
            cast = f"torch_npu.npu_format_cast({storage}, {FORMATS[tensor.format].id})"
            on_device.append(f"{storage} = {cast}  # {tensor.format}")
        if on_device:
            yield 'if device != "cpu":'
            yield from (f"    {line}" for line in on_device)
    if view is not None:
        source = storage if tensor.shares is None else _variable(tensor.shares)
        yield f"{variable} = {source}.as_strided({tensor.shape}, {view.strides}, {view.offset})"
    if tensor.requires_grad:
        yield f"{variable} = {variable}.detach().requires_grad_()"


def _argument(argument: Argument, suffix: str) -> str:
    match argument:
        case Ref(name):
            return _variable(name) + suffix
        case Symbol(name):
            return name if name == "device" else f"torch.{name}"
        case tuple():
            items = [_argument(item, suffix) for item in argument]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        case float() | complex():
            return number(argument)
    return repr(argument)


def _arguments(step: Step, suffix: str = "") -> str:
    args = [_argument(argument, suffix) for argument in step.args]
    args += [f"{key}={_argument(value, suffix)}" for key, value in step.kwargs.items()]
    return ", ".join(args)


def _call(case: Case, step: Step) -> Iterator[str]:
    spec = catalogue()[step.op]
    function = source_of(
        spec.inplace if step.variant == "inplace" and spec.inplace else spec.function
    )
    if spec.reference is not None and step.variant != "inplace":
        function = f'({source_of(spec.reference)} if device == "cpu" else {function})'
    written = ", ".join(map(_variable, written_by(step)))
    out = f", out={written if len(step.out) == 1 else f'({written})'}" if step.out else ""
    outputs = "results" if len(case.steps) == 1 else "outputs"
    if written:
        yield f"{function}({_arguments(step)}{out})"
        yield f"{outputs} = [{written}]"
    else:
        yield f"{outputs} = as_list({function}({_arguments(step)}))"
    if canonical := spec.policy.canonical:
        yield f"{outputs} = as_list({canonical.__name__}(*(each.cpu() for each in {outputs})))"
    for place, name in enumerate(step.results):
        yield f"{_variable(name)} = {outputs}[{place}]"
    if step.variant == "backward":
        fed = {place: name for place, name in enumerate(step.upstream) if name is not None}
        pairs = ", ".join(f"({outputs}[{place}], {_variable(name)})" for place, name in fed.items())
        wanted = ", ".join(map(_variable, case.wanting_gradients(step)))
        yield f"{outputs} += gradients([{wanted}], [{pairs}])"
    if len(case.steps) > 1:
        yield "results += [output.clone() for output in outputs]"


def _alias_check(case: Case) -> Iterator[str]:
    yield "# A write to the inputs shows in a view, and not in a copy."
    for name, tensor in case.tensors.items():
        if tensor.shares is None:
            storage = _storage(name, tensor)
            yield f"{storage}.copy_(({storage}.cpu() == 0).to({storage}.dtype))"


def _storage_check(case: Case) -> Iterator[str]:
    yield "after = {name: storage.detach().cpu().clone() for name, storage in storages.items()}"
    for name in dict.fromkeys(name for step in case.steps for name in written_by(step)):
        if (tensor := case.tensors.get(name)) is None:
            continue
        owner, view = tensor.shares or name, tensor.view
        if view is None:
            yield f"before[{owner!r}] = after[{owner!r}]  # It may be written."
        else:
            place = f"as_strided({tensor.shape}, {view.strides}, {view.offset})"
            yield f"before[{owner!r}].{place}.copy_(after[{owner!r}].{place})  # It may be written."
    yield "torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)"


def _check(record: Record) -> Iterator[str]:
    device = repr(record.device_type)
    if record.kind == "missing_error":
        yield f"try:\n    run({device})\nexcept Exception as error:\n    print('rejected:', error)"
        yield 'else:\n    raise AssertionError("the device accepted input that the CPU rejects")'
        return
    if record.kind == "hang":
        yield f"faulthandler.dump_traceback_later({_HANG_TIMEOUT_S}, exit=True)"
    yield f'expected, got = run("cpu"), run({device})'
    yield 'print("cpu:   ", expected)\nprint("device:", got)'
    yield "assert [(t.shape, t.dtype) for t in got] == [(t.shape, t.dtype) for t in expected]"
    if spot := record.spot:
        yield f"value = got[{spot.output}][{spot.index}].item()"
        wanted = spot.number
        if wanted != wanted:
            yield 'assert value != value, f"expected nan, got {value}"'
        else:
            yield f"wanted = {number(wanted)}" + "  # computed in float64" * bool(spot.allowed)
            test = f"abs(value - wanted) <= {number(spot.allowed)}" if spot.allowed else ""
            test = test if test and abs(wanted) != math.inf else "value == wanted"
            yield f'assert {test}, f"expected {{wanted}}, got {{value}}"'
    elif record.kind in ("wrong_value", "wrong_gradient", "wrong_alias"):
        yield "torch.testing.assert_close(got, expected, equal_nan=True)"
    yield 'print("passed")'
