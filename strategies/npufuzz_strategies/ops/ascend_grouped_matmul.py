"""torch_npu's grouped matrix product, in which each expert multiplies its own rows."""

import itertools
from types import SimpleNamespace
from typing import Any

import torch

from npufuzz_strategies.model.case import Symbol
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.ascend import fused, promised, widened
from npufuzz_strategies.registry import Function, VendorOp
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor
from npufuzz_strategies.spec.policy import Policy

Tensors = tuple[torch.Tensor, ...]
# In a reproducer, this name is the package itself.
torch_npu = SimpleNamespace(npu_grouped_matmul=VendorOp("torch_npu", "npu_grouped_matmul"))
_FLOAT16, _FLOAT32 = DTYPES["float16"], DTYPES["float32"]
_HALVES = ("float16", "bfloat16")
_BIAS_DTYPES = {"float16": "float16", "bfloat16": "float32", "float32": "float32"}
_LONGEST_AXIS, _LONGEST_LIST, _MOST_STACKED = 65535, 128, 1024


def all_of_dtype(tensors: Tensors | None, *dtypes: torch.dtype) -> bool:
    """The oracle also runs a reference with every float in float64."""
    if any(dtype.is_floating_point for dtype in dtypes):
        dtypes = (*dtypes, torch.float64)
    return all(each.dtype in dtypes for each in tensors or ())


def sizes_of_groups(numbers: Any, form: int = 0) -> list[int]:
    """From running totals (form 0), from sizes (1), or from pairs of a group and its size (2)."""
    numbers = numbers.tolist() if isinstance(numbers, torch.Tensor) else list(numbers)
    promised(form in (0, 1, 2) and len(numbers) > (form == 1))
    if form == 0:
        numbers = [end - (numbers[n - 1] if n else 0) for n, end in enumerate(numbers)]
    if form == 2:
        promised(numbers == sorted(numbers, key=lambda pair: (pair[1] == 0, pair[0])))
        promised(sorted(group for group, _ in numbers) == list(range(len(numbers))))
        numbers = [size for _, size in sorted(numbers)]
    promised(all(type(size) is int and size >= 0 for size in numbers))
    return list(numbers)


