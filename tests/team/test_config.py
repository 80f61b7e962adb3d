"""Settings from a file."""

import shutil
from pathlib import Path

import pytest

from npufuzz.cli.settings_file import read_settings
from npufuzz.testing.open_target import Setup
from npufuzz_strategies.model.case import Tensor
from tests.support import ROOT, needs_sim, one_step, plugin, write_case

SAMPLE = ROOT / "tests/samples/config-1/npufuzz.toml"


@needs_sim
def test_the_file_decides_what_flags_leave_open(cli, monkeypatch):
    shutil.copy(SAMPLE, ".")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    report = cli("fuzz --json -").json
    own = report["by_target"]["sim"]
    assert (report["cases"], report["seed"], list(report["ops"])) == (48, 1, ["nll_loss"])
    assert own["faults"] == ["nll_mean_ignores_weights"] and own["tolerances"][0]["reason"]
    (finding,) = cli("fuzz --max-cases 240 --json -").findings
    assert Path(finding["path"]).parent == Path("../cases")
    assert len(cli("list --json -").json) == 1
    report = cli("smoke --target cpu --op neg --json -").json
    assert (report["targets"], report["cases"], report["exit_status"]) == (["cpu"], 16, 0)
    assert cli("list --no-config --json -").json == []


def test_a_file_as_people_type_it_reads_like_a_clean_one(tmp_path):
    clean, typed = tmp_path / "npufuzz.toml", tmp_path / "pyproject.toml"
    clean.write_text('targets = ["npu"]\nmax-time = "90"\n')
    typed.write_text("[tool.npufuzz]\r\ntarget = ' npu '\r\nmax_time = 90", "utf-8-sig")
    assert read_settings(clean) == read_settings(typed)


def test_the_sample_of_format_2_sets_the_limit_for_a_start():
    (target,) = Setup.of({}, ROOT / "tests/samples/config-2").targets
    assert (target.target.name, target.start_timeout) == ("cpu", 120)


def test_another_projects_broken_pyproject_is_left_alone(cli):
    Path("pyproject.toml").write_text("[tool.other\n")
    assert cli("list").status == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max-tiem = 5", "unknown key 'max-tiem': did you mean max-time"),
        ("[smoke]\nsede = 1", "smoke: unknown key 'sede': did you mean seed"),
        ("op = 'a'\nops = ['b']", "ops is given twice"),
        ("max-cases = 0", "max_cases: Input should be greater"),
        ("max-time = 'soon'", "max-time takes a time"),
        ("start-timeout = 0", "start-timeout takes a time"),
        ("dtypes = ['flaot32']", "did you mean float32"),
        ("[[tolerances]]\nop = 'gelu'\nrtol = 0.1", "tolerances.0.reason: Field required"),
        ("[[tolerances]]\nop = 'gelu'\nreason = 'x'", "needs an rtol or an atol"),
        ("targets = npu", "not valid TOML"),
        ("format-version = 3", "newer than this npufuzz"),
    ],
)
def test_a_mistake_is_named_with_its_file(cli, text, cause):
    Path("npufuzz.toml").write_text(text)
    ran = cli("fuzz")
    assert ran.status == 2 and "npufuzz.toml: " in ran.err and cause in ran.err


@needs_sim
@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ("op = 'gelu'\nrtol = 0.02", 0),
        ("op = 'gelu'\nrtol = 0.005", 1),
        ("op = 'gelu'\nrtol = 0.02\ndtype = 'fp16'", 1),
        ("op = 'gelu'\nrtol = 0.02\ntarget = 'npu:1'", 1),
        ("op = 'relu'\nrtol = 0.02", 1),
        ("op = 'gleu'\nrtol = 0.02", 2),
    ],
)
def test_a_tolerance_covers_what_it_names_and_no_more(cli, entry, status):
    Path("npufuzz.toml").write_text(f"[[tolerances]]\n{entry}\nreason = 'a table of values'")
    path = write_case(Path("case.json"), one_step("gelu", {"x": Tensor((), "float32", (2.0,))}))
    ran = cli("replay --target sim", path, "--import", plugin("upgraded_runtime"))
    assert ran.status == status and (status or "a table of values" in ran.out)
