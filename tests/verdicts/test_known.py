"""An accepted bug stays green, and hides no other."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, needs_sim, plugin


@pytest.mark.parametrize(
    "ops",
    [
        "minor_then_major",
        "count_then_rank",
        "rank_then_higher",
        "values_then_others",
        "flaky_then_steady",
        "history_then_steady",
        "refuses_high_ranks,refuses_later",
    ],
)
def test_a_second_bug_turns_smoke_red(cli, ops, monkeypatch):
    monkeypatch.setattr("npufuzz.parent.engine.triage.history._MOST_CULPRITS", 1)
    options = f"--target cpu --op {ops} --max-cases 120 --max-elements 128 --workers 1 --json -"
    imports = ("--import", plugin("paired_bugs"))
    assert len(cli(f"fuzz {options} --seed 1", *imports).findings) == 1
    cli("accept --all --reason known")
    assert cli(f"smoke {options}", *imports).status == 0
    Path("second-bug").touch()
    assert cli(f"smoke {options}", *imports).status == 1


@needs_sim
def test_an_acceptance_holds_when_its_op_is_not_chosen(cli):
    shutil.copytree(ROOT / "corpus", "corpus")
    cli("accept --all --reason known")
    options = "--op cross_entropy --dtype float32 --max-cases 250 --max-elements 64"
    ran = cli(f"smoke {options} --fault nll_mean_ignores_weights,clamp_drops_nan --json")
    assert (ran.status, [finding["op"] for finding in ran.findings]) == (0, ["nll_loss"])


@needs_sim
def test_a_kernels_bug_is_not_filed_again_for_the_gradients_that_it_corrupts(cli):
    options = "--op sum,mul,linear,relu --max-elements 64 --max-cases 600 --seed 1"
    ran = cli(f"fuzz --target sim {options} --json - --import", plugin("shared_kernels"))
    assert [(f["op"], f["kind"]) for f in ran.findings] == [
        ("sum", "wrong_value"),
        ("relu", "wrong_shape"),
    ]
    assert ran.findings[0]["also_in"]


def test_a_stored_case_that_is_now_refused_fails(cli):
    imports = ("--import", plugin("paired_bugs"))
    cli("fuzz --target cpu --op minor_then_major --max-cases 16 --seed 1", *imports)
    (path,) = Path("corpus").glob("*.json")
    path.write_text(path.read_text().replace("minor_then_major", "refuses_later"))
    assert cli("replay --target cpu", *imports).status == 0
    Path("second-bug").touch()
    assert cli("replay --target cpu --json -", *imports).findings[0]["kind"] == "declined"


def test_a_need_that_was_edited_wrongly_is_named(cli):
    stored = json.loads((ROOT / "tests/samples/format-1/finding.json").read_text())
    stored["seen"]["sim"]["needs"] = [{"feature": "values", "values": ["huge"]}]
    Path("case.json").write_text(json.dumps(stored))
    ran = cli("show case.json")
    assert ran.status == 2
    assert "['huge'] does not suit" in ran.err
