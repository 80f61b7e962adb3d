"""Finding and counting values. Many of these results have a shape that depends on the values."""

import math
from typing import Any

import torch

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import EVERY, INTEGERS, NUMBERS, REALS
from npufuzz_strategies.ops.reductions import truths
from npufuzz_strategies.ops.sorting import in_range
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.index_operands import MOST_LITERALS, few_values, lone
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("searching", backward=False)


@op(torch.nonzero, policy=EXACT, dtypes=EVERY)
def nonzero(draw: Draw) -> Call:
    return call(truths(draw, draw.shape()), as_tuple=draw.choice(None, None, None, True))


def _search(
    draw: Draw, shape: Shape, sought: Shape, *, shuffled: bool = False
) -> tuple[Operand, Operand, Operand | None]:
    """Sorted rows, values to look for in them, and the rows' sorter if they are shuffled."""
    count, length = math.prod(shape), shape[-1]
    if not 0 < count <= MOST_LITERALS:
        steps = Operand(shape, within=(2, 2), planted=((0, 0), (max(count - 1, 1), 3)))
        return steps, tensor(*sought), None
    random = draw.random()
    # Above these, a kernel that compares in a narrower dtype no longer tells neighbours apart.
    low = draw.choice(0, 0, 0, 0, 0, 0, 2**24, 2**32, 2**53)
    high, dtype = low + draw.choice(3, 9, 120), "int64" if low else None
    rows = [random.choices(range(low, high), k=length) for _ in range(count // length)]
    order = tuple(place for row in rows for place in sorted(range(length), key=row.__getitem__))
    values = tuple(value for row in rows for value in (row if shuffled else sorted(row)))
    return (
        tensor(*shape, dtype=dtype, values=values),
        tensor(*sought, dtype=dtype, usually=(low - 1, high), own_dtype=not low and draw.flag()),
        tensor(*shape, dtype="int64", values=order) if shuffled else None,
    )


def _unsorted(rows: torch.Tensor, *args: Any, sorter: Any = None, **kwargs: Any) -> bool:
    rows = rows if sorter is None else rows.gather(-1, sorter)
    return not (rows[..., :-1] <= rows[..., 1:]).all()


@op(
    torch.searchsorted,
    policy=Policy(exact=True, undefined=_unsorted),
    dtypes=NUMBERS,
    params="sorted_sequence input",
    out=True,
)
def searchsorted(draw: Draw) -> Call:
    shape = draw.shape(min_rank=1, max_rank=4)
    sought = (*shape[:-1], draw.size()) if len(shape) > 1 else draw.shape()
    rows, input, sorter = _search(draw, shape, sought, shuffled=draw.choice(False, False, True))
    side: dict[str, Any] = draw.choice({}, {}, {"right": True}, {"side": "right"}, {"side": "left"})
    number = len(shape) == 1 and draw.choice(False, False, False, True)
    return call(
        rows,
        Scalar(promoting=True) if number else input,
        out_int32=draw.maybe(True),
        sorter=sorter,
        **side,
    )


@op(
    torch.bucketize,
    policy=Policy(exact=True, undefined=lambda input, boundaries, **kwargs: _unsorted(boundaries)),
    dtypes=NUMBERS,
    params="input boundaries",
    out=True,
)
def bucketize(draw: Draw) -> Call:
    boundaries, input, _ = _search(draw, (draw.size(),), draw.shape())
    sought = draw.choice(*[input] * 7, Scalar(promoting=True))
    return call(sought, boundaries, out_int32=draw.maybe(True), right=draw.maybe(True))


def _repeating(draw: Draw) -> tuple[Operand, dict[str, Any]]:
    dim = None
    if draw.choice(False, False, True):
        shape = draw.shape(min_rank=1, least=1)
        dim = draw.dim(shape)
        # The CPU makes a tensor of each slice. Slices that hold NaN have no order.
        shape = tuple(min(size, 1025) if size == shape[dim] else size for size in shape)
        input = few_values(draw, shape) if draw.flag() else tensor(*shape, within=(-2, 2))
    else:
        shape = draw.shape()
        input = tensor(*shape) if draw.choice(True, True, False) else few_values(draw, shape)
    return input, {
        "return_inverse": draw.maybe(True),
        "return_counts": draw.maybe(True),
        "dim": dim,
    }


def unique_by_property(
    outputs: list[torch.Tensor],
    input: torch.Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> list[torch.Tensor]:
    """NaNs are all distinct, and come in any order. So does everything, if unsorted."""
    if dim is not None or not input.numel():
        return outputs
    values = outputs[0]
    order = torch.arange(len(values)) if sorted else values.argsort()
    found = [values[order]]
    if return_inverse:
        found += [in_range(values, 0, outputs[1]), values[outputs[1].clamp(0, len(values) - 1)]]
    return [*found, outputs[-1][order]] if return_counts else found


@op(
    torch.unique,
    name="unique",
    policy=Policy(exact=True, properties=unique_by_property),
    dtypes=REALS,
    aten="_unique2 unique_dim",
)
def unique(draw: Draw) -> Call:
    input, options = _repeating(draw)
    return call(input, sorted=draw.maybe(False) if options["dim"] is None else None, **options)


@op(torch.unique_consecutive, name="unique_consecutive", policy=EXACT, dtypes=REALS)
def unique_consecutive(draw: Draw) -> Call:
    input, options = _repeating(draw)
    return call(input, **options)


@op(torch.bincount, policy=Policy(length=lambda input, **kwargs: input.numel()), dtypes=INTEGERS)
def bincount(draw: Draw) -> Call:
    count, bins = draw.size(), draw.size(least=1)
    return call(
        tensor(count, within=(draw.choice(0, 0, bins - 1), bins - 1)),
        weights=draw.maybe(tensor(count, dtype="float32")),
        minlength=draw.maybe(0, 1, bins, bins + 3),
    )


def _repeats(*operands: Any, assume_unique: bool = False, **kwargs: Any) -> bool:
    tensors = map(torch.as_tensor, operands)
    return assume_unique and any(each.unique().numel() < each.numel() for each in tensors)


@op(
    torch.isin,
    policy=Policy(exact=True, undefined=_repeats),
    dtypes=NUMBERS,
    params="elements test_elements",
    out=True,
)
def isin(draw: Draw) -> Call:
    invert, form = draw.maybe(True), draw.choice("any", "any", "lone", "unique", "number")
    if form == "unique":
        random = draw.random()
        drawn = [tuple(random.sample(range(100), draw.size(least=1, most=100))) for _ in range(2)]
        operands = [tensor(len(values), values=values) for values in drawn]
        return call(*operands, assume_unique=True, invert=invert)
    elements = tensor(*draw.shape())
    if form == "number":
        return call(*draw.choice((elements, Scalar()), (Scalar(), elements)), invert=invert)
    shape = draw.shape(max_rank=2)
    tests = lone(draw, shape) if form == "lone" else tensor(*shape, own_dtype=draw.flag())
    return call(elements, draw.choice(tests, tests, tests, elements), invert=invert)
