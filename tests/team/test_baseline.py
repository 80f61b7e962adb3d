"""`fuzz --baseline`, across an upgrade."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, needs_sim, plugin

pytestmark = needs_sim
SMALL = "--dtype float32 --max-elements 16 --chains 0 --seed 1 --workers 1"
UPGRADE = ("--import", plugin("upgraded_runtime"))


def changes(ran):
    return ran.json["by_target"]["sim"]["baseline"]


def ops(rows):
    return [row["op"] for row in rows]


def test_an_upgrade_is_told_apart_from_what_was_there(cli):
    first = "--fault clamp_drops_nan,nll_mean_ignores_weights --op exp,sin,abs,neg,clamp,nll_loss"
    cli(f"fuzz {first} {SMALL} --max-cases 700 --json old.json --corpus old")
    old = json.loads(Path("old.json").read_text())
    ran = cli("fuzz --baseline old.json --fault nll_mean_ignores_weights --json -", *UPGRADE)
    seen = changes(ran)
    assert seen["rerun"] == seen["cases"] == old["cases"] and ran.status == 1
    assert [ops(seen[key]) for key in ("new", "fixed", "remaining", "support_lost")] == [
        ["neg"],
        ["clamp"],
        ["nll_loss"],
        ["sin"],
    ]
    (drift,) = seen["drifted"]
    assert drift["op"] == "exp" and 0 < drift["error_before"] < drift["error_after"] < 3e-7
    assert "exp in float32" in ran.err and "support lost    sin (float32)" in ran.err

    # The rerun is itself a baseline, here for going back.
    Path("new.json").write_text(ran.out)
    back = changes(cli("fuzz --baseline new.json --op sin,neg --corpus none --json -"))
    assert (ops(back["support_gained"]), ops(back["fixed"]), back["new"]) == (["sin"], ["neg"], [])


def test_the_first_version_of_a_report_is_a_baseline_and_nothing_has_changed(cli):
    ran = cli("fuzz --workers 2 --json - --baseline", ROOT / "tests/samples/report-1/report.json")
    seen = changes(ran)
    assert seen["rerun"] == seen["cases"] > 30 and ran.status == 0
    assert all(each["before"] == each["after"] for each in seen["outcomes"])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda own: own.pop("ledger"), "lists no cases to rerun"),
        (lambda own: own["ledger"].update(packed="AAAA"), "its ledger is damaged"),
        (lambda own: own["ledger"].update(format_version=99), "newer than this npufuzz"),
    ],
)
def test_a_bad_baseline_is_named(cli, edit, cause):
    report = json.loads((ROOT / "tests/samples/report-1/report.json").read_text())
    edit(report["by_target"]["sim"])
    Path("old.json").write_text(json.dumps(report))
    ran = cli("fuzz --baseline old.json --workers 1")
    assert ran.status == 2 and cause in ran.err
