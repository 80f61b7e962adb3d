"""torch_npu's int8 matrix product, and its product of transposed batches."""

import math
from typing import Any

import torch

from npufuzz_strategies.model.case import Symbol
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.ascend import fused, promised, widened
from npufuzz_strategies.ops.ascend_grouped_matmul import all_of_dtype
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

_FLOAT32 = DTYPES["float32"]
_LONGEST_AXIS = 65535


def integer_product(x1: torch.Tensor, x2: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """In float64, which holds it exactly. A bias of floats is added later."""
    total = x1.double() @ x2.double()
    return total if bias is None or bias.is_floating_point() else total + bias


def cut_to_19_bits(scale: torch.Tensor) -> torch.Tensor:
    """For an int8 result the scale is packed first, and keeps 10 bits of its mantissa."""
    fraction, exponent = scale.double().frexp()
    return torch.ldexp((fraction * 2048).trunc() / 2048, exponent)


def plain_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    offset: torch.Tensor | None = None,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    dtype, columns = output_dtype or torch.int8, x2.size(-1)
    for each in (x1, x2):
        promised(each.dtype == torch.int8 and each.numel() > 0)
        promised(2 <= each.ndim <= 6 and each.size(-1) < 65536)
    promised(dtype in (torch.int8, torch.int32, torch.float16, torch.bfloat16, torch.float64))
    scales = [torch.float32] + [torch.bfloat16] * (dtype in (torch.bfloat16, torch.int32))
    promised(all_of_dtype((scale,), *scales) and scale.shape in ((1,), (columns,)))
    if offset is not None:
        promised(dtype == torch.int8 and all_of_dtype((offset,), torch.float32))
        promised(offset.shape in ((1,), (columns,)) and bool((offset.abs() <= 127).all()))
    if pertoken_scale is not None:
        promised(dtype.is_floating_point and all_of_dtype((pertoken_scale,), torch.float32))
        promised(pertoken_scale.shape == (x1.size(-2),))
    total = integer_product(x1, x2, bias)
    if bias is not None:
        batches = [len(each) for each in (x1, x2) if each.ndim == 3]
        of_each_batch = bias.shape == (max(batches, default=0), 1, columns)
        promised(bias.shape == (columns,) or (of_each_batch and total.ndim == 3))
        biases = [torch.int32] + [torch.float32] * (pertoken_scale is not None)
        if dtype in (torch.bfloat16, torch.float64):
            biases = [torch.int32, torch.float32, torch.bfloat16]
        promised(all_of_dtype((bias,), *biases))
    if dtype == torch.int32:
        # The manual does not say whether this result is scaled.
        promised(bool((scale == 1).all()))
        return total.to(dtype)
    if dtype == torch.int8:
        promised(bool(scale.isfinite().all()))
        steps = (total * cut_to_19_bits(scale)).round() + (0 if offset is None else offset.round())
        return steps.clamp(-128, 127).to(dtype)
    total = total * scale * (1 if pertoken_scale is None else pertoken_scale.unsqueeze(1))
    return (total + bias if bias is not None and bias.is_floating_point() else total).to(dtype)


def _unrounded(x1: torch.Tensor, x2: torch.Tensor, scale: torch.Tensor, **options: Any) -> Any:
    total, offset = integer_product(x1, x2, options.get("bias")), options.get("offset")
    if options.get("output_dtype") == torch.int32:
        return total.new_full((), math.nan)  # Nothing is rounded, so nothing is excused.
    steps = total * cut_to_19_bits(scale)
    # float32 may turn this product into a tie, however small the offset then makes it.
    tie = steps.floor() + 0.5
    steps = torch.where((steps - tie).abs() <= _FLOAT32.eps * steps.abs(), tie, steps)
    return (steps + (0 if offset is None else offset.round())).clamp(-128, 127)


def _offset_is_a_tie(*factors: torch.Tensor, **options: Any) -> Any:
    """The offset is rounded on its own, and the manual does not say which way."""
    offset = options.get("offset")
    return False if offset is None else offset.frac().abs() == 0.5


@fused(
    plain_quant_matmul,
    # The sum is exact. What is rounded is its product with two scales, and a bias.
    Policy(quantised=_unrounded, undefined=_offset_is_a_tie),
    params="x1 x2 scale",
    dtypes=("int8",),
    backward=False,
    common=True,
)
def npu_quant_matmul(draw: Draw) -> Call:
    rows, inner, columns = (min(max(size, 1), _LONGEST_AXIS) for size in draw.product_sizes())
    batch = draw.shape(max_rank=draw.choice(0, 1, 1, 4), least=1)
    batches = draw.choice((batch, draw.broadcastable(batch)), (batch, ()), ((), batch))
    result = draw.choice(None, "float16", "float16", "bfloat16", "bfloat16", "int32")
    # Equal values give the largest sums.
    low, high = draw.choice((-128, 127), (-128, 127), (-4, 4), (127, 127), (-128, -128))
    # Most results then fit int8, and a few saturate.
    typical = low * low * (inner if low == high else math.sqrt(inner) / 3)
    largest = draw.choice(8, 64, 256) / typical
    rounds = result in ("float16", "bfloat16")
    per_token = draw.maybe(tensor(rows, dtype="float32", within=(2**-6, 2))) if rounds else None
    halves = ["bfloat16"] * (result == "bfloat16")
    scale = tensor(
        draw.choice(columns, columns, 1),
        dtype=draw.choice("float32", *halves),
        within=(1, 1) if result == "int32" else (draw.choice(largest / 16, -largest), largest),
    )
    offset = tensor(draw.choice(columns, 1), dtype="float32", within=(-100, 100))
    dtype = draw.choice("int32", *["float32"] * bool(halves or per_token), *halves)
    bias = tensor(
        *draw.choice((), (*batch, 1) if len(batch) == 1 else ()),
        columns,
        dtype=dtype,
        within=(-(2**15), 2**15) if dtype == "int32" else None,
    )
    return call(
        tensor(*batches[0], rows, inner, within=(low, high)),
        tensor(*batches[1], inner, columns, within=(low, high)),
        scale,
        offset=None if result else draw.maybe(offset),
        pertoken_scale=per_token,
        bias=draw.maybe(bias),
        output_dtype=result and Symbol(result),
    )


def plain_transpose_batchmatmul(
    input: torch.Tensor,
    weight: torch.Tensor,
    *,
    perm_x1: tuple[int, ...] | None = None,
    perm_x2: tuple[int, ...] | None = None,
    perm_y: tuple[int, ...] | None = None,
    batch_split_factor: int = 1,
) -> torch.Tensor:
    promised(perm_x1 in (None, (0, 1, 2), (1, 0, 2)))
    promised(perm_x2 in (None, (0, 1, 2)) and perm_y in (None, (1, 0, 2)))
    promised(input.ndim == weight.ndim == 3 and input.dtype == weight.dtype)
    promised(input.numel() > 0 and weight.numel() > 0 and max(weight.shape) < 65536)
    (batch, inner, columns), swapped = weight.shape, perm_x1 == (1, 0, 2)
    promised(input.size(int(swapped)) == batch and input.size(2) == inner)
    promised(inner % 16 == columns % 16 == 0 and not (swapped and batch * inner > 65535))
    parts = batch_split_factor
    promised(parts > 0 and batch % parts == columns % parts == 0)
    equation = "mbk,bkn->mbn" if swapped else "bmk,bkn->mbn"
    result = torch.einsum(equation, widened(input), widened(weight)).to(input.dtype)
    return result if parts == 1 else torch.stack(result.flatten(1).chunk(parts, 1))


@fused(
    plain_transpose_batchmatmul,
    Policy(length=lambda input, *args, **kwargs: input.size(-1), sums="plain", unit="matmul"),
    params="input weight",
    backward=False,
)
def npu_transpose_batchmatmul(draw: Draw) -> Call:
    parts = draw.factor(1, 1, 1, 2, 4)
    batch = parts * draw.factor(1, 2, 3, 5, 16)
    inner = draw.size(least=16, most=_LONGEST_AXIS // batch, role="head") // 16 * 16
    columns = draw.size(least=16, most=_LONGEST_AXIS, role="head") // 16 * 16
    rows = draw.size_apart_from(min(inner, columns), least=draw.choice(1, 2, 17), role="tokens")
    order = draw.choice(None, (0, 1, 2), (1, 0, 2), (1, 0, 2))
    return call(
        tensor(*((rows, batch) if order == (1, 0, 2) else (batch, rows)), inner),
        tensor(batch, inner, columns),
        perm_x1=order,
        perm_x2=draw.maybe((0, 1, 2)),
        perm_y=draw.maybe((1, 0, 2)),
        batch_split_factor=parts if parts > 1 else None,
    )
