import math

import pytest
import torch
import torch.nn.functional as F

from tests.sim.support import close, on_npu, same

pytestmark = pytest.mark.on_device

TILED = {
    "sum": (lambda x: x.sum((0, 2)), [(5, 40, 70)]),
    "long sum": (lambda x: x.sum(1), [(8, 65537)]),
    "mean": (lambda x: x.mean(0, keepdim=True), [(100, 40)]),
    "cumsum": (lambda x: x.cumsum(0), [(2000, 3)]),
    "cumsum in place": (lambda x: x.clone().cumsum_(1), [(3, 200)]),
    "mm": (torch.mm, [(9, 70), (70, 8)]),
    "bmm": (torch.bmm, [(3, 9, 40), (3, 40, 8)]),
    "mv": (torch.mv, [(30, 70), (70,)]),
    "dot": (lambda x, y: torch.stack([row.dot(y) for row in x]), [(20, 99), (99,)]),
    "addmm": (lambda c, a, b: c.addmm(a, b, beta=2, alpha=-3), [(8,), (9, 70), (70, 8)]),
    "addmm in place": (lambda c, a, b: c.clone().addmm_(a, b), [(9, 8), (9, 70), (70, 8)]),
    "addbmm": (torch.addbmm, [(9, 8), (3, 9, 40), (3, 40, 8)]),
    "nll_loss": (
        lambda x: torch.stack([F.nll_loss(rows, rows.argmax(1), ignore_index=1) for rows in x]),
        [(20, 300, 4)],
    ),
    "nll_loss 2d": (
        lambda x, w: torch.stack([F.nll_loss(maps, maps.argmax(1), w) for maps in x]),
        [(20, 3, 4, 9, 9), (4,)],
    ),
}


@pytest.mark.parametrize("name", TILED)
def test_accumulation_differs_from_the_cpus_only_in_the_last_bits(name):
    function, shapes = TILED[name]
    inputs = [torch.rand(shape) + 0.5 for shape in shapes]
    result = on_npu(function, *inputs)
    assert not torch.equal(result, function(*inputs))
    close(result, function(*(x.double() for x in inputs)), 1e-6)


def gradient_of(function):
    def gradient(x, upstream):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x), x, upstream)[0]

    return gradient


WIDENED = {
    "sum": (lambda x: x.sum(1), [(4, 3000)]),
    "cumprod": (lambda x: x.cumprod(1), [(4, 9)]),
    "logsumexp": (lambda x: x.logsumexp(1), [(40, 30)]),
    "addmm": (torch.addmm, [(8,), (9, 70), (70, 8)]),
    "conv_transpose": (F.conv_transpose2d, [(2, 5, 6, 6), (5, 3, 3, 3)]),
    "conv backward": (gradient_of(lambda x: F.conv1d(x, x.detach())), [(3, 4, 9), (3, 3, 1)]),
    "log_softmax": (lambda x: x.log_softmax(1), [(4, 300)]),
    "layer_norm": (lambda x, w: F.layer_norm(x, [50], w), [(4, 50), (50,)]),
    "mse_loss": (lambda x, y: F.mse_loss(x, y, reduction="none"), [(300,), (300,)]),
    "nll_loss": (lambda x: F.nll_loss(x, x.argmax(1), reduction="sum"), [(5000, 3)]),
}


@pytest.mark.parametrize("name", WIDENED)
def test_half_types_compute_in_float32_and_round_once(name):
    torch.npu.conv.allow_hf32 = False
    function, shapes = WIDENED[name]
    for dtype in (torch.float16, torch.bfloat16):
        inputs = [torch.randn(shape).to(dtype) for shape in shapes]
        same(on_npu(function, *inputs), on_npu(function, *(x.float() for x in inputs)).to(dtype))


def test_corners_of_the_tiled_kernels():
    nan, ones = torch.full((2, 2), math.nan), torch.ones(2, 40)
    same(on_npu(torch.addmm, nan, ones, ones.T, beta=0), ones @ ones.T)
    same(on_npu(torch.mm, ones[:, :0], ones.T[:0]), torch.zeros(2, 2))
    same(on_npu(torch.mean, ones[:0], 0), ones[:0].mean(0))
    same(on_npu(torch.sum, torch.tensor(3.0), 0), torch.tensor(3.0))
    ones[0, 3] = math.inf
    same(on_npu(torch.cumsum, ones, 1), ones.cumsum(1))
    ignored = torch.tensor([1, 1])
    same(on_npu(F.nll_loss, nan, ignored, ignore_index=1, reduction="sum"), torch.tensor(0.0))


def test_nll_loss_takes_int32_targets_forward_and_backward():
    for shape in [(4,), (3, 4), (3, 4, 2, 2)]:
        scores = torch.randn(shape)
        target = scores.argmax(min(1, len(shape) - 1))
        on_device = gradient_of(lambda x, target=target: F.nll_loss(x, target.int().npu()))
        on_cpu = gradient_of(lambda x, target=target: F.nll_loss(x, target))
        close(on_npu(on_device, scores, None), on_cpu(scores, None))


def test_hf32_keeps_ten_mantissa_bits():
    x = torch.tensor([1 + 2**-10, 1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-12, 3.4028e38, math.nan])
    rounded = torch.tensor([1 + 2**-10, 1, 1 + 2**-9, -1, 3.4028e38, math.nan])

    def convolved():
        return on_npu(F.conv1d, x.view(-1, 1, 1), torch.ones(1, 1, 1)).flatten()

    def multiplied():
        return on_npu(torch.mm, x.view(-1, 1), torch.ones(1, 1)).flatten()

    same(convolved(), rounded)
    same(multiplied(), x)
    torch.npu.conv.allow_hf32, torch.npu.matmul.allow_hf32 = False, True
    same(convolved(), x)
    same(multiplied(), rounded)


def test_the_matrix_unit_refuses_float64():
    x = torch.ones(2, 2, 2, dtype=torch.float64)
    for function in (torch.matmul, F.conv1d, lambda a, b: F.linear(a, b[0])):
        with pytest.raises(RuntimeError, match="not implemented for DT_DOUBLE, should be in dtype"):
            on_npu(function, x, x)
    same(on_npu(torch.add, x, x), x + x)


def test_convolutions_run_while_torchs_test_suite_has_frozen_the_flags():
    torch.backends.disable_global_flags()
    same(on_npu(F.conv1d, torch.ones(1, 1, 2), torch.ones(1, 1, 2)), torch.full((1, 1, 1), 2.0))
    assert torch.backends.mkldnn.enabled


def test_channels_last_group_norm_survives_a_large_mean():
    x = 10_000 + torch.rand(2, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    on_device = x.to("npu").contiguous(memory_format=torch.channels_last)
    normalised = F.group_norm(on_device, 1).cpu()
    assert normalised.std().item() == pytest.approx(1, abs=0.05)
