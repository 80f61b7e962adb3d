"""Whole runs on the files that a team keeps: spreadsheets, baselines of them, and renamed cases."""

import json
import subprocess
import sys
from pathlib import Path

from npufuzz_strategies.model.case import Recipe, Tensor
from tests.support import ROOT, needs_sim, one_step, plugin, write_case

FAULTY = ("--target", "cpu", "--import", plugin("faulty_ops"))
UPGRADE = ("--import", plugin("upgraded_runtime"))
TABLE = """op,dtype,shape,weight_shape
exp,float32,40x7
sin,float32,[9]
gelu,float32,[2]
nll_loss,float32,8x3,[3]
abs,float32,[5]
"""


def changed_ops(ran):
    changes = ran.json["by_target"]["sim"]["baseline"]
    keys = (
        "new",
        "fixed",
        "remaining",
        "not_compared",
        "support_gained",
        "support_lost",
        "drifted",
    )
    return {key: [each["op"] for each in changes[key]] for key in keys if changes[key]}


@needs_sim
def test_a_workbook_and_its_csv_in_gbk_run_the_same_rows(cli):
    samples = ROOT / "tests/samples/table-2"
    text = (samples / "rows.csv").read_text("utf-8").upper()
    Path("ROWS (1).CSV").write_bytes(text.encode("gbk"))
    ran = cli("check --target sim --encoding gbk --json -", samples / "rows.xlsx", "ROWS (1).CSV")
    rows = [(row["call"], row["outcome"]) for row in ran.json["rows"]]
    assert ran.status == 0 and rows[:5] == rows[5:] and ran.json["compared"] == 10


@needs_sim
def test_a_checks_report_is_a_baseline_for_check_and_for_fuzz(cli):
    Path("rows.csv").write_text(TABLE)
    cli("check rows.csv --fault nll_mean_ignores_weights --seed 4 --json old.json --corpus old")
    head, *rows = TABLE.splitlines()
    Path("rows.csv").write_text("\n".join([head, "tanh,float32,[3]", *reversed(rows)]))
    expected = {"new": ["gelu"], "fixed": ["nll_loss"], "support_lost": ["sin"], "drifted": ["exp"]}

    ran = cli("check rows.csv --baseline old.json --json -", *UPGRADE)
    assert changed_ops(ran) == expected and ran.json["seed"] == 4
    assert [(row["before"], row["outcome"]) for row in ran.json["rows"][:4]] == [
        (None, "passed"),
        ("passed", "passed"),
        ("failed", "passed"),
        ("passed", "failed"),
    ]
    assert "(before: failed)" in ran.err and "the baseline lacks 1 of 6 rows" in ran.json["notes"]

    ran = cli("fuzz --baseline old.json --corpus new --workers 1 --json -", *UPGRADE)
    assert changed_ops(ran) == expected


def test_an_old_finding_remains_only_while_a_row_fails(cli):
    call = "check neg_tail(float16[20])"
    cli(f"{call} --json old.json --corpus old", *FAULTY)
    (old,) = json.loads(Path("old.json").read_text())["findings"]
    ran = cli(f"{call} --baseline old.json --json -", *FAULTY)
    changes = ran.json["by_target"]["cpu"]["baseline"]
    assert (ran.status, changes["rerun"], changes["new"]) == (1, 1, [])
    assert [each["id"] for each in changes["remaining"]] == [old["id"]]
    ran = cli("check neg_tail(float16[9]) --baseline old.json --corpus other --json -", *FAULTY)
    assert (ran.status, ran.json["by_target"]["cpu"]["baseline"]["fixed"]) == (0, [])


def test_a_failing_case_fails_the_run_whatever_the_case_of_its_name(cli):
    tensor = Tensor((20,), "float16", Recipe("uniform", 1, 2))
    write_case(Path("corpus/finding.JSON"), one_step("neg_tail", {"input": tensor}))
    write_case(Path("corpus/passes.json"), one_step("abs", {"input": tensor}))
    assert cli("replay", *FAULTY).status == 1
    cli("accept corpus/finding.JSON --target cpu --reason known")
    Path("corpus/accepted.toml").rename("corpus/accepted.TOML")
    assert cli("replay", *FAULTY).status == 0

    flags = ["--npufuzz-target=cpu", f"--npufuzz-import={plugin('faulty_ops')}"]
    ran = subprocess.run([sys.executable, "-m", "pytest", "corpus", *flags], capture_output=True)
    assert b"1 passed, 1 xfailed" in ran.stdout