def factors_of_groups(
    x: Tensors, weight: Tensors, sizes: list[int] | None, group_type: int | None, joined: bool
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    promised(all(each.numel() > 0 and max(each.shape[-2:]) < 65536 for each in (*x, *weight)))
    promised(len({each.ndim for each in x}) == len({each.ndim for each in weight}) == 1)
    promised(len(weight) <= 128 and len(sizes or ()) <= 1024 and group_type in (None, -1, 0, 2))
    if group_type == -1:
        promised(sizes is None and not joined and 2 <= x[0].ndim <= 6 and weight[0].ndim == 2)
        return list(zip(x, weight, strict=True))
    promised(x[0].ndim == 2 and len({each.shape for each in weight}) == 1)
    promised(joined or group_type is None)
    if len(x) > 1:
        promised(group_type == 0 and weight[0].ndim == 2)
        promised(sizes in (None, [len(each) for each in x]))
        return list(zip(x, weight, strict=True))
    promised(sizes is not None)
    rows = sizes or []
    if group_type == 2:
        promised(len(weight) == 1 and weight[0].ndim == 2)
        return list(zip(x[0].split(rows, 1), weight[0].split(rows), strict=True))
    promised(weight[0].ndim == (3 if len(weight) == 1 else 2))
    promised(group_type == 0 or (len(weight) > 1 and min(rows) > 0))
    return list(zip(x[0].split(rows), weight[0] if len(weight) == 1 else weight, strict=True))


def one_for_each_group(vectors: Tensors | None, weight: Tensors, groups: int) -> list[Any]:
    """A bias or a scale is stacked if the weights are."""
    if vectors is None:
        return [None] * groups
    promised([v.shape for v in vectors] == [(*w.shape[:-2], w.size(-1)) for w in weight])
    return list(vectors[0] if weight[0].ndim == 3 else vectors)


def plain_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Any = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    output_dtype: torch.dtype | None = None,
) -> list[torch.Tensor]:
    own, stacked = x[0].dtype, weight[0].ndim == 3
    promised(split_item in (0, 1, 2, 3) and all_of_dtype(x, own))
    promised(act_type == 0 or (act_type == 1 and per_token_scale is not None))
    promised((antiquant_scale is None) == (antiquant_offset is None))
    if isinstance(group_list, torch.Tensor):
        promised(group_type is not None and group_list.dtype == torch.int64)
    promised(group_type is not None or group_list_type == 0)
    if scale is not None:
        promised(stacked and antiquant_scale is None and all_of_dtype((*x, *weight), torch.int8))
        promised(all_of_dtype(bias, torch.int32) and all_of_dtype(per_token_scale, torch.float32))
        results = {torch.float32: torch.float16, torch.bfloat16: torch.bfloat16}
        promised(all_of_dtype(scale, *results))
        promised(output_dtype == results.get(scale[0].dtype, torch.float64))
    else:
        promised(per_token_scale is None and group_list_type != 2 and output_dtype in (None, own))
        promised(all_of_dtype(bias, own if own == torch.float16 else torch.float32))
        promised(all_of_dtype(weight, own if antiquant_scale is None else torch.int8))
        promised(all_of_dtype((*(antiquant_scale or ()), *(antiquant_offset or ())), own))
        takes_float32 = antiquant_scale is None and (stacked or group_type in (None, 2))
        promised(all_of_dtype(x, torch.float16, torch.bfloat16, *[torch.float32] * takes_float32))
        promised(antiquant_scale is None or (group_type == 0 and len(x) == 1))
        promised(bias is None or group_type != 2)
    sizes = None if group_list is None else sizes_of_groups(group_list, group_list_type)
    factors = factors_of_groups(x, weight, sizes, group_type, split_item > 1)
    vectors = (bias, scale, antiquant_scale, antiquant_offset)
    columns = [one_for_each_group(each, weight, len(factors)) for each in vectors]
    products = []
    for (left, right), shift, factor, step, zero in zip(factors, *columns, strict=True):
        # float64 holds every sum of products of int8.
        left = widened(left) if factor is None else left.double()
        right = right.to(left.dtype)
        product = left @ (right if step is None else (right + zero) * step)
        product = product if shift is None else product + shift
        products.append(product if factor is None else product * factor)
    if split_item > 1:
        products = [torch.stack(products) if group_type == 2 else torch.cat(products)]
    if per_token_scale is not None:
        promised([each.shape for each in per_token_scale] == [x[0].shape[:1]])
        products = [products[0] * per_token_scale[0].unsqueeze(1)]
    return [(each.relu() if act_type else each).to(output_dtype or own) for each in products]


def grouped_matmul(x: Tensors, weight: Tensors, **options: Any) -> Any:
    """The op reads strides as transposition, and takes only some. Its lists must be lists."""
    if options.get("group_type") == 2:
        x, weight = (x[0].mT.contiguous().mT,), (weight[0].contiguous(),)
    else:
        x = tuple(each.contiguous() for each in x)
    if len(weight) > 1 and not all(each.mT.is_contiguous() for each in weight):
        weight = tuple(each.contiguous() for each in weight)
    options = {key: list(v) if isinstance(v, tuple) else v for key, v in options.items()}
    if "group_type" in options and isinstance(options.get("group_list"), list):
        options["group_list"] = torch.tensor(options["group_list"]).to(x[0].device)
    return torch_npu.npu_grouped_matmul(list(x), list(weight), **options)


def _inner(x: Tensors, weight: Tensors, **options: Any) -> int:
    return max(each.size(-1) for each in x)


def _with_restored_weights(
    measure: Function, x: Tensors, weight: Tensors, options: dict[str, Any]
) -> torch.Tensor:
    """The magnitudes of `x`, times a measure of each shifted int8 weight and its scale."""
    parts = zip(weight, options["antiquant_offset"], options["antiquant_scale"], strict=True)
    measured = (measure(w + zero.unsqueeze(-2), step.unsqueeze(-2)) for w, zero, step in parts)
    grouping = {key: each for key, each in options.items() if key.startswith(("group", "split"))}
    sizes = x[0].nan_to_num(0, 0, 0).abs()
    return plain_grouped_matmul((sizes,), tuple(each.abs() for each in measured), **grouping)[0]


