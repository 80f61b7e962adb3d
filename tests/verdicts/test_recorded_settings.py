import json

import pytest

from tests.support import needs_sim, plugin

pytestmark = needs_sim
SIM = f"--target sim --import {plugin('legacy_convolution')}"
FUZZ = f"fuzz {SIM} --op conv1d --dtype float32 --max-elements 64 --seed 1 --workers 1"
LEGACY = "--target-option allow_internal_format=true"


def only_finding(ran):
    (finding,) = ran.json["findings"]
    return finding


@pytest.fixture
def found(cli, tmp_path):
    ran = cli(f"{FUZZ} --format ND {LEGACY} --max-cases 16 --json -")
    (tmp_path / "old.json").write_text(ran.out)
    return only_finding(ran)


def test_by_default_only_a_private_input_takes_the_legacy_route(cli):
    assert cli(f"{FUZZ} --format ND --max-cases 16").status == 0
    finding = only_finding(cli(f"{FUZZ} --format NC1HWC0 --max-cases 16 --json -"))
    assert finding["record"]["settings"]["allow_internal_format"] == "auto"
    assert any("format" in each or "NC1HWC0" in each for each in finding["needs"])
    assert "allow_internal_format = True" in cli("show --script", finding["id"]).out


def test_a_finding_keeps_its_settings_unless_the_user_gives_others(cli, found, tmp_path):
    again = only_finding(cli(f"replay {SIM} --json -"))
    assert again["record"]["settings"] == found["record"]["settings"]
    assert cli(f"replay {SIM} --target-option allow_internal_format=auto").status == 0

    # The search goes on with its own settings, and leaves the finding's file as it is.
    before = (tmp_path / found["path"]).read_text()
    ran = cli(f"{FUZZ} --format NCHW --max-cases 16 --json -")
    assert ran.json["ops"]["conv1d"]["failed"] == 0
    assert (tmp_path / found["path"]).read_text() == before
    assert "passes on sim" not in cli(f"shrink {found['id']} {SIM}").out


def test_a_finding_of_other_settings_hides_no_bug_of_this_run(cli, found):
    ran = cli(f"{FUZZ} --max-cases 96 --json -")
    settings = [
        each["record"]["settings"]["allow_internal_format"] for each in ran.json["findings"]
    ]
    assert sorted(settings) == ["auto", "true"]


def test_a_baseline_runs_with_its_own_settings(cli, found):
    rerun = f"fuzz {SIM} --baseline old.json --corpus new --workers 1 --json -"
    ran = cli(rerun)
    assert ran.json["by_target"]["sim"]["settings"]["allow_internal_format"] == "true"
    assert only_finding(ran)["id"] == found["id"]
    assert cli(f"{rerun} --target-option allow_internal_format=false").json["findings"] == []


def test_a_setting_that_was_left_to_the_chip_is_left_to_it_again(cli, found, tmp_path):
    path = tmp_path / found["path"]
    file = json.loads(path.read_text())
    file["seen"]["sim"]["settings"]["precision_mode"] = "allow_fp32_to_fp16"
    path.write_text(json.dumps(file))
    ran = cli(f"smoke {SIM} --op conv1d,matmul --dtype float32 --max-cases 64 --workers 1 --json -")
    assert "precision_mode=allow_fp32_to_fp16" in " ".join(ran.json["notes"])
    assert ran.json["ops"]["matmul"]["failed"] == 0
