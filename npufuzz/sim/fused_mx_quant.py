"""torch_npu's microscaling (MX) quantisers, which work on bits and on a table of codes."""

import functools
import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from npufuzz.sim.fused import _require, _widened
from npufuzz.sim.fused_chips import needs_950

_MANTISSA_BITS, _BIAS, _NOT_FINITE = 23, 127, 255


@dataclass(frozen=True)
class _Format:
    dtype: torch.dtype
    mantissa_bits: int
    bias: int
    codes: int
    """How many are finite and have no sign."""

    @functools.cached_property
    def values(self) -> Tensor:
        unit = 2.0 ** (1 - self.bias - self.mantissa_bits)
        size = 1 << self.mantissa_bits
        fields = (divmod(code, size) for code in range(self.codes))
        values = [unit * ((size + m) << (e - 1) if e else m) for e, m in fields]
        return torch.tensor(values, dtype=torch.float32)


_E5M2, _E4M3 = _Format(torch.float8_e5m2, 2, 15, 124), _Format(torch.float8_e4m3fn, 3, 7, 127)
_FORMATS = {23: _E5M2, 291: _E5M2, 24: _E4M3, 292: _E4M3}
_FORMATS |= {296: _Format(torch.uint8, 1, 1, 8), 297: _Format(torch.uint8, 2, 1, 8)}


def _checked_format(x: Tensor, dst_type: int, round_mode: str, scale_alg: int) -> _Format:
    _require(x.dtype in (torch.float16, torch.bfloat16), "The input must have 16 bits.")
    _require(dst_type in _FORMATS, "dst_type must be a float8 or a float4.")
    if (format := _FORMATS[dst_type]).dtype == torch.uint8:
        _require(round_mode in ("rint", "round", "floor"), "Unknown round_mode.")
        _require(x.size(-1) % 2 == 0, "float4 needs an even last size.")
    else:
        _require(round_mode == "rint", "float8 is rounded only to even.")
    _require(scale_alg in (0, int(format.dtype != torch.uint8)), "scale_alg is not implemented.")
    return format


def _codes(scaled: Tensor, format: _Format, round_mode: str) -> Tensor:
    values, size = format.values.to(scaled.device), scaled.abs().contiguous()
    if round_mode == "floor":
        upwards = torch.bucketize(size, values[:-1])
        codes = torch.where(scaled < 0, upwards, torch.bucketize(size, values[1:], right=True))
    else:
        middles = (values[:-1] + values[1:]) / 2
        codes = torch.bucketize(size, middles, right=True)
        if round_mode == "rint":
            codes = torch.where(codes & 1 == 0, codes, torch.bucketize(size, middles))
    sign = 8 if format.dtype == torch.uint8 else 128
    return (codes + sign * scaled.signbit()).to(torch.uint8)


def _quantised(
    x: Tensor, slots: Tensor, count: int, format: _Format, round_mode: str, scale_alg: int
) -> tuple[Tensor, Tensor]:
    """Each row belongs to one of `count` slots. Gives a code for each element, and the scales."""
    # Without their signs, floats are ordered as their bits are.
    bits, slots = x.abs().contiguous().view(torch.int32), slots.to(x.device)
    owners = slots.view(-1, *[1] * (x.dim() - 1)).expand_as(bits)
    highest = bits.new_zeros(count, *x.shape[1:]).scatter_reduce(0, owners, bits, "amax")
    top = int(format.values[-1].view(torch.int32))
    if scale_alg == 0:
        scales = (highest >> _MANTISSA_BITS) - (top >> _MANTISSA_BITS) + _BIAS
    else:
        scales = _BIAS - ((top - highest) >> _MANTISSA_BITS)
    scales = torch.where(highest >> _MANTISSA_BITS == _NOT_FINITE, _NOT_FINITE, scales.clamp_min(0))
    own = scales.index_select(0, slots)
    divisors = (own << _MANTISSA_BITS).view(torch.float32)
    scaled = torch.where((own == 0) | (own == _NOT_FINITE), 0.0, x / divisors)
    return _codes(scaled, format, round_mode), scales.to(torch.uint8)


def _stored(codes: Tensor, format: _Format) -> Tensor:
    if format.dtype == torch.uint8:
        return (codes[..., 0::2] | (codes[..., 1::2] << 4)).contiguous()
    return codes.contiguous().view(format.dtype)


def _paired(scales: Tensor, axis: int) -> Tensor:
    return torch.stack((scales[0::2].movedim(0, axis), scales[1::2].movedim(0, axis)), -1)


def _along(
    input: Tensor, axis: int, block: int, round_mode: str, dst_type: int, scale_alg: int
) -> tuple[Tensor, Tensor]:
    format = _checked_format(input, dst_type, round_mode, scale_alg)
    x = _widened("dynamic_mx_quant", input).movedim(axis, 0)
    slots, count = torch.arange(len(x)) // block, -(-len(x) // (2 * block)) * 2
    codes, scales = _quantised(x, slots, count, format, round_mode, scale_alg)
    return _stored(codes.movedim(0, axis), format), _paired(scales, axis)


def _refuse_bounds(*bounds: float) -> None:
    if any(bounds):
        raise NotImplementedError("the software NPU has neither dst_type_max nor max_low_bound")


@torch.no_grad()
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: int = 296,
    block_size: int = 32,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    needs_950("dynamic_mx_quant")
    _refuse_bounds(dst_type_max, max_low_bound)
    _require(block_size in range(32, 1025, 32), "block_size must be a multiple of 32, up to 1024.")
    return _along(input, axis, block_size, round_mode, dst_type, scale_alg)


@torch.no_grad()
def npu_dynamic_mx_quant_with_dual_axis(
    input: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: int = 296,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    needs_950("dynamic_mx_quant_with_dual_axis")
    _refuse_bounds(dst_type_max)
    _require(input.dim() > 1, "Two axes need two dimensions.")
    rows, columns = (_along(input, axis, 32, round_mode, dst_type, scale_alg) for axis in (-1, -2))
    return *rows, *columns


@torch.no_grad()
def npu_grouped_dynamic_mx_quant(
    x: Tensor,
    group_index: Tensor,
    *,
    round_mode: str = "rint",
    dst_type: int = 23,
    blocksize: int = 32,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    op = "grouped_dynamic_mx_quant"
    needs_950(op)
    _refuse_bounds(dst_type_max)
    format, ends = _checked_format(x, dst_type, round_mode, scale_alg), group_index.cpu().tolist()
    _require(x.dim() == 2 and blocksize == 32, "x must be a matrix, and blocksize 32.")
    _require(ends == sorted(ends) and ends[-1] == len(x), "group_index must rise to the last row.")
    slots = [
        2 * (start // 64 + group) + torch.arange(end - start) // blocksize
        for group, (start, end) in enumerate(itertools.pairwise((0, *ends)))
    ]
    owners, count = torch.cat(slots), 2 * (len(x) // 64 + len(ends))
    codes, scales = _quantised(_widened(op, x), owners, count, format, round_mode, scale_alg)
    # Nothing promises what the pairs between two groups hold.
    unused = ~torch.isin(torch.arange(count) // 2, owners // 2)
    return _stored(codes, format), _paired(scales.masked_fill(unused[:, None].to(x.device), 85), 0)