def _rounded_weights(e: float, x: Tensors, weight: Tensors, **options: Any) -> Any:
    """The matrix unit reads int8 weights only after they are restored to the dtype of `x`."""
    dtype = torch.float16 if e == _FLOAT16.eps else torch.bfloat16

    def error(shifted: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
        return (shifted.to(dtype) * step).to(dtype) - shifted * step

    restores = options.get("antiquant_scale") is not None
    return _with_restored_weights(error, x, weight, options) if restores else 0.0


def _some_order_overflows(x: Tensors, weight: Tensors, **options: Any) -> Any:
    """The oracle finds this by dropping the signs of floats, but int8 weights keep theirs."""
    restores = options.get("antiquant_scale") is not None
    return restores and _with_restored_weights(torch.mul, x, weight, options) > _FLOAT32.max


def ragged_ends(draw: Draw, total: int, groups: int) -> tuple[int, ...]:
    """Where each group ends. Any may be empty, and one may hold everything."""
    cuts: list[int] = []
    for _ in range(groups - 1):
        anywhere = draw.integer(0, total)
        cuts.append(draw.choice(*[anywhere] * 4, anywhere // 16 * 16, 0, total, *cuts[-1:]))
    return *sorted(cuts), total


def ends_argument(draw: Draw, ends: tuple[int, ...], dtype: str) -> tuple[int, ...] | Operand:
    """Mostly plain numbers, which can follow a size as it shrinks. A tensor gets layouts."""
    return (
        ends
        if draw.choice(True, True, True, False)
        else tensor(len(ends), dtype=dtype, values=ends)
    )


def _grouping(draw: Draw, ends: tuple[int, ...], *, sparse: bool = False) -> dict[str, Any]:
    sizes = tuple(end - start for start, end in itertools.pairwise((0, *ends)))
    form = draw.choice(None, None, *[1] * (len(ends) > 1), *[2] * sparse)
    group_list: tuple[int, ...] | Operand
    if form == 2:
        pairs = sorted(enumerate(sizes), key=lambda pair: pair[1] == 0)
        group_list = tensor(len(ends), 2, dtype="int64", values=tuple(itertools.chain(*pairs)))
    elif form == 1:
        group_list = tensor(len(ends), dtype="int64", values=sizes)
    else:
        group_list = ends_argument(draw, ends, "int64")
    return {"group_list": group_list, "group_list_type": form, "split_item": draw.choice(2, 3)}


def _sizes(draw: Draw) -> list[int]:
    return [min(max(size, 1), _LONGEST_AXIS) for size in draw.product_sizes()]


def _groups(draw: Draw, most: int) -> int:
    return max(draw.count(most=most), draw.choice(2, 3, 4))


def _floats(
    draw: Draw,
    lefts: list[tuple[int, ...]],
    rights: list[tuple[int, ...]],
    *,
    takes_float32: bool,
    **options: Any,
) -> Call:
    """The dtype of a bias is not always the case's, so a call that has one fixes them all."""
    biased, dtypes = draw.flag(), (*_HALVES, *["float32"] * takes_float32)
    dtype = draw.choice(*dtypes) if biased or not takes_float32 else None
    if biased and dtype:
        options["bias"] = [tensor(*w[:-2], w[-1], dtype=_BIAS_DTYPES[dtype]) for w in rights]
    x, weight = ([tensor(*shape, dtype=dtype) for shape in each] for each in (lefts, rights))
    return call(x, weight, **options)


def _stacked(draw: Draw) -> Call:
    groups = draw.choice(*[_groups(draw, _MOST_STACKED)] * 7, 1)
    rows, inner, columns = _sizes(draw)
    options = _grouping(draw, ragged_ends(draw, rows, groups))
    rights: list[tuple[int, ...]] = [(groups, inner, columns)]
    return _floats(draw, [(rows, inner)], rights, takes_float32=True, group_type=0, **options)


def _listed(draw: Draw) -> Call:
    groups, (rows, inner, columns) = _groups(draw, _LONGEST_LIST), _sizes(draw)
    ends, form = ragged_ends(draw, rows, groups), draw.choice("one x", "one x", "many x", "older")
    rights: list[tuple[int, ...]] = [(inner, columns)] * groups
    if form != "one x":
        # Nothing promises that these two take an empty group.
        ends = tuple(end + place + 1 for place, end in enumerate(ends))
    lefts: list[tuple[int, ...]] = [(ends[-1], inner)]
    if form == "older":
        split = draw.maybe(1, 2, 3)
        return _floats(draw, lefts, rights, takes_float32=True, group_list=ends, split_item=split)
    options = _grouping(draw, ends)
    if form == "many x":
        lefts = [(end - start, inner) for start, end in itertools.pairwise((0, *ends))]
        options = draw.choice({"split_item": options["split_item"]}, options)
    return _floats(draw, lefts, rights, takes_float32=False, group_type=0, **options)


def _unrelated(draw: Draw) -> Call:
    groups, largest = draw.count(most=_LONGEST_LIST), _sizes(draw)
    batch = draw.shape(max_rank=4, least=1)
    sizes = [[draw.choice(n, draw.integer(1, n)) for n in largest] for _ in range(groups)]
    lefts = [(*batch, rows, inner) for rows, inner, _ in sizes]
    rights = [tuple(each[1:]) for each in sizes]
    split = draw.maybe(1)
    return _floats(draw, lefts, rights, takes_float32=False, group_type=-1, split_item=split)


def _along_the_inner_axis(draw: Draw) -> Call:
    """This is how training gets the gradient of each expert's weight."""
    groups, (tokens, rows, columns) = _groups(draw, _MOST_STACKED), _sizes(draw)
    options = _grouping(draw, ragged_ends(draw, tokens, groups))
    return call([tensor(rows, tokens)], [tensor(tokens, columns)], group_type=2, **options)


def _int8_weights(draw: Draw) -> Call:
    groups, (rows, inner, columns) = _groups(draw, _LONGEST_LIST), _sizes(draw)
    dtype = draw.choice(*_HALVES)
    stacks: list[tuple[int, ...]] = [()] * groups if draw.flag() else [(groups,)]

    def vectors(dtype: str, within: tuple[float, float] | None = None) -> list[Operand]:
        return [tensor(*stack, columns, dtype=dtype, within=within) for stack in stacks]

    return call(
        [tensor(rows, inner, dtype=dtype)],
        [tensor(*stack, inner, columns, dtype="int8", within=(-128, 127)) for stack in stacks],
        bias=draw.maybe(vectors(_BIAS_DTYPES[dtype])),
        antiquant_scale=vectors(dtype, (2**-9, 2**-5)),
        antiquant_offset=vectors(dtype, (-8, 8)),
        group_type=0,
        **_grouping(draw, ragged_ends(draw, rows, groups)),
    )


def _int8(draw: Draw) -> Call:
    groups, (rows, inner, columns) = _groups(draw, _MOST_STACKED), _sizes(draw)
    dtype, scales = draw.choice(("float16", "float32"), ("bfloat16", "bfloat16"))
    per_token = draw.maybe([tensor(rows, dtype="float32", within=(2**-6, 2))])
    return call(
        [tensor(rows, inner, dtype="int8", within=(-128, 127))],
        [tensor(groups, inner, columns, dtype="int8", within=(-128, 127))],
        bias=draw.maybe([tensor(groups, columns, dtype="int32", within=(-(2**15), 2**15))]),
        scale=[tensor(groups, columns, dtype=scales, within=(2**-14, 2**-9))],
        per_token_scale=per_token,
        group_type=0,
        act_type=per_token and draw.maybe(1),
        output_dtype=Symbol(dtype),
        **_grouping(draw, ragged_ends(draw, rows, groups), sparse=True),
    )


@fused(
    plain_grouped_matmul,
    Policy(
        length=_inner,
        sums="plain",
        unit="matmul",
        term=_rounded_weights,
        undefined=_some_order_overflows,
    ),
    grouped_matmul,
    params="x weight",
    backward=False,
    common=True,
)
def npu_grouped_matmul(draw: Draw) -> Call:
    usual = (_stacked, _listed, _int8)
    return draw.choice(*usual, *usual, _unrelated, _along_the_inner_axis, _int8_weights)(draw)
