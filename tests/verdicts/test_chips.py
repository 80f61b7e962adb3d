import pytest

from tests.support import needs_sim

pytestmark = needs_sim
FUZZ = "fuzz --target sim --seed 3 --workers 1 --max-elements 2048 --json -"


def test_a_dtype_that_private_formats_refuse_is_learnt_once(cli):
    refusing = "--target-option base_format_only=float64,int64"
    ran = cli(f"{FUZZ} --op add --format FRACTAL_NZ --format NC1HWC0 --max-cases 200 {refusing}")
    assert (ran.status, ran.findings) == (0, [])
    assert any("lacks some private formats for float64, int64" in n for n in ran.json["notes"])
    assert ran.json["ops"]["add"]["unsupported"] == 0


def test_a_silent_fallback_is_no_pass(cli):
    counts = cli(f"{FUZZ} --op scatter_reduce --max-cases 64").json["ops"]["scatter_reduce"]
    assert counts["fallback"] > counts["passed"]


@pytest.mark.parametrize("chip", ["Ascend910B4", "Ascend310P3", "Ascend950"])
def test_fused_ops_stay_within_what_each_chip_promises(cli, chip):
    ops = "npu_rotary_mul,npu_rms_norm,npu_add_rms_norm,npu_fusion_attention"
    ran = cli(f"{FUZZ} --op {ops} --max-cases 400 --target-option chip={chip}")
    assert (ran.status, ran.findings) == (0, [])
    assert all(counts["passed"] for counts in ran.json["ops"].values())


def test_a_device_that_cannot_cast_to_float64_raises_no_alarm(cli):
    ops = "add,mul,sum,to,where,cat"
    ran = cli(f"{FUZZ} --op {ops} --max-cases 600 --target-option float64_casts=false")
    assert (ran.status, ran.findings) == (0, [])
