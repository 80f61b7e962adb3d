"""torch_npu's fused matrix products, by other formulas than the catalogue's references."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from npufuzz.sim.fused import _require, _widened
from npufuzz.sim.fused_chips import needs_a2_or_later, only_defaults

Tensors = Sequence[Tensor]
# float32 holds a sum of this many products of int8.
_EXACT_TERMS = 1024
_TOP_19_BITS = -(1 << 13)
_INT9 = (-256, 255)


def _int32_product(left: Tensor, right: Tensor) -> Tensor:
    _require(left.dtype == right.dtype == torch.int8, "Both factors must be DT_INT8.")
    _require(left.size(-1) == right.size(-2), "The inner sizes differ.")
    tiles = zip(left.split(_EXACT_TERMS, -1), right.split(_EXACT_TERMS, -2), strict=True)
    sums: list[Tensor] = [(a.float() @ b.float()).int() for a, b in tiles]
    return sum(sums[1:], sums[0])


def _spans(group_list: Tensor | Sequence[int], form: int | None) -> dict[int, slice]:
    """Each expert's part of the grouped axis."""
    numbers = torch.as_tensor(group_list).cpu()
    experts = numbers[:, 0].tolist() if form == 2 else range(len(numbers))
    ends = (numbers[:, 1] if form == 2 else numbers).cumsum(0) if form else numbers
    bounds = list(itertools.pairwise((0, *ends.tolist())))
    _require(all(start <= end for start, end in bounds), "A group has a negative size.")
    return dict(zip(experts, itertools.starmap(slice, bounds), strict=True))


@torch.no_grad()
def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    offset: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    activation_input: Tensors | None = None,
    activation_quant_scale: Tensors | None = None,
    activation_quant_offset: Tensors | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: torch.dtype | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> list[Tensor]:
    op, dtype = "grouped_matmul", output_dtype or x[0].dtype
    needs_a2_or_later(op)
    only_defaults(op, offset, activation_input, activation_quant_scale, activation_quant_offset)
    only_defaults(op, x_dtype, weight_dtype, scale_dtype, per_token_scale_dtype)
    if act_type > 1 or not dtype.is_floating_point:
        raise NotImplementedError(f"the software NPU's {op} has only ReLU, and float results")
    older = isinstance(group_list, Sequence)
    _require(older == (group_type is None), "group_type goes with a group_list that is a tensor.")
    stacked = weight[0].dim() == 3

    def of(tensors: Tensors, expert: int) -> Tensor:
        return tensors[0][expert] if stacked else tensors[expert]

    def product(rows: Tensor, expert: int) -> Tensor:
        own = of(weight, expert)
        if scale:
            total = _int32_product(rows, own)
            return (total + of(bias, expert) if bias else total).float() * of(scale, expert).float()
        if antiquant_scale and antiquant_offset:
            own = (own.to(dtype) + of(antiquant_offset, expert)) * of(antiquant_scale, expert)
        total = (_widened(op, own).mT @ _widened(op, rows).mT).mT
        return of(bias, expert).float() + total if bias else total

    if len(x) > 1 or group_list is None:
        _require(len(x) == len(weight) and not stacked, "Each x needs its own weight.")
        results = [product(rows, expert) for expert, rows in enumerate(x)]
    else:
        spans = _spans(group_list, group_list_type)
        length = x[0].size(1 if group_type == 2 else 0)
        _require([*spans.values()][-1].stop == length, "group_list must cover all of x.")
        if group_type == 2:
            left, right = _widened(op, x[0]), _widened(op, weight[0])
            sums = left.new_zeros(len(spans), left.size(0), right.size(1))
            for expert, span in spans.items():
                if span.stop > span.start:
                    sums[expert] = (right[span].mT @ left[:, span].mT).mT
            return [sums.to(dtype)]
        busy = {n: span for n, span in spans.items() if span.stop > span.start or split_item < 2}
        results = [product(x[0][span], expert) for expert, span in busy.items()]
    if split_item > 1:
        results = [torch.cat(results)]
    if per_token_scale:
        results = [per_token_scale[0][:, None] * results[0]]
    return [(each.clamp_min(0) if act_type else each).to(dtype).contiguous() for each in results]


@torch.no_grad()
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    scale_dtype: int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    op, dtype = "quant_matmul", output_dtype or torch.int8
    needs_a2_or_later(op)
    only_defaults(op, x1_dtype, x2_dtype, pertoken_scale_dtype, scale_dtype, group_sizes, y_scale)
    _require(scale.is_floating_point(), "A packed scale is not implemented.")
    total, factor = _int32_product(x1, x2), _widened(op, scale)
    if bias is not None and bias.dtype == torch.int32:
        total, bias = total + bias, None
    if dtype == torch.int32:
        return total
    if pertoken_scale is not None:
        factor = _widened(op, pertoken_scale)[:, None] * factor
    elif dtype != torch.bfloat16:
        # The matrix unit scales these itself, with a factor of 19 bits.
        factor = (factor.contiguous().view(torch.int32) & _TOP_19_BITS).view(torch.float32)
    scaled = factor * total.float()
    if dtype != torch.int8:
        return (scaled if bias is None else bias.float() + scaled).to(dtype)
    steps = (scaled.abs() + 0.5).floor().copysign(scaled).clamp(*_INT9)
    if offset is not None:
        steps = steps + offset.round().clamp(*_INT9)
    return steps.clamp(-128, 127).to(dtype)


@torch.no_grad()
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int = 1,
) -> Tensor:
    op = "transpose_batch_mat_mul"
    needs_a2_or_later(op)
    only_defaults(op, bias, scale)
    order, others = [*(perm_x1 or (0, 1, 2))], [*(perm_x2 or (0, 1, 2)), *(perm_y or (1, 0, 2))]
    _require(order in ([0, 1, 2], [1, 0, 2]), "perm_x1 may swap only the first two axes.")
    _require(others == [0, 1, 2, 1, 0, 2], "perm_x2 and perm_y have one value each.")
    _require(weight.size(1) % 16 == weight.size(2) % 16 == 0, "K and N must be multiples of 16.")
    # Batch, columns, rows: the parts of a split are then neighbours.
    product = _widened(op, weight).mT @ _widened(op, input).permute(order).mT
    if batch_split_factor == 1:
        return product.permute(2, 0, 1).to(input.dtype).contiguous()
    parts = product.reshape(batch_split_factor, -1, product.size(2))
    return parts.mT.to(input.dtype).contiguous()
