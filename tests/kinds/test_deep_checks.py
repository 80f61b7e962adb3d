"""Failures that lie beyond one call's values: in aliasing, memory, history and timing."""

from pathlib import Path

from tests.forked import run_on_sim
from tests.support import needs_sim, plugin

pytestmark = needs_sim
DEEP = ("--import", plugin("deep_bugs"))


def assert_script_shows_it(cli, finding):
    Path("repro.py").write_text(cli("show --script", finding["path"]).out)
    status, printed = run_on_sim("repro.py", imports=[plugin("deep_bugs")])
    assert status == 1 and "passed" not in printed.splitlines()
    assert "passed" in run_on_sim("repro.py")[1].splitlines()


def test_a_view_must_alias_and_a_copy_must_not(fuzz, cli):
    copy, view = fuzz("roll,unfold", *DEEP, "--dtype", "float32", cases=256)
    assert (copy["kind"], view["kind"]) == ("wrong_alias", "wrong_alias")
    assert "shares storage with input, and is a copy on the CPU" in copy["detail"]
    assert view["detail"].startswith("output is a copy")
    assert_script_shows_it(cli, copy)


def test_a_result_that_is_only_added_to_shows_in_poisoned_memory(fuzz, cli):
    (finding,) = fuzz("floor", *DEEP, cases=64)
    assert (finding["severity"], finding["elements"], finding["flaky_rate"]) == ("major", 1, None)
    assert "what freed memory held" in finding["detail"]
    assert_script_shows_it(cli, finding)


def test_stale_operands_are_one_finding_of_two_calls(fuzz, cli):
    fault = ("--fault", "repeat_call_reads_old_operands")
    (finding,) = fuzz("where,addcmul,maximum,clamp_min", *fault, "--seed=2", cases=500)
    assert finding["needs"][0] == "an earlier call of the same signature"
    assert (len(finding["case"]["steps"]), finding["elements"]) == (2, 1)
    assert {"where", "addcmul"} <= {finding["op"], *finding["also_in"]}
    assert [cli("replay --target sim", *each).status for each in (fault, ())] == [1, 0]


def test_history_is_bisected_to_the_call_that_corrupts_a_later_one(fuzz, cli):
    (finding,) = fuzz("erfinv,sign", *DEEP, "--dtype", "float16", cases=32)
    assert [step["op"] for step in finding["case"]["steps"]] == ["erfinv", "sign"]
    assert finding["needs"][0] == "an earlier erfinv"
    assert finding["call"].startswith("erfinv(float16[")
    assert finding["elements"] == 1
    assert cli("replay --target sim", *DEEP).status == 1


def test_a_cache_that_forgets_an_option_is_two_calls_that_shrink_together(fuzz, cli):
    finding, *_ = fuzz("gelu", *DEEP, "--dtype", "float32", cases=160)
    assert (finding["needs"][0], finding["elements"]) == ("an earlier gelu", 1)
    assert finding["call"].count("approximate='tanh'") == 1
    assert cli("replay --target sim", finding["path"], *DEEP).status == 1


def test_an_error_on_the_next_op_is_blamed_on_its_cause(fuzz):
    options = ("--fault", "downsample_faults_next_op", "--dtype", "float32")
    (finding,) = fuzz("upsample_linear1d,exp", *options, cases=600, elements=2048)
    assert (finding["op"], finding["kind"]) == ("upsample_linear1d", "crash")
    assert finding["detail"].startswith("the next op raised")


def test_sizes_that_do_not_fit_must_be_rejected(fuzz):
    (finding,) = fuzz("dot", *DEEP, "--invalid-inputs", cases=400)
    assert finding["kind"] == "missing_error"
    assert "sizes that do not fit" in finding["detail"]
