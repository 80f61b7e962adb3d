"""Where the correct device gives another answer than the CPU, and as good a one."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.sim.support import close, on_npu, same

pytestmark = pytest.mark.on_device


def test_ties_come_in_another_order_unless_the_sort_is_stable():
    x = torch.tensor([[1.0, 0, 1, 1, 0, 1], [2, 2, 2, 5, 5, 2]])
    selections = [
        lambda x: x.sort(),
        lambda x: x.sort(descending=True, stable=False),
        lambda x: torch.sort(x, out=(x.new_empty(0), x.new_empty(0).long())),
        lambda x: (x.sort().values, x.argsort()),
        lambda x: x.topk(3),
        lambda x: x.kthvalue(3, keepdim=True),
        lambda x: x.median(1, keepdim=True),
        lambda x: x.nanmedian(1, keepdim=True),
        lambda x: x.mode(keepdim=True),
    ]
    for select in selections:
        (values, indices), expected = select(x.npu()), select(x)
        same(values, expected[0])
        same(x.gather(1, indices.cpu()), values)
        assert indices.tolist() != expected[1].tolist()
    same(on_npu(torch.argsort, x, stable=True), x.argsort(stable=True))
    same(on_npu(torch.median, x), x.median())


def test_unsorted_topk_comes_in_another_order():
    x = torch.tensor([5.0, 4, 1, 3, 0])
    values, indices = x.npu().topk(3, sorted=False)
    assert (values.tolist(), indices.tolist()) == ([3, 4, 5], [3, 1, 0])
    assert values.tolist() != x.topk(3, sorted=False).values.tolist()


def test_the_first_of_several_writers_wins():
    writes = [
        lambda x, index, source: x.scatter(0, index, F.pad(source, (0, 2))),
        lambda x, index, source: x.clone().index_copy_(0, index, source),
        lambda x, index, source: x.index_put([index], source),
        lambda x, index, source: x.put(index, source),
    ]
    arguments = torch.zeros(3), torch.tensor([1, 1, 0]), torch.tensor([5.0, 6, 7])
    for write in writes:
        assert on_npu(write, *arguments).tolist() == [7, 5, 0]
        assert write(*arguments).tolist() == [7, 6, 0]


def test_writes_without_duplicates_land_where_the_cpus_do():
    rows, columns, everything = torch.tensor([[2], [0]]), torch.tensor([1, 0, 3]), slice(None)
    x = torch.zeros(3, 4, 5, 4)
    for where in [(rows, columns), (everything, rows, columns), (everything, rows, ..., columns)]:
        for dropped in range(5):
            values = torch.randn(x[where].shape[dropped:])
            expected, actual = x.clone(), x.npu()
            expected[where], actual[where] = values, values.npu()
            same(actual, expected)


def test_overlaps_and_bad_shapes_are_still_refused_in_the_cpus_words():
    calls = [
        lambda x: x[0].scatter_(0, x.new_zeros(40).long(), x[0]),
        lambda x: x.sort(2),
        lambda x: torch.addmm(x, x, x.T),
        lambda x: torch.bmm(x, x.T),
        lambda x: F.conv1d(x.half(), x.bfloat16()[None]),
    ]
    for call in calls:
        with pytest.raises((RuntimeError, IndexError)) as expected:
            call(torch.ones(2, 40))
        with pytest.raises(expected.type) as actual:
            call(torch.ones(2, 40).npu())
        assert str(actual.value) == str(expected.value)


def test_a_long_half_precision_scan_rounds_its_carry():
    x = torch.rand(2, 50_000).half()
    exact = x.double().cumsum(1)
    result = on_npu(torch.cumsum, x, 1)
    assert (result - exact).abs().max() > 1.5 * (x.cumsum(1) - exact).abs().max()
    close(result, exact, 1e-2)
    close(result[:, :1024], exact[:, :1024], 2**-11 + 1e-6)


def test_casts_to_integers_saturate():
    x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 2.75])
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64):
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        expected = [0, high, low, high, low, 2]
        assert x.npu().to(dtype).tolist() == expected != x.to(dtype).tolist()
        assert torch.empty(2, 6, dtype=dtype).npu().copy_(x.npu()).tolist() == [expected] * 2


def test_singular_vectors_and_eigenvectors_have_other_signs():
    signs = torch.tensor([-1, 1, -1])
    for dtype in (torch.float32, torch.complex64):
        x = torch.randn(5, 3, dtype=dtype)
        left, values, right = (each.cpu() for each in torch.linalg.svd(x.npu(), False))
        same(left, torch.linalg.svd(x, False).U * signs)
        torch.testing.assert_close(left * values @ right, x)
        square = x.mH @ x
        same(torch.linalg.eigh(square.npu())[1], torch.linalg.eigh(square)[1] * signs)


def test_relu_and_maximum_give_positive_zero():
    zero = torch.tensor([-0.0])
    for function in (torch.relu, lambda x: torch.maximum(x, x - 1)):
        assert function(zero).signbit() and not on_npu(function, zero).signbit()


def test_some_float32_kernels_flush_subnormals():
    for function, values in [
        (torch.exp, [-90, -87]),
        (torch.exp2, [-127, -126]),
        (torch.sqrt, [1e-39, 2**-126]),
    ]:
        x = torch.tensor(values, dtype=torch.float32)
        assert function(x)[0] > 0
        assert on_npu(function, x).tolist() == [0, function(x)[1]]
        same(on_npu(function, x.double()), function(x.double()))


def test_activations_have_only_absolute_accuracy_in_the_tail():
    x = torch.linspace(-20, 5, 100)
    for function in (torch.sigmoid, F.silu):
        result = on_npu(function, x)
        assert result[0] == 0 != function(x)[0]
        close(result, function(x.double()), 1e-6)
