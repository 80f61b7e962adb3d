"""Paddle and MindSpore themselves: `make test-frameworks`."""

from pathlib import Path

import pytest

from npufuzz_strategies.model.case import Tensor
from tests.runtimes import checks
from tests.support import FRAMEWORKS, one_step, write_case

pytestmark = pytest.mark.parametrize("target", FRAMEWORKS)


def test_the_mapped_ops_pass_on_plain_cases(cli, target):
    """A wrong mapping would fail or be declined in most of an op's cases."""
    options = "--dtype float32 --chains 0 --max-elements 64 --max-cases 3000 --seed 1 --workers 1"
    ops = cli(f"fuzz --target {target} {options} --max-time 200 --json -").json["ops"]
    sound = [op for op, counts in ops.items() if counts["passed"] > counts["failed"]]
    assert len(sound) > 0.85 * len(ops) > 100


def test_gradients_and_chains_raise_no_false_major_alarm(cli, target):
    options = "--dtype float32 --max-elements 64 --max-cases 400 --chains 0.3 --seed 1"
    report = cli(f"fuzz --target {target} --op neg,tanh,relu {options} --json -").json
    # Both really lose a NaN in relu. MindSpore's tanh is approximate, which is minor.
    major = [(f["op"], f["needs"]) for f in report["findings"] if f["severity"] == "major"]
    assert major == [("relu", ["a NaN"])]
    assert report["chains"] and report["compared"] > 300


def test_lifecycles_raise_no_alarm_but_the_stored_ones(cli, target):
    options = "--op lifecycle.* --max-cases 1000 --seed 1 --json - --corpus"
    report = cli(f"smoke --target {target} {options}", checks.CORPUS).json
    assert report["compared"] > 950 and report["findings"]
    assert [each["call"] for each in report["findings"] if not each["accepted"]] == []


def test_the_stored_findings_still_fail(cli, target):
    checks.check_stored_findings_still_fail(cli, target)


def test_a_script_shows_its_bug(cli, target):
    checks.check_a_script_shows_its_bug(cli, target)


def test_a_script_of_a_gradient_passes(cli, target):
    tensors = {
        "x": Tensor((2,), "float32", (0.5, -1.0), requires_grad=True),
        "grad": Tensor((2,), "float32", (2.0,)),
    }
    case = one_step("tanh", tensors, variant="backward", upstream=("grad",))
    ran = checks.run_alone(cli, write_case(Path("case.json"), case), target)
    assert ran.stdout.endswith("passed\n"), ran.stderr


def test_a_device_that_is_not_there_is_an_error(cli, target):
    ran = cli(f"fuzz --target {target} --target-option device=npu:0 --max-cases 1")
    assert ran.status == 2 and "cannot use the device 'npu:0'" in ran.err
