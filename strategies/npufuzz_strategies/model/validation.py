"""Check that a case which was not generated here is well formed, before anything is allocated."""

import math
from collections.abc import Collection

from npufuzz_strategies.model.autocast import AUTOCAST_OPS, HALVES
from npufuzz_strategies.model.case import Case, Number, Recipe, Step, Symbol, Tensor, leaves
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import (
    FORMATS,
    format_named,
    is_vendor_format,
    padded_elements,
)
from npufuzz_strategies.model.huge import MAX_SMALL_ELEMENTS
from npufuzz_strategies.model.layouts import reach, storage_shape
from npufuzz_strategies.model.lifecycles.tables import TABLES, NoSuchAction, framework_of
from npufuzz_strategies.model.symbols import SYMBOLS
from npufuzz_strategies.model.values import stream_length

MAX_CASE_ELEMENTS = 1 << 27
MAX_REPEATS = 1 << 20
_MAX_PAST = 1 << 40
_MAX_RANK = 16
_MAX_BINADE = 1100


class MalformedCase(ValueError):
    pass


def validate(case: Case) -> None:
    _require(bool(case.steps), "the case has no steps")
    if case.op in TABLES or any(step.action for step in case.steps):
        _check_lifecycle(case)
    total = 0
    for name, tensor in case.tensors.items():
        try:
            _check_geometry(tensor)
            _check_values(tensor)
            _check_huge(tensor)
        except MalformedCase as error:
            raise MalformedCase(f"tensor {name!r}: {error}") from None
        # Sizes are multiplied as if none were 0: an empty input can still make a huge output.
        spanned = math.prod(size or 1 for size in tensor.shape)
        stored = padded_elements(storage_shape(tensor), tensor.format)
        total += max(spanned, stored, stream_length(tensor))
    _require(
        total <= MAX_CASE_ELEMENTS,
        f"the case holds {total:,} elements, and the limit is {MAX_CASE_ELEMENTS:,}",
    )
    for name, tensor in case.tensors.items():
        if tensor.shares is not None:
            _check_sharing(name, tensor, case.tensors.get(tensor.shares))
    if case.is_huge:
        _check_huge_case(case)
    _check_repeats(case)
    defined = set(case.tensors)
    for step in case.steps:
        _check_step(step, defined, case.tensors)
        defined.update(step.results)


def _check_repeats(case: Case) -> None:
    if any(step.repeats for step in case.steps):
        repeats = case.step.repeats
        _require(0 <= repeats <= MAX_REPEATS, f"`repeats` must be from 0 to {MAX_REPEATS:,}")
        plain = len(case.steps) == 1 and case.kind == "calls" and not case.is_huge
        _require(plain, "`repeats` goes with a single call that is not huge")


def _check_lifecycle(case: Case) -> None:
    _one_of("lifecycle", case.op, TABLES)
    _require(not case.tensors, "a lifecycle makes its own tensors")
    for step in case.steps:
        _require(step.op == case.op, f"{step.op} cannot be a step of {case.op}")
        _require(not step.args and step.variant == "functional", "an action has only `kwargs`")
    results = [name for step in case.steps for name in step.results]
    _require(len(set(results)) == len(results), "two results have one name")
    try:
        framework_of(case)
    except NoSuchAction as error:
        raise MalformedCase(str(error)) from None


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise MalformedCase(problem)


