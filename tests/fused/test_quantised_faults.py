"""A fault in each op is found, shrunk and shown by a script. Chips refuse what they lack."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest

from npufuzz.sim.internals import supports_python_devices
from npufuzz.worker.targets.eager.ascend_profile import ascend_profile

pytestmark = pytest.mark.skipif(not supports_python_devices(), reason="needs the software NPU")
FAULTS = Path(__file__).with_name("quantised_faults.py")
FUZZ = "fuzz --target sim --workers 1 --seed 1 --max-elements 2048"
NEWEST = "--target-option chip=Ascend950"
# A tensor of the shrunk case. Sizes that must be even, or add up, may stay as they were drawn.
SHRUNK = {
    "npu_grouped_matmul": ("x0", [ANY, 1]),
    "npu_quant_matmul": ("x1", [17, 1]),
    "npu_transpose_batchmatmul": ("input", [2, 2, ANY]),
    "npu_dynamic_block_quant": ("x", [1, 129]),
    "npu_dynamic_mx_quant": ("input", [1, ANY]),
    "npu_dynamic_mx_quant_with_dual_axis": ("input", [65, ANY]),
    "npu_grouped_dynamic_mx_quant": ("x", [ANY, 1]),
}


# One process runs them all, since each would spend seconds on importing torch.
RUN_SCRIPTS = """
import runpy, sys

faults, *scripts = sys.argv[1:]
for script in scripts:
    runpy.run_path(script, run_name="__main__")
runpy.run_path(faults)
for script in scripts:
    try:
        runpy.run_path(script, run_name="__main__")
    except AssertionError:
        print("fails only with the fault:", script)
"""


def script_of_the_shrunk_finding(cli, op):
    ran = cli(f"{FUZZ} {NEWEST} --op {op} --corpus {op} --max-cases 48 --json --import", FAULTS)
    assert ran.status == 1, op
    assert [(each["op"], each["kind"]) for each in ran.findings] == [(op, "wrong_value")]
    (file,) = Path(op).glob("*.json")
    name, shape = SHRUNK[op]
    shrunk = json.loads(file.read_text())["case"]["tensors"][name]["shape"]
    assert shrunk == [1] * (len(shrunk) - len(shape)) + shape, op
    script = cli("show --script", file).out
    assert f"torch_npu.{op}" in script and "import npufuzz" not in script
    Path(f"{op}.py").write_text(script)
    return f"{op}.py"


def test_a_fault_in_each_op_is_found_shrunk_and_shown_by_its_script(cli):
    scripts = [script_of_the_shrunk_finding(cli, op) for op in SHRUNK]
    Path("all.py").write_text(RUN_SCRIPTS)
    command = [sys.executable, "-m", "npufuzz", "sim", *NEWEST.split(), "all.py", "--", FAULTS]
    ran = subprocess.run([*command, *scripts], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    for script in scripts:
        assert f"fails only with the fault: {script}" in ran.stdout


@pytest.mark.parametrize(
    ("chip", "lacking"),
    [
        ("Ascend950", []),
        ("Ascend910B4", [op for op in SHRUNK if "_mx_" in op]),
        ("Ascend910A", list(SHRUNK)),
    ],
)
def test_an_op_that_a_chip_lacks_is_unsupported_and_the_others_pass(cli, chip, lacking):
    # A run is red if an op that it names in full never ran, so these are patterns.
    ops = ",".join(["abs", *(f"*{op}" for op in SHRUNK)])
    ran = cli(f"{FUZZ} --target-option chip={chip} --op {ops} --max-cases 128 --json")
    assert (ran.status, ran.findings) == (0, [])
    for op in SHRUNK:
        counts = ran.json["ops"][op]
        assert (counts["unsupported"] > 0, counts["passed"] == 0) == (op in lacking,) * 2, op


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("call aclnnDynamicMxQuantV2 failed, error code is 361001", "unsupported"),
        ("aclnnX or aclnnXGetWorkspaceSize not in libopapi.so, or libopapi.so", "unsupported"),
        ("call aclnnAdd failed, error code is 361001", "error"),
    ],
)
def test_only_a_missing_kernel_is_excused(message, expected):
    profile = ascend_profile("Ascend910B4", {}, has_bfloat16=True, has_inf_nan=True)
    assert profile.classify(f"RuntimeError: {message}") == expected
