import pytest
import torch
import torch.nn.functional as F

from npufuzz.common.model.target import TargetRequest
from npufuzz.sim.casts import get_npu_format
from npufuzz.sim.formats import Format
from npufuzz.worker.execution.steps import Output
from npufuzz.worker.execution.target import Job
from npufuzz.worker.targets.eager.ascend import Ascend
from npufuzz.worker.targets.eager.copies import PackedCopies, Placed
from npufuzz.worker.targets.eager.transfers import Transfers
from npufuzz_strategies.model.case import Case, Ref, Step, Tensor
from npufuzz_strategies.ops.ascend_attention import fusion_attention, plain_fusion_attention
from tests.sim.support import close


def opened(**options):
    return Ascend(name="npu").open(TargetRequest(name="npu", options=options))


def case_in(format):
    return Case(
        {"input": Tensor((2, 2), "float16", format=format)}, (Step("abs", (Ref("input"),)),)
    )


def convolved():
    x = torch.ones(1, 2, 3, 3, dtype=torch.float16).to("npu")
    return F.conv2d(x, x)


@pytest.mark.on_device
def test_convolutions_take_the_legacy_route_only_in_a_case_with_a_private_format():
    target = opened()
    for format, expected in (("FRACTAL_NZ", Format.NC1HWC0), ("ND", Format.NCHW)):
        target.formats.prepare_for(case_in(format))
        assert get_npu_format(result := convolved()) == expected
        assert result.item() == 18


@pytest.mark.on_device
def test_a_result_that_chose_a_private_format_is_not_fetched_as_bytes():
    target = opened(allow_internal_format="true")
    copies = PackedCopies(Transfers(target.device), target.info, target.formats)
    outputs = [Output(0, 0, convolved())]
    # It has had no `send_all`, so it could not put the result off until the shared copy.
    copies.collect(Job(case_in(None), {}, []), outputs, Placed({}, {}))


@pytest.mark.on_device
def test_an_audit_follows_the_scripts_switch():
    assert Ascend(name="npu").options_in_use() == {}
    torch.npu.config.allow_internal_format = True
    assert Ascend(name="npu").options_in_use() == {"allow_internal_format": "true"}


@pytest.mark.on_device(options={"chip": "Ascend950"})
def test_a_chip_without_legacy_kernels_records_what_it_kept():
    info = opened(jit_compile="true", allow_internal_format="true").info
    assert info.settings["jit_compile"] == info.settings["allow_internal_format"] == "false"
    assert info.profile.compiled_ops == ()


@pytest.mark.on_device(options={"float64_casts": "false"})
def test_a_gradient_cannot_be_widened_to_float64():
    scale = torch.tensor(2.0, dtype=torch.float64).to("npu").requires_grad_()
    assert torch.ones(2).to("npu").double().dtype == torch.float32
    with pytest.raises(RuntimeError, match="expected dtype"):
        (torch.ones(2).to("npu") * scale).sum().backward()


@pytest.mark.on_device
def test_causal_and_band_modes_agree_with_torchs_attention():
    q, k, v = torch.randn(1, 2, 3, 4), torch.randn(1, 2, 5, 4), torch.randn(1, 2, 5, 4)
    for options, rows in (
        ({"sparse_mode": 2}, "10000 11000 11100"),
        ({"sparse_mode": 3}, "11100 11110 11111"),
        ({"sparse_mode": 0, "pre_tockens": 1, "next_tockens": 1}, "11000 11100 01110"),
        ({"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, "01100 00110 00011"),
    ):
        seen = torch.tensor([[each == "1" for each in row] for row in rows.split()])
        # Without a mask, the mode does nothing.
        for make_mask in (True, False):
            mask = seen if make_mask else None
            expected = F.scaled_dot_product_attention(q, k, v, mask, scale=1)
            given = {**options, "head_num": 2, "input_layout": "BNSD", "make_mask": make_mask}
            close(plain_fusion_attention(q, k, v, **given), expected)
            close(fusion_attention(*(each.to("npu") for each in (q, k, v)), **given), expected)


def test_a_bias_with_more_heads_than_the_query_is_no_valid_call():
    x = torch.ones(1, 1, 1)
    with pytest.raises(ValueError, match="does not promise"):
        plain_fusion_attention(x, x, x, 1, "BSH", pse=torch.ones(1, 2, 1, 1))