def _one_of(what: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise MalformedCase(f"unknown {what} {name!r}: choose from {', '.join(known)}")


def _check_geometry(tensor: Tensor) -> None:
    _one_of("dtype", tensor.dtype, DTYPES)
    _one_of("dtype", tensor.device_dtype, DTYPES)
    if not is_vendor_format(tensor.format or ""):
        _one_of("format", tensor.format, FORMATS)
    rank = len(tensor.shape)
    _require(rank <= _MAX_RANK, f"rank {rank} is past the limit of {_MAX_RANK}")
    _require(min(tensor.shape, default=0) >= 0, "a size is negative")
    if view := tensor.view:
        _require(len(view.strides) == rank, f"it needs {rank} strides")
        _require(min(*view.strides, view.offset, view.tail) >= 0, "its view has a negative number")
    _require(all(0 <= axis < rank for axis in tensor.dynamic), "a dynamic axis is none of its own")
    _require(not (tensor.dynamic and tensor.constant), "a constant has no dynamic axis")
    if tensor.format is not None:
        _require(not tensor.host, "a host tensor has no storage format")
        _require(
            rank in format_named(tensor.format).ranks, f"{tensor.format} cannot hold rank {rank}"
        )
    _require(DTYPES[tensor.dtype].inexact or not tensor.requires_grad, "it can have no gradient")


def _check_values(tensor: Tensor) -> None:
    values, info = tensor.values, DTYPES[tensor.dtype]
    if isinstance(values, Recipe):
        span = values.high - values.low
        _require(0 <= span < math.inf, "its recipe needs finite bounds, with low <= high")
        _require(0 <= values.seed < 2**32, "its recipe's seed must fit 32 unsigned bits")
        _require(all(place >= 0 for place, _ in values.planted), "a planted place is negative")
        numbers: list[Number] = [value for _, value in values.planted]
        if values.distribution == "integers":
            whole = isinstance(values.low, int) and isinstance(values.high, int)
            fits = span < 2**63 and values.low >= -(2**63) and values.high < 2**63
            _require(whole and fits, "its recipe needs bounds that are 64-bit integers")
            numbers += [values.low, values.high]
        else:
            _require(info.inexact, f"{tensor.dtype} needs the distribution 'integers'")
        if values.distribution == "binades":
            _require(max(-values.low, values.high) < _MAX_BINADE, "its exponents are too large")
        if window := values.window:
            _require(len(window.strides) == len(tensor.shape), "its window has the wrong rank")
            _require(min((*window.strides, window.offset)) >= 0, "its window is negative")
    else:
        count = math.prod(tensor.stored_shape)
        _require(len(values) in (1, count), f"it needs 1 or {count} values, not {len(values)}")
        numbers = list(values)
    for number in numbers:
        if isinstance(number, complex):
            fits = info.kind == "complex"
        elif info.inexact:
            fits = isinstance(number, float) or abs(number) <= DTYPES["float64"].max
        else:
            fits = isinstance(number, int) and info.min <= number <= info.max
        _require(fits, f"{tensor.dtype} cannot hold {number!r}")


def _check_huge(tensor: Tensor) -> None:
    if (mark := tensor.huge) is None:
        return
    _require(0 < mark.past <= _MAX_PAST, f"`past` must be from 1 to {_MAX_PAST:,}")
    _require(mark.fill in (0, 1), "`fill` must be 0 or 1")
    _require(tensor.elements > 0, "an empty tensor cannot be huge")
    _require(
        not (tensor.view or tensor.host), "a huge tensor has no `view`, and is not on the host"
    )
    if mark.how in ("stride", "padded"):
        _require(0 <= mark.axis < len(tensor.shape), "its huge axis is none of its own")
        spread = tensor.shape[mark.axis] > 1
        _require(spread or mark.how == "padded", "a giant stride needs a size of 2 or more")
    if mark.how == "shifted":
        _require(DTYPES[tensor.dtype].kind == "int", "only indices can be shifted")


def _check_huge_case(case: Case) -> None:
    """Its memory is checked where it runs, since the limit is the user's."""
    tensors = case.tensors.values()
    kinds = {tensor.huge.how for tensor in tensors if tensor.huge}
    _require(len(case.steps) == 1, "a huge case has one step")
    _require(
        all(tensor.elements <= MAX_SMALL_ELEMENTS for tensor in tensors),
        f"in a huge case, a `shape` holds at most {MAX_SMALL_ELEMENTS:,} elements",
    )
    _require(len({t.huge.past for t in tensors if t.huge}) == 1, "its tensors differ in `past`")
    _require(
        kinds <= {"offset", "stride"} or kinds - {"shifted"} == {"padded"},
        "`shifted` goes with `padded`, and neither goes with `offset` or `stride`",
    )
    _require(
        not any(tensor.format or tensor.shares or tensor.device_dtype for tensor in tensors),
        "a huge case has no `format`, `shares` or `device_dtype`",
    )


def _check_sharing(name: str, tensor: Tensor, owner: Tensor | None) -> None:
    if owner is None or owner.shares is not None or tensor.view is None:
        raise MalformedCase(f"tensor {name!r} needs a view, and a tensor that owns its storage")
    end = tensor.view.offset + reach(tensor.shape, tensor.view.strides)
    _require(end <= math.prod(storage_shape(owner)), f"tensor {name!r} ends outside its storage")
    _require(tensor.dtype == owner.dtype, f"tensor {name!r} differs in dtype from its storage")


def _check_step(step: Step, defined: Collection[str], inputs: Collection[str]) -> None:
    for name in step.operands():
        _one_of("tensor", name, defined)
    for name in step.companions():
        _one_of("tensor", name, inputs)
    for leaf in leaves((*step.args, *step.kwargs.values())):
        if isinstance(leaf, Symbol):
            _one_of("torch name", leaf.name, SYMBOLS)
    _require(bool(step.out) == (step.variant == "out"), "`out` goes with the variant 'out'")
    _require(
        any(step.upstream) == (step.variant == "backward"),
        "`upstream` goes with the variant 'backward'",
    )
    _require(step.variant != "inplace" or bool(step.args), "an in-place step needs an argument")
    _check_mode(step)


def _check_mode(step: Step) -> None:
    if step.mode in HALVES:
        _require(step.op in AUTOCAST_OPS, f"autocast is not checked for {step.op}")
        fits = step.variant in ("functional", "backward")
    elif step.mode == "aliased_out":
        fits = len(step.out) == 1 and step.out[0] in step.operands()
    else:
        fits = step.variant == ("out" if step.mode == "cast_out" else "backward")
    _require(fits or step.mode is None, f"the mode {step.mode} does not suit this step")
