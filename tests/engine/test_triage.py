from pathlib import Path

import pytest

from tests.support import needs_sim, plugin

SMALL = "--seed 1 --max-elements 256 --json -"


@pytest.fixture
def fuzz(cli):
    def run(op, *more, cases=300):
        command = f"fuzz --target cpu --op {op} --max-cases {cases} {SMALL} --import"
        return cli(command, plugin("faulty_ops"), *more)

    return run


def test_a_failure_is_shrunk_explained_and_saved_once(fuzz):
    ran = fuzz("neg_tail", cases=600)
    (finding,) = ran.findings
    assert (ran.status, finding["kind"], finding["elements"]) == (1, "wrong_value", 17)
    assert finding["needs"][:2] == ["float16", "a size of 17 or more in the last axis of input"]
    assert finding["hits"] > 1
    assert list(Path("corpus").glob("*.json")) == [Path(finding["path"])]

    again = fuzz("neg_tail", "--seed", 2)
    assert [(each["id"], each["stored"]) for each in again.findings] == [(finding["id"], True)]


def test_a_known_bug_does_not_hide_a_second(fuzz):
    conditions = [finding["needs"] for finding in fuzz("neg_two_bugs", cases=800).findings]
    assert len(conditions) == 2
    assert ["float16"] in conditions
    assert any("input transposed" in each for each in conditions)


def test_a_crash_shrinks_and_is_then_avoided(fuzz, monkeypatch):
    # Every crash costs a restart until the rounds that were planned ahead are through.
    monkeypatch.setattr("npufuzz.parent.engine.fuzz.loop._BATCHES_PER_ROUND", 4)
    ran = fuzz("neg_crashes", cases=1500)
    (finding,) = ran.findings
    assert (finding["kind"], finding["elements"]) == ("crash", 1)
    assert finding["needs"] == ["input at an offset"]
    assert "signal 6" in finding["detail"] and "trap" in finding["detail"]
    assert "\x1b" not in ran.err
    assert ran.json["cases"] == 1500
    assert ran.json["ops"]["neg_crashes"]["failed"] < 40


def test_a_hang_shrinks(fuzz):
    (finding,) = fuzz("neg_hangs", "--case-timeout", "0.4", cases=14).findings
    assert (finding["kind"], finding["elements"], finding["needs"]) == ("hang", 1, ["float16"])


def test_a_changed_input(fuzz):
    assert {f["kind"] for f in fuzz("neg_changes_input", cases=32).findings} == {"input_changed"}


def test_a_flaky_failure_is_kept_once_with_its_rate(fuzz):
    (finding,) = fuzz("neg_flaky", cases=32).findings
    assert finding["flaky_rate"] == 0.3


def test_declining_one_shape_is_a_failure_unless_the_profile_says_so(fuzz, cli):
    ran = fuzz("neg_declines_odd")
    (finding,) = ran.findings
    assert (finding["kind"], finding["severity"], finding["elements"]) == ("declined", "minor", 1)
    assert ran.json["ops"]["neg_declines_odd"]["unsupported"] == 0
    assert cli("replay --target cpu --import", plugin("faulty_ops")).status == 1
    assert fuzz("neg_declines_odd", "--fail-on", "major").status == 0
    assert fuzz("neg_declines_odd", "--fail-on", "declined").status == 1
    declared = fuzz("neg_declines_odd", "--import", plugin("vendor_profile"), "--corpus", "other")
    assert (declared.status, declared.findings) == (0, [])


def test_a_target_that_declines_everything_is_not_green(fuzz):
    ran = fuzz("neg_declines_all", cases=32)
    assert (ran.status, ran.findings) == (2, [])
    assert ran.json["ops"]["neg_declines_all"]["unsupported"] == 32


def test_a_crash_of_the_reference_is_not_the_targets(fuzz):
    ran = fuzz("neg_bad_reference", "--dtype", "int8,float32", cases=2)
    assert (ran.status, ran.findings, ran.json["ops"]["neg_bad_reference"]["invalid"]) == (2, [], 2)


@needs_sim
def test_a_broken_transfer_is_one_finding(cli):
    command = f"fuzz --target sim --op abs,exp,add,sum --max-cases 300 {SMALL} --import"
    (finding,) = cli(command, plugin("broken_transfer")).findings
    assert finding["op"] == "transfer"
    assert len(list(Path("corpus").glob("*.json"))) == 1


@needs_sim
def test_one_kernels_bug_is_one_finding_across_the_ops_that_call_it(cli):
    options = "--fault nll_mean_ignores_weights --op cross_entropy,nll_loss --max-cases 450"
    (finding,) = cli(f"fuzz {options} {SMALL}").findings
    assert (finding["op"], finding["also_in"]) == ("nll_loss", ["cross_entropy"])
    assert len(list(Path("corpus").glob("*.json"))) == 1


@needs_sim
def test_a_bad_index_reaches_the_target_only_when_asked(cli):
    command = f"fuzz --target sim --op gather --max-cases 200 {SMALL}"
    faulty = ("--import", plugin("unchecked_gather"))
    assert cli(command, *faulty).findings == []
    assert cli(command, "--invalid-inputs").findings == []
    (finding,) = cli(command, *faulty, "--invalid-inputs").findings
    assert (finding["kind"], finding["elements"]) == ("missing_error", 1)
    assert cli("replay --target sim", *faulty).status == 2
