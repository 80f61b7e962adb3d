"""A fault in each fused op of a transformer's layer is found."""

from pathlib import Path

import pytest

from tests.support import needs_sim

FAULTS = Path(__file__).with_name("layer_faults.py")
FUZZ = "fuzz --target sim --workers 1 --seed 1 --max-elements 2048 --max-cases 48 --json"
OPS = "rms_norm add_rms_norm swiglu rotary_mul scaled_masked_softmax dynamic_quant fusion_attention"


@needs_sim
@pytest.mark.parametrize("op", [f"npu_{name}" for name in OPS.split()])
def test_its_cases_are_valid_and_its_fault_is_found(cli, op):
    ran = cli(f"{FUZZ} --op {op} --import", FAULTS)
    assert op in {each["op"] for each in ran.findings if each["kind"].startswith("wrong")}
    assert ran.json["ops"][op]["invalid"] <= 4
