import itertools
import math
import warnings

import pytest
import torch

from npufuzz.sim.casts import get_npu_format, npu_format_cast, npu_format_cast_
from npufuzz.sim.formats import Format
from npufuzz.sim.memory import memory_of
from tests.sim.support import in_format, same

pytestmark = pytest.mark.on_device


def blocks(size, width=16):
    return math.ceil(size / width)


def nc1hwc0(n, c, h, w, N, C, H, W):
    return (n, c // 16, h, w, c % 16), (N, blocks(C), H, W, 16)


def fractal_z(n, c, h, w, N, C, H, W):
    return ((c // 16 * H + h) * W + w, n // 16, n % 16, c % 16), (
        blocks(C) * H * W,
        blocks(N),
        16,
        16,
    )


def fractal_nz(b, m, k, B, M, K, c0=16):
    return (b, k // c0, m // 16, m % 16, k % c0), (B, blocks(K, c0), blocks(M), 16, c0)


def ndhwc(n, c, d, h, w, N, C, D, H, W):
    return (n, d, h, w, c), (N, D, H, W, C)


def ndc1hwc0(n, c, d, h, w, N, C, D, H, W):
    return (n, d, c // 16, h, w, c % 16), (N, D, blocks(C), H, W, 16)


def fractal_z_3d(n, c, d, h, w, N, C, D, H, W):
    row = ((d * blocks(C) + c // 16) * H + h) * W + w
    return (row, n // 16, n % 16, c % 16), (D * blocks(C) * H * W, blocks(N), 16, 16)


LAYOUTS = {
    "NC1HWC0": (3, (2, 19, 2, 3), torch.float32, nc1hwc0),
    "NC1HWC0 rank 2": (3, (19, 3), torch.int64, lambda c, h, C, H: nc1hwc0(0, c, h, 0, 1, C, H, 1)),
    "FRACTAL_Z": (4, (17, 19, 2, 3), torch.float32, fractal_z),
    "FRACTAL_NZ": (29, (2, 17, 35), torch.float32, fractal_nz),
    "FRACTAL_NZ int8": (29, (2, 17, 35), torch.int8, lambda *args: fractal_nz(*args, c0=32)),
    "NDHWC": (27, (2, 3, 4, 2, 3), torch.float16, ndhwc),
    "NDC1HWC0": (32, (2, 19, 3, 2, 2), torch.float32, ndc1hwc0),
    "FRACTAL_Z_3D": (33, (17, 18, 3, 2, 2), torch.float32, fractal_z_3d),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_elements_lie_at_their_physical_offsets(layout):
    format, shape, dtype, locate = LAYOUTS[layout]
    values = torch.randint(1, 120, shape).to(dtype)
    expected = torch.zeros(locate(*[0] * len(shape), *shape)[1], dtype=dtype)
    for index in itertools.product(*map(range, shape)):
        expected[locate(*index, *shape)[0]] = values[index]
    tensor = in_format(values, format)
    same(memory_of(tensor.untyped_storage()).stored(), expected.flatten())
    assert tensor.untyped_storage().nbytes() == expected.nbytes
    assert tensor.stride() == values.stride()
    same(tensor, values)


def test_any_dtype_and_empty_shapes_survive_any_format():
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.complex128]
    shapes = {3: (3, 2), 4: (3, 2, 2), 29: (3, 2), 27: (3, 2, 1, 1, 2), 33: (3, 2, 1, 1, 2)}
    for dtype, (format, shape) in itertools.product(dtypes, shapes.items()):
        values = torch.randint(0, 3, shape).to(dtype)
        tensor = in_format(values, format)
        same(tensor.as_strided((2, 2), (1, 2), 1), values.as_strided((2, 2), (1, 2), 1))
        same(tensor.as_strided((), (), 3), values.as_strided((), (), 3))
        same(in_format(values[:0], format), values[:0])


@pytest.mark.parametrize("format", [3, 4, 29])
def test_writes_through_views_are_repacked(format):
    def write(tensor):
        tensor[1, ::2].mul_(3)
        torch.neg(tensor[0, :, 0], out=tensor[1, :, 1])
        tensor.transpose(0, 2)[2].fill_(7)

    values = torch.rand(2, 19, 3, 2) + 1
    tensor = in_format(values, format)
    write(values)
    write(tensor)
    same(tensor, values)
    assert get_npu_format(tensor[1]) == format
    assert memory_of(tensor.untyped_storage()).stored().count_nonzero() == values.numel()


def test_running_statistics_in_a_private_format_are_updated():
    x, mean, variance = torch.randn(4, 3), torch.zeros(3), torch.ones(3)
    statistics = [in_format(mean, 3), in_format(variance, 3)]
    torch.nn.functional.batch_norm(x.npu(), *statistics, training=True)
    torch.nn.functional.batch_norm(x, mean, variance, training=True)
    same(statistics[0], mean)
    same(statistics[1], variance)


def test_gradients_pass_through_casts_and_views():
    leaf = torch.randn(3, 5).npu().requires_grad_()
    (gradient,) = torch.autograd.grad(in_format(leaf, 29).square().sum(), leaf)
    same(gradient, 2 * leaf)
    view = in_format(leaf.detach(), 3).as_strided((2, 2), (5, 2), 1).detach().requires_grad_()
    same(torch.autograd.grad(view.square().sum(), view)[0], 2 * view)


def test_fresh_tensors_take_the_base_format_of_their_rank():
    formats = [get_npu_format(torch.ones([2] * rank).npu()) for rank in range(7)]
    assert formats == [2, 2, 2, 2, 0, 30, 2]
    assert str(formats[4]) == "NCHW"


def test_casts_between_base_formats_relabel_the_input():
    tensor = torch.ones(2, 3).npu()
    assert npu_format_cast(tensor, 0) is tensor
    assert get_npu_format(tensor) == Format.NCHW


def test_private_formats_are_downgraded_with_one_warning_unless_allowed():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert get_npu_format(npu_format_cast(torch.ones(2, 3).npu(), 3)) == Format.ND
        assert get_npu_format(npu_format_cast(torch.ones(1, 2, 3, 4).npu(), 29)) == Format.NCHW
    assert len(caught) == 1
    assert "Cannot create tensor with internal format" in str(caught[0].message)


def test_rank_rules_and_refusals():
    torch.npu.config.allow_internal_format = True
    assert get_npu_format(npu_format_cast(torch.ones(5).npu(), 29)) == Format.ND
    assert get_npu_format(npu_format_cast(torch.ones(()).npu(), 3)) == Format.ND
    blocked = in_format(torch.randn(1, 2, 3, 4), 3)
    assert npu_format_cast(blocked, 3) is blocked
    assert get_npu_format(npu_format_cast(blocked, 2)) == Format.NCHW
    same(in_format(blocked, 4), blocked)
    for format, complaint in [(29, "unsupported cast from"), (32, "cannot convert to")]:
        with pytest.raises(RuntimeError, match=complaint):
            npu_format_cast(blocked, format)
    for format in (-1, 12, 16, 35, 47, 99):
        with pytest.raises(RuntimeError, match="unknown format type"):
            npu_format_cast(blocked, format)
    with pytest.raises(RuntimeError, match="Expected NPU tensor"):
        npu_format_cast(torch.ones(2), 3)


def test_cast_in_place_keeps_a_view_a_view():
    torch.npu.config.allow_internal_format = True
    values = torch.randn(4, 6)
    view = values.npu()[1:, ::2]
    assert npu_format_cast_(view, 29) is view
    assert (get_npu_format(view), view.stride(), view.storage_offset()) == (29, (6, 2), 6)
    same(view, values[1:, ::2])
