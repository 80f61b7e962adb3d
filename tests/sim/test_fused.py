"""The stand-in's fused ops, on values worked out by hand or by torch's own ops."""

import math

import pytest
import torch
import torch.nn.functional as F

from npufuzz.sim import fused
from tests.sim.support import close, same

pytestmark = pytest.mark.on_device


def npu(values, dtype=torch.float32):
    return torch.as_tensor(values, dtype=dtype).to("npu")


def test_the_package_has_them_all():
    import torch_npu

    for name in filter(lambda name: name.startswith("npu_"), vars(fused)):
        assert getattr(torch_npu, name) is getattr(fused, name)


def test_rms_norms_keep_their_statistic_in_float32():
    x, gamma = npu([[1, 7]], torch.float16), npu([5, 10], torch.float16)
    y, rstd = fused.npu_rms_norm(x, gamma)
    same(y, torch.tensor([[1, 14]], dtype=torch.float16))
    close(rstd, [[0.2]])
    assert rstd.dtype == torch.float32
    same(fused.npu_gemma_rms_norm(x, gamma - 1)[0], y)
    added, _, total = fused.npu_add_rms_norm(x - 1, torch.ones_like(x), gamma)
    same(added, y)
    same(total, x)


def test_only_what_the_real_ops_differentiate_has_a_gradient():
    x, gamma = npu([[1, 7]]).requires_grad_(), npu([5, 10])
    assert [each.requires_grad for each in fused.npu_rms_norm(x, gamma)] == [True, False]
    results = (*fused.npu_add_rms_norm(x, x, gamma), *fused.npu_gemma_rms_norm(x, gamma))
    assert not any(each.requires_grad for each in results)


def test_activations():
    x = torch.linspace(-3, 3, 8).view(2, 4)
    close(fused.npu_fast_gelu(npu(x)), x / (1 + (-1.702 * x).exp()))
    close(fused.npu_swiglu(npu(x), dim=0), F.silu(x[:1]) * x[1:])


def test_rotary_modes_pair_other_elements():
    x, cos, sin = npu([[[1, 2, 3, 4]]]), npu([[[0] * 4]]), npu([[[1] * 4]])
    close(fused.npu_rotary_mul(x, cos, sin), [[[-3, -4, 1, 2]]])
    close(fused.npu_rotary_mul(x, cos, sin, "interleave"), [[[-2, 1, -4, 3]]])


def test_a_true_mask_excludes():
    mask = npu(torch.ones(1, 1, 32, 32).triu(1), torch.bool)
    weights = fused.npu_scaled_masked_softmax(npu(torch.ones(1, 2, 32, 32)), mask, 0.5)
    close(weights[0, 1, 1, :3], [0.5, 0.5, 0])


def test_dynamic_quant_scales_each_row():
    y, scale = fused.npu_dynamic_quant(npu([[-254, 21.5], [1, 0]], torch.float16))
    same(y, torch.tensor([[-127, 11], [127, 0]], dtype=torch.int8))
    close(scale, [2, 1 / 127])


def test_attention_and_its_gradient_over_several_tiles():
    torch.manual_seed(0)
    inputs = [torch.randn(2, heads, 40, 8, requires_grad=True) for heads in (4, 2, 2)]
    expected = F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
    placed = [each.to("npu").permute(2, 0, 1, 3).flatten(2) for each in inputs]
    mask = npu(torch.ones(40, 40).triu(1), torch.bool)
    results = fused.npu_fusion_attention(*placed, 4, "SBH", atten_mask=mask, scale=1 / math.sqrt(8))
    assert len(results) == 7 and results[1].shape == (2, 4, 40, 8)
    close(results[0], expected.permute(2, 0, 1, 3).flatten(2))
    gradients = (
        torch.autograd.grad(each.square().sum(), inputs) for each in (results[0], expected)
    )
    for got, wanted in zip(*gradients, strict=True):
        close(got, wanted, 1e-4)


def test_packed_sequences_do_not_see_each_other():
    zeros, value = npu(torch.zeros(3, 1, 1)), npu([[[1]], [[2]], [[4]]])
    ends = {"actual_seq_qlen": (2, 3), "actual_seq_kvlen": (1, 3)}
    output, *_ = fused.npu_fusion_attention(zeros, zeros, value, 1, "TND", **ends)
    close(output.flatten(), [1, 1, 3])


def test_they_refuse_what_the_real_ones_refuse():
    with pytest.raises(RuntimeError, match="DT_FLOAT"):
        fused.npu_dynamic_quant(npu([[1.0]]))
    with pytest.raises(RuntimeError, match="even size"):
        fused.npu_swiglu(npu([1, 2, 3]))
    with pytest.raises(RuntimeError, match="multiples of 32"):
        fused.npu_scaled_masked_softmax(npu([[[[1]]]]), npu([[[[0]]]], torch.bool))
    with pytest.raises(RuntimeError, match="NPU tensors"):
        fused.npu_fast_gelu(torch.ones(1))
