"""Every parameter that an op declares is drawn, and a bug behind a rare one is found."""

from dataclasses import replace
from pathlib import Path

import pytest

from npufuzz_strategies.registry import catalogue, is_users
from npufuzz_strategies.spec.draw import call, tensor
from tests.kinds.parameters import never_varied
from tests.kinds.printing import printed_on_sim
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The reason, and then "op.parameter". Without an op, it holds for all. `name:tensor` is a
# parameter in the overloads where it takes a tensor.
NOT_DRAWN = {
    "it is a variant": "inplace normalize.out",
    "an old spelling of `reduction`": "size_average reduce",
    "sparse tensors are not tested": "layout sparse gather.sparse_grad",
    "it only chooses among CUDA's libraries": "cudnn_enable cudnn_enabled driver",
    "the CPU has no kernel for it, so there is no reference": "out_dtype half_to_float",
    "a case cannot hold one, and `seed` sets the device's own": "generator",
    "no oracle could judge the noise": """
        scaled_dot_product_attention.dropout_p npu_fusion_attention.keep_prob""",
    "it does not change the result": """
        to.pin_memory einsum.path expand.implicit unique.sorted _npu_paged_attention.workspace
        max_pool2d_with_indices.return_indices max_pool3d_with_indices.return_indices""",
    "another op of the catalogue draws it": """
        round.decimals div.rounding_mode where.self where.other max.other:tensor min.other:tensor
        remainder.self remainder_of_number.self:tensor remainder_of_number.other
        scatter.reduce bernoulli.p bernoulli.p:tensor circular_pad.value qr_sign_free.mode
        embedding.max_norm embedding.norm_type embedding_bag.max_norm embedding_bag.norm_type
        upsample_bilinear2d.antialias upsample_bicubic2d.antialias
        _foreach_addcmul.scalars:tensor _foreach_addcdiv.scalars:tensor
        _foreach_addcmul_tensor.scalars _foreach_addcmul_tensor.value
        _foreach_addcdiv_tensor.scalars _foreach_addcdiv_tensor.value
        compute_uv compute_v forward onesided norm.dtype""",
    "torch refuses it in this mode": """
        upsample_nearest1d.align_corners upsample_nearest2d.align_corners
        upsample_nearest3d.align_corners upsample_nearest1d.antialias upsample_nearest2d.antialias
        upsample_nearest3d.antialias upsample_linear1d.antialias upsample_trilinear3d.antialias""",
    "torch turns it into numbers, or a dtype and a device, before a kernel runs": """
        linspace.start:tensor linspace.end:tensor logspace.start:tensor logspace.end:tensor
        to.other:tensor
        ctc_loss.input_lengths:tensor ctc_loss.target_lengths:tensor""",
    "it is drawn, but torch pads in Python and calls another overload": "stft.center stft.pad_mode",
    "a table's row could no longer tell it from `dtype`": "full_like.device",
    "the float64 reference would have other bits": "view.dtype",
    "the software NPU refuses it, as reserved or not imitated": """
        npu_scaled_masked_softmax.fixed_triu_mask npu_fusion_attention.padding_mask
        npu_moe_token_unpermute.padded_mode npu_moe_token_unpermute.restore_shape""",
    "the reference leaves it out: see docs/reference/fused-matmuls.md": """
        dst_type_max x_dtype weight_dtype x1_dtype x2_dtype scale_dtype per_token_scale_dtype
        pertoken_scale_dtype activation_input activation_quant_scale activation_quant_offset
        tuning_config group_sizes y_scale max_low_bound row_block_size col_block_size min_scale
        npu_dynamic_block_quant.dst_type npu_dynamic_block_quant.round_mode
        npu_grouped_matmul.offset npu_transpose_batchmatmul.bias npu_transpose_batchmatmul.scale
        npu_grouped_dynamic_mx_quant.blocksize npu_grouped_dynamic_mx_quant.round_mode""",
}
EXCUSED = {entry for entries in NOT_DRAWN.values() for entry in entries.split()}
# They stand for several functions, none of which has their name.
WITHOUT_A_SCHEMA = {"transfer", "manual_seed", "upload", "download", "side_stream"}


def missing_of(spec):
    return never_varied(spec, lambda name: bool({name, f"{spec.name}.{name}"} & EXCUSED))


@needs_sim
def test_every_parameter_is_drawn_or_has_a_reason():
    found = {name: missing_of(spec) for name, spec in catalogue().items() if not is_users(spec)}
    assert {op for op, missing in found.items() if missing is None} == WITHOUT_A_SCHEMA
    pairs = [(f"{op}.{name}", name) for op, missing in found.items() for name in missing or ()]
    unexplained = sorted(full for full, name in pairs if not {full, name} & EXCUSED)
    assert unexplained == [], "draw these, or give a reason"
    assert EXCUSED - {entry for pair in pairs for entry in pair} == set(), "these need no reason"


def test_a_parameter_that_is_left_out_or_held_still_is_noticed(monkeypatch):
    def fixed(draw):
        return call(tensor(2, 2), dim=0, index=tensor(1, dtype="int64", values=(0,)))

    spec = replace(catalogue()["index_select"], strategy=fixed)
    monkeypatch.setattr(
        "npufuzz_strategies.generate.templates.catalogue", lambda: {spec.name: spec}
    )
    assert missing_of(spec) == {"dim"}


@needs_sim
@pytest.mark.parametrize("fault", ["adam_ignores_grad_scale", "adam_ignores_found_inf"])
def test_fused_adam_that_ignores_the_grad_scaler_is_found(cli, fault):
    finding, case = found_and_replayed(cli, fault, "--op _fused_adam --max-cases 32")
    assert finding["kind"] == "wrong_value"
    given = {"grad_scale", "found_inf"} & case["steps"][0]["kwargs"].keys()
    assert given == {fault.removeprefix("adam_ignores_")}


@needs_sim
def test_fused_adam_unscales_and_skips_an_overflow(cli):
    script = """
for found_inf in (0.0, 1.0):
    p = torch.ones(1).npu()
    p.grad = torch.tensor([8.0]).npu()
    adam = torch.optim.Adam([p], lr=torch.tensor(0.5).npu(), eps=2.0, fused=True)
    adam.grad_scale, adam.found_inf = torch.tensor(4.0).npu(), torch.tensor(found_inf).npu()
    adam.step()
    print(p.item(), p.grad.item())
"""
    # The first step is lr * g / (|g| + eps), with g = 8 / 4.
    assert printed_on_sim(script) == pytest.approx([0.75, 2, 1, 8])


@needs_sim
@pytest.mark.parametrize(("fault", "status"), [("--fault adam_ignores_grad_scale", 1), ("", 0)])
def test_an_audit_judges_a_scaled_step(cli, fault, status):
    Path("train.py").write_text("""import torch, torch_npu
p = torch.ones(3).npu()
p.grad = torch.full((3,), 8.0).npu()
adam = torch.optim.Adam([p], lr=torch.tensor(0.5).npu(), fused=True)
adam.grad_scale, adam.found_inf = torch.tensor(4.0).npu(), torch.tensor(0.0).npu()
adam.step()
""")
    ran = cli(f"audit --json --target sim {fault} train.py")
    assert ran.status == status, ran.err
    assert ran.json["ops"]["_fused_adam"]["failed" if status else "passed"] == 1
