"""torch_npu's microscaling (MX) quantisers: each block shares a scale that is a power of two.

Dividing by it is exact, so every element has one right result.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.ascend import fused, promised
from npufuzz_strategies.ops.ascend_block_quant import blocked_size, in_blocks, over_elements
from npufuzz_strategies.ops.ascend_grouped_matmul import ends_argument, ragged_ends, sizes_of_groups
from npufuzz_strategies.registry import Function, Strategy, VendorOp
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

# In a reproducer, this name is the package itself.
torch_npu = SimpleNamespace(
    npu_grouped_dynamic_mx_quant=VendorOp("torch_npu", "npu_grouped_dynamic_mx_quant")
)
_FLOAT32 = DTYPES["float32"]
_BLOCK, _LEAST_EXPONENT = 32, -127
# An element costs about twenty passes in float64.
_MOST_ELEMENTS = 1 << 20
_E2M1, _E1M2 = 296, 297
# Each float8 has a number of torch's, and one of torch_npu's.
_E5M2, _E4M3 = (23, 291), (24, 292)


def mx_format(dst_type: int) -> tuple[torch.dtype, int, int, float]:
    """How it is stored, the bits of its mantissa, its least normal exponent and largest value."""
    promised(dst_type in (23, 24, 291, 292, 296, 297))
    if dst_type in (23, 291):
        return torch.float8_e5m2, 2, -14, 57344
    if dst_type in (24, 292):
        return torch.float8_e4m3fn, 3, -6, 448
    return (torch.uint8, 1, 0, 6) if dst_type == 296 else (torch.uint8, 2, 0, 1.75)


def mx_exponents(x: torch.Tensor, block: int, dst_type: int, scale_alg: int) -> torch.Tensor:
    """Of the scale of each block along the last axis. NaN where a block is not finite."""
    highest, largest = in_blocks(x, block).abs().amax(-1).double(), mx_format(dst_type)[3]
    if scale_alg == 0:
        exponents = highest.frexp().exponent - math.frexp(largest)[1]
    else:
        fraction, exponents = (highest / largest).frexp()
        exponents = exponents - (fraction == 0.5).int()
    exponents = exponents.double().clamp_min(-127).masked_fill(highest == 0, -127)
    return exponents.masked_fill(~highest.isfinite(), math.nan)


def in_pairs(blocks: torch.Tensor, axis: int) -> torch.Tensor:
    """Two neighbouring blocks share a place on `axis`, and a new last axis tells them apart."""
    return torch.unflatten(F.pad(blocks, (0, blocks.size(-1) % 2)), -1, (-1, 2)).movedim(-2, axis)


def plain_dynamic_mx_quant(
    input: torch.Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: int = 296,
    block_size: int = 32,
    scale_alg: int = 0,
) -> Any:
    dtype, bits, least, largest = mx_format(dst_type)
    promised(input.dtype in (torch.float16, torch.bfloat16, torch.float64) and input.numel() > 0)
    promised(1 <= input.ndim <= 7 and block_size in range(32, 1025, 32))
    if dtype == torch.uint8:
        promised(round_mode in ("rint", "round", "floor") and scale_alg == 0)
        promised(input.size(-1) % 2 == 0)
    else:
        promised(round_mode == "rint" and scale_alg in (0, 1))
    x = input.movedim(axis, -1).double()
    exponents = mx_exponents(x, block_size, dst_type, scale_alg)
    scaled = (x / over_elements(exponents.exp2(), block_size, x)).nan_to_num(0).movedim(-1, axis)
    binade = (scaled.frexp().exponent - 1).masked_fill(scaled == 0, least).clamp_min(least)
    gap = (binade - bits).double().exp2()
    steps = scaled / gap
    if round_mode == "round":
        steps = steps.sign() * (steps.abs() + 0.5).floor()
    steps = steps.floor() if round_mode == "floor" else steps.round()
    scales = in_pairs((exponents + 127).nan_to_num(255), axis % input.ndim).to(torch.uint8)
    if dtype != torch.uint8:
        return (steps * gap).clamp(-largest, largest).to(dtype), scales
    codes = (steps.abs() + (binade - least) * 2**bits).clamp_max(7) + 8 * scaled.signbit()
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8), scales


def mx_elements(*results: torch.Tensor) -> list[torch.Tensor]:
    """Each float8 or float4 as its code with a sign, so that -0 equals 0. The scales stay."""
    shown = list(results)
    for place, y in list(enumerate(results))[::2]:
        codes, sign = y.view(torch.uint8).short(), 8 if y.dtype == torch.uint8 else 128
        if y.dtype == torch.uint8:
            codes = torch.stack((codes % 16, codes // 16), -1).flatten(-2)
        shown[place] = torch.where(codes < sign, codes, sign - codes)
    return shown


def _unspecified(
    input: torch.Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: int = _E2M1,
    block_size: int = _BLOCK,
    scale_alg: int = 0,
) -> list[torch.Tensor]:
    """Blocks that are not finite, and elements whose scale is the least, which may count as 0."""
    x = input.movedim(axis, -1)
    exponents = mx_exponents(x, block_size, dst_type, scale_alg)
    own = over_elements(exponents, block_size, x)
    elements = own.isnan() | ((own == _LEAST_EXPONENT) & (x != 0))
    if round_mode == "floor":
        # A quotient that underflows is -0, which is not rounded down.
        elements |= (x < 0) & (-x / own.exp2() < _FLOAT32.smallest_normal)
    return [elements.movedim(-1, axis), in_pairs(exponents.isnan(), axis % input.ndim)]


def _mx(
    reference: Function, undefined: Function, wrapper: Function | None = None, params: str = "input"
) -> Callable[[Strategy], Strategy]:
    policy = Policy(exact=True, canonical=mx_elements, undefined=undefined)
    dtypes = ("float16", "bfloat16")
    return fused(reference, policy, wrapper, params=params, dtypes=dtypes, backward=False)


def _affordable(*sizes: int) -> list[int]:
    shape = list(sizes)
    while math.prod(shape) > _MOST_ELEMENTS:
        shape[shape.index(max(shape))] //= 2
    return shape


def _quantising(draw: Draw, sizes: list[int], **options: Any) -> Call:
    shape = _affordable(*sizes)
    dst_type = draw.choice(None, None, _E1M2, *_E4M3, *_E5M2)
    if dst_type in (None, _E1M2):
        shape[-1] += shape[-1] % 2
        options["round_mode"] = draw.maybe("round", "floor")
    else:
        options["scale_alg"] = draw.maybe(1)
    return call(tensor(*shape), dst_type=dst_type, **options)


@_mx(plain_dynamic_mx_quant, _unspecified)
def npu_dynamic_mx_quant(draw: Draw) -> Call:
    block = draw.choice(*[None] * 12, 64, 96, 128, 1024)
    length, shape = blocked_size(draw, block or _BLOCK), [*draw.shape(max_rank=6, least=1)]
    axis = draw.maybe(draw.dim((*shape, 1)))
    place = len(shape) if axis is None else axis % (len(shape) + 1)
    shape.insert(place, length)
    return _quantising(draw, shape, axis=axis, block_size=block)


def plain_dynamic_mx_quant_with_dual_axis(
    input: torch.Tensor, *, round_mode: str = "rint", dst_type: int = 296, scale_alg: int = 0
) -> Any:
    promised(input.ndim > 1)
    options: Any = {"round_mode": round_mode, "dst_type": dst_type, "scale_alg": scale_alg}
    along_rows = plain_dynamic_mx_quant(input, axis=-1, **options)
    return *along_rows, *plain_dynamic_mx_quant(input, axis=-2, **options)


def _unspecified_on_either_axis(input: torch.Tensor, **options: Any) -> list[torch.Tensor]:
    return [*_unspecified(input, axis=-1, **options), *_unspecified(input, axis=-2, **options)]


@_mx(plain_dynamic_mx_quant_with_dual_axis, _unspecified_on_either_axis)
def npu_dynamic_mx_quant_with_dual_axis(draw: Draw) -> Call:
    rows, columns = blocked_size(draw, _BLOCK), blocked_size(draw, _BLOCK)
    return _quantising(draw, [*draw.shape(max_rank=draw.choice(0, 1, 5), least=1), rows, columns])


def group_by_group(function: Any, x: torch.Tensor, group_index: Any, filler: Any) -> Any:
    """Each group's scales start on a row that its place and its first element decide."""
    sizes, elements, start = sizes_of_groups(group_index), [], 0
    promised(x.ndim == 2 and x.numel() > 0)
    scales = filler.repeat(len(x) // 64 + len(sizes), x.size(1), 2)
    for place, group in enumerate(x.split(sizes)):
        if len(group):
            own, pairs = function(group)
            scales[start // 64 + place :][: len(pairs)] = pairs
            elements.append(own)
        start += len(group)
    return [torch.cat(elements), scales]


def plain_grouped_dynamic_mx_quant(
    x: torch.Tensor,
    group_index: Any,
    *,
    round_mode: str = "rint",
    dst_type: int = 23,
    blocksize: int = 32,
    scale_alg: int = 0,
) -> Any:
    promised(blocksize == 32 and mx_format(dst_type)[0] != torch.uint8)
    promised(not isinstance(group_index, torch.Tensor) or group_index.dtype == torch.int32)
    options: Any = {"round_mode": round_mode, "dst_type": dst_type, "scale_alg": scale_alg}
    return group_by_group(
        lambda group: plain_dynamic_mx_quant(group, axis=0, **options),
        x,
        group_index,
        torch.zeros((), dtype=torch.uint8),
    )


def grouped_dynamic_mx_quant(x: torch.Tensor, group_index: Any, **options: Any) -> Any:
    if not isinstance(group_index, torch.Tensor):
        group_index = torch.tensor(group_index, dtype=torch.int32).to(x.device)
    return torch_npu.npu_grouped_dynamic_mx_quant(x, group_index, **options)


def _unspecified_in_groups(x: torch.Tensor, group_index: Any, **options: Any) -> Any:
    """Also the rows of scales that lie between two groups."""
    given = {
        "dst_type": options.get("dst_type", _E5M2[0]),
        "scale_alg": options.get("scale_alg", 0),
    }
    return group_by_group(
        lambda group: _unspecified(group, axis=0, **given), x, group_index, torch.tensor(True)
    )


@_mx(
    plain_grouped_dynamic_mx_quant,
    _unspecified_in_groups,
    grouped_dynamic_mx_quant,
    "x group_index",
)
def npu_grouped_dynamic_mx_quant(draw: Draw) -> Call:
    groups = max(draw.count(most=128), draw.choice(1, 2, 3, 4))
    rows, columns = _affordable(blocked_size(draw, 2 * _BLOCK), draw.size(least=draw.choice(1, 2)))
    return call(
        tensor(rows, columns),
        ends_argument(draw, ragged_ends(draw, rows, groups), "int32"),
        dst_type=draw.maybe(*_E4M3, _E5M2[1]),
        scale_alg=draw.maybe(1),
    )
