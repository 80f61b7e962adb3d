from pathlib import Path

import pytest

from tests.scale.runs import SMALL, cases_of
from tests.support import needs_sim, plugin

pytestmark = needs_sim
PACKED = f"fuzz --target sim --target-option copy_delay=1e-9 --workers 1 {SMALL} --json"


def test_a_batch_makes_few_copies_and_the_op_sees_the_same(cli):
    logs = {}
    for flag in ("--batch", "--no-batch"):
        ran = cli(f"{PACKED} {flag} --op mul --max-cases 160 --import", plugin("counting_copies"))
        assert ran.status == 0
        logs[flag] = cases_of(ran.json), *(Path(f"{n}.log").read_text() for n in ("seen", "copies"))
        for path in Path().glob("*.log"):
            path.unlink()
    (cases, seen, copies), (cases_alone, seen_alone, copies_alone) = logs.values()
    # In a batch, a call's repeats come after all the first calls.
    assert cases == cases_alone and sorted(seen.splitlines()) == sorted(seen_alone.splitlines())
    assert "NC1HWC0" in seen and len(set(seen.splitlines())) > 100
    assert len(copies) < len(copies_alone) / 2.5


@pytest.mark.parametrize(
    ("fault", "op", "kind"),
    [
        ("nll_mean_counts_ignored", "nll_loss", "wrong_value"),
        ("linear_expanded_aborts", "linear", "crash"),
        ("repeat_call_reads_old_operands", "addcmul", "wrong_value"),
    ],
)
def test_a_failure_in_a_batch_is_found_and_shrunk(cli, fault, op, kind):
    (finding,) = cli(f"{PACKED} --fault {fault} --op {op} --dtype float32 --max-cases 300").findings
    assert (finding["op"], finding["kind"], finding["flaky_rate"]) == (op, kind, None)
    assert finding["elements"] <= 4


@pytest.mark.parametrize("how", ["crash", "error", "wrong"])
def test_broken_packing_is_blamed_on_no_case(cli, how):
    Path("how").write_text(how)
    ran = cli(f"{PACKED} --op exp --max-cases 64 --import", plugin("bad_packing"))
    assert (ran.status, ran.json["compared"]) == (0, 64)


def test_a_crash_that_does_not_come_again_alone_is_kept(cli):
    ran = cli(f"{PACKED} --op abs --dtype float32 --max-cases 16 --import", plugin("crash_once"))
    (finding,) = ran.findings
    assert (finding["kind"], finding["flaky_rate"], ran.json["cases"]) == ("crash", 0, 16)


def test_running_out_of_the_memory_budget_is_no_finding(cli):
    ran = cli("fuzz --target sim --op add,exp --seed 3 --max-cases 400 --device-memory 4k --json")
    reasons = {each["reason"] for each in ran.json["by_target"]["sim"]["not_compared"]}
    assert (ran.status, ran.findings) == (0, [])
    assert "out of memory" in reasons and ran.json["compared"] > 100
