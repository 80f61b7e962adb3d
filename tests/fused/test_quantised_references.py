"""The references of the block and MX quantisers, against torch's own casts and known values."""

import math

import pytest
import torch

from npufuzz_strategies.ops.ascend_block_quant import plain_dynamic_block_quant
from npufuzz_strategies.ops.ascend_mx_quant import (
    mx_elements,
    plain_dynamic_mx_quant,
    plain_dynamic_mx_quant_with_dual_axis,
    plain_grouped_dynamic_mx_quant,
)

FLOAT8 = [(23, torch.float8_e5m2), (291, torch.float8_e5m2)]
FLOAT8 += [(24, torch.float8_e4m3fn), (292, torch.float8_e4m3fn)]


def halves(values):
    return torch.tensor(values, dtype=torch.float16)


def test_each_block_of_a_row_has_its_own_scale_and_so_has_a_partial_one():
    y, scale = plain_dynamic_block_quant(halves([[[-254, 21.5, *[0] * 126, 0.25, -31.75]]]))
    assert (y.dtype, y.tolist()) == (torch.int8, [[[-127, 11, *[0] * 126, 1, -127]]])
    assert (scale.dtype, scale.tolist()) == (torch.float32, [[[2, 0.25]]])


def test_the_example_in_the_documentation_of_cann():
    y, scales = plain_dynamic_mx_quant(torch.tensor([[0, 8, 64, 512]]).bfloat16(), dst_type=24)
    assert (y.view(torch.uint8).tolist(), scales.tolist()) == ([[0, 72, 96, 120]], [[[128, 0]]])


@pytest.mark.parametrize("scale_alg", [0, 1])
@pytest.mark.parametrize(("dst_type", "dtype"), FLOAT8)
def test_float8_is_torchs_own_cast_of_the_scaled_block(dst_type, dtype, scale_alg):
    random, largest = torch.Generator().manual_seed(0), torch.finfo(dtype).max
    x = (torch.randn(32 * 40 + 5, generator=random) ** 5).half()
    y, scales = plain_dynamic_mx_quant(x, dst_type=dst_type, scale_alg=scale_alg)
    assert y.dtype == dtype and scales.shape == (21, 2) and scales[-1, -1] == 0
    for block, own, scale in zip(x.float().split(32), y.split(32), scales.flatten(), strict=False):
        highest = float(block.abs().max())
        exponent = math.floor(math.log2(highest)) - math.floor(math.log2(largest))
        exponent += scale_alg and highest / 2**exponent > largest
        assert scale == 127 + exponent
        assert own.tolist() == (block / 2**exponent).clamp(-largest, largest).to(dtype).tolist()


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [
        ("rint", [6, 4, 2, -2, 0, 0, 1, -6]),
        ("round", [6, 6, 3, -3, 0.5, -0.5, 1, -6]),
        ("floor", [6, 4, 2, -3, 0, -0.5, 0.5, -6]),
    ],
)
def test_float4_rounds_its_ties_and_saturates(round_mode, expected):
    x = 4 * halves([7.5, 5, 2.5, -2.5, 0.25, -0.25, 0.75, -7])
    codes, scales = mx_elements(*plain_dynamic_mx_quant(x, round_mode=round_mode))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes.abs().long()] * codes.sign()
    assert (values.tolist(), scales.tolist()) == (expected, [[129, 0]])


def test_two_float4_share_a_byte_with_the_first_in_its_low_half():
    y, scales = plain_dynamic_mx_quant(halves([0.25, -1.75, 1, 0.5]), dst_type=297)
    assert (y.tolist(), scales.tolist()) == ([0xF1, 0x24], [[127, 0]])


def test_both_axes_have_their_own_scales_and_those_of_the_rows_are_interleaved():
    x = halves([[256, 512]] * 32 + [[1024, 2048]] * 32 + [[4096, 0]])
    y1, scales1, y2, scales2 = plain_dynamic_mx_quant_with_dual_axis(x, dst_type=24)
    assert y1.tolist() == [[128, 256]] * 64 + [[256, 0]]
    assert scales1.tolist() == [[[128, 0]]] * 32 + [[[130, 0]]] * 32 + [[[131, 0]]]
    assert y2.tolist() == [[256, 256]] * 64 + [[256, 0]]
    assert scales2.tolist() == [[[127, 129], [128, 130]], [[131, 0], [0, 0]]]


@pytest.mark.parametrize("ends", [(3, 3, 70, 71), torch.tensor([3, 3, 70, 71]).int()])
def test_blocks_start_anew_in_each_group_and_an_empty_group_keeps_its_row(ends):
    x = halves([256] * 3 + [512] * 32 + [1024] * 32 + [2048] * 3 + [4096]).unsqueeze(1)
    y, scales = plain_grouped_dynamic_mx_quant(x, ends, dst_type=24)
    assert y.tolist() == [[256]] * 71 and scales.shape == (5, 1, 2)
    assert scales[[0, 2, 3, 4], 0].tolist() == [[127, 0], [128, 129], [130, 0], [131, 0]]


@pytest.mark.parametrize(
    ("reference", "shape", "options"),
    [
        (plain_dynamic_block_quant, (4,), {}),
        (plain_dynamic_block_quant, (1, 4), {"col_block_size": 64}),
        (plain_dynamic_block_quant, (1, 4), {"min_scale": 1.0}),
        (plain_dynamic_mx_quant, (3,), {}),
        (plain_dynamic_mx_quant, (4,), {"block_size": 16}),
        (plain_dynamic_mx_quant, (4,), {"scale_alg": 1}),
        (plain_dynamic_mx_quant, (4,), {"dst_type": 24, "round_mode": "floor"}),
        (plain_dynamic_mx_quant, (4,), {"dst_type": 1}),
        (plain_dynamic_mx_quant_with_dual_axis, (4,), {}),
        (plain_grouped_dynamic_mx_quant, (4, 2), {"group_index": (3, 2, 4)}),
        (plain_grouped_dynamic_mx_quant, (4, 2), {"group_index": torch.tensor([4])}),
        (plain_grouped_dynamic_mx_quant, (4, 2), {"group_index": (4,), "blocksize": 64}),
    ],
)
def test_a_call_outside_the_documentation_is_refused(reference, shape, options):
    with pytest.raises(ValueError, match="does not promise"):
        reference(torch.ones(shape).half(), **options)
