"""Lifecycles through the command line."""

from pathlib import Path

import pytest

from npufuzz.parent.corpus.store import Corpus
from tests.forked import run_on_sim
from tests.support import ROOT, needs_sim, plugin

pytestmark = needs_sim


@pytest.fixture
def fuzz(cli):
    def run(op, *more, cases=300):
        options = f"--op lifecycle.{op} --max-cases {cases} --seed 1 --workers 1 --json -"
        return cli(f"fuzz {options}", *more)

    return run


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_a_correct_device_raises_no_alarm(fuzz, target):
    report = fuzz("*", "--target", target, cases=450).json
    assert report["findings"] == [] and len(report["ops"]) == 3
    assert report["compared"] > 0.97 * report["cases"] and report["signatures"] > 300


def test_a_fault_is_shrunk_accepted_and_seen_to_be_fixed(cli, fuzz):
    faulty = ("--fault", "zero_grad_keeps_values")
    (finding,) = fuzz("module", *faulty, cases=100).findings
    actions = [step["action"] for step in finding["case"]["steps"]]
    assert actions == ["new", "backward", "zero_grad.module"]
    assert "zero_grad.flag=False" in finding["needs"]
    assert "model1.zero_grad(set_to_none=False)" in cli("show", finding["id"]).out
    cli("accept --all --reason known")
    assert fuzz("module", *faulty, "--seed", 2, cases=100).status == 0
    assert fuzz("module", *faulty, "--fault", "data_assignment_lost", cases=64).status == 1
    assert [each["id"] for each in cli("replay --target sim --json -").json["fixed"]] == [
        finding["id"]
    ]


def test_one_fault_in_two_lifecycles_is_one_finding(fuzz):
    (finding,) = fuzz("[tm]*", "--fault", "deepcopy_shares_storage", cases=250).findings
    assert (finding["kind"], finding["steps"], len(finding["also_in"])) == ("wrong_alias", 2, 1)


def test_one_fault_after_many_actions_is_one_finding_and_one_acceptance(cli, fuzz):
    faulty = ("--fault", "state_dict_saves_scratch")
    (finding,) = fuzz("module", *faulty, cases=50).findings
    assert finding["steps"] == 1 and Corpus(Path("corpus")).one(finding["id"]).seen["sim"].also
    cli("accept --all --reason known")
    assert fuzz("module", *faulty, cases=50).status == 0


def test_an_accepted_fault_does_not_hide_a_broader_one(cli, fuzz):
    faulty = ("--fault", "module_move_unties_weights", "--dtype", "float32")
    assert fuzz("module", *faulty, cases=50).findings
    cli("accept --all --reason known")
    ran = fuzz("module", *faulty, "--import", plugin("broken_modules"), cases=50)
    new = [each for each in ran.findings if not each["accepted"]]
    assert any(each["kind"] == "wrong_alias" and "[linear]" in each["call"] for each in new)


def test_a_kernels_bug_is_filed_under_its_op(fuzz):
    ran = fuzz(
        "module", "--op", "copy", "--dtype", "float32", "--fault", "copy_rows_misaligned", cases=64
    )
    assert [(each["op"], each["also_in"]) for each in ran.findings] == [
        ("copy", ["lifecycle.module"])
    ]


def test_wrong_values_do_not_hide_a_later_step(cli):
    path = stored_faults()["zero_grad_keeps_values"].path
    for faults, kind in [("", "wrong_value"), (",zero_grad_keeps_values", "wrong_gradient")]:
        ran = cli(f"replay --target sim --json - --fault copy_rows_misaligned{faults}", path)
        assert [each["kind"] for each in ran.findings] == [kind]


def test_a_crash_is_shrunk_and_then_avoided(fuzz):
    ran = fuzz("tensor", "--target", "sim", "--import", plugin("dying_resize"), cases=400)
    (finding,) = ran.findings
    assert (finding["kind"], finding["needs"][0], finding["steps"]) == ("crash", "resize", 2)
    assert ran.json["ops"]["lifecycle.tensor"]["passed"] > 300


def test_a_format_that_is_asked_for_is_cast_to(fuzz):
    report = fuzz("module", "--target", "sim", "--format", "FRACTAL_Z", cases=60).json
    assert list(report["by_target"]["sim"]["formats"]) == ["FRACTAL_Z"]
    assert report["exit_status"] == 0


def stored_faults():
    files = (file for file in Corpus(ROOT / "corpus").load().files if file.case.is_lifecycle)
    return {file.seen["sim"].faults[0]: file for file in files if "sim" in file.seen}


@pytest.mark.parametrize("fault", ["module_move_replaces_parameters", "deepcopy_shares_storage"])
def test_a_script_fails_with_the_fault_and_passes_without(cli, fault):
    Path("repro.py").write_text(cli("show --script", stored_faults()[fault].path).out)
    assert "AssertionError" in run_on_sim("repro.py", fault)[1]
    status, printed = run_on_sim("repro.py")
    assert status == 0 and "Error" not in printed
