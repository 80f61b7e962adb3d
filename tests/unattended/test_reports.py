"""No older report passes for this run's, no input is lost, and a bad path is named early."""

import json
import os
import shutil
from pathlib import Path

import pytest

from npufuzz.cli import finish, launch
from tests.support import ROOT
from tests.unattended.support import ALL_REPORTS, CLEAN, REPORTS, report, reports_left

SAMPLES = ROOT / "tests/samples"


def test_bad_input_leaves_no_older_report(cli, green_reports):
    kept = {name: Path(name).read_bytes() for name in REPORTS.values()}
    Path("bad.toml").write_text("max-tiem = 5")
    for command in (
        "fuzz --no-such-flag",
        "fuzz --max-cases 0",
        "fuzz --max-time",
        "fuzz --config bad.toml",
        "fuzz --baseline none.json",
        "fuz",
        "smoke --dtype flaot32",
        "kernel none.py",
        "replay",
        "check none.txt",
        "shrink 0000",
        "merge none",
        "audit --no-such-flag 3",
    ):
        for name, content in kept.items():
            Path(name).write_bytes(content)
        assert cli(f"{command} {ALL_REPORTS}").status == 2, command
        assert reports_left() == [], command


def test_every_other_command_removes_its_older_json(cli):
    shutil.copytree(SAMPLES / "format-1", "corpus")
    for command in (
        "list",
        "list --corpus none",
        "show corpus/finding.json",
        "accept --all --reason known",
        "ops --op neg",
        "doctor --target cpu",
    ):
        assert cli(f"{command} --json=r.json").status == 0 and reports_left(), command
        assert cli(f"{command} --json=r.json --no-such-flag").status == 2
        assert reports_left() == [], command


def test_our_own_fault_leaves_no_older_report(cli, green_reports, monkeypatch):
    monkeypatch.setattr(launch, "run", lambda *_: 1 / 0)
    assert cli(f"{CLEAN} {ALL_REPORTS}").status == 3 and reports_left() == []


@pytest.mark.parametrize(("part", "left"), [("junit_xml", 3), ("print_summary", 4)])
def test_our_own_fault_in_one_report_spares_the_others(cli, monkeypatch, part, left):
    monkeypatch.setattr(finish, part, lambda *_: 1 / 0)
    ran = cli(f"{CLEAN} {ALL_REPORTS}")
    assert (ran.status, len(reports_left())) == (3, left) and "ZeroDivisionError" in ran.err


def test_a_link_to_an_older_report_stays_a_link(cli, green_reports):
    Path("link").symlink_to("r.json")
    cli("fuzz --no-such-flag --json link")
    assert Path("r.json").read_text() == ""
    assert cli(f"{CLEAN} --json link").status == report()["exit_status"] == 0


def test_no_input_is_removed_or_written_over(cli):
    Path("jobs").mkdir()
    shutil.copy(SAMPLES / "report-1/report.json", "jobs/r.json")
    shutil.copytree(SAMPLES / "format-1", "corpus")
    Path("link.json").symlink_to("jobs/r.json")
    for name in ("npufuzz.toml", "script.py", "rows.json"):
        Path(name).write_text("# mine\n")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for command, cause in (
        ("fuzz --baseline jobs/r.json --junit jobs/r.json", "would write over"),
        ("fuzz --baseline=link.json --html jobs/r.json", "would write over"),
        ("fuzz --baselin jobs/r.json --json jobs/r.json", "No such option"),
        ("merge jobs --json jobs/r.json", "would write over"),
        ("replay --json corpus/finding.json", "would write over"),
        ("list --json corpus/accepted.toml", "would write over"),
        ("show corpus/finding.json --json corpus/finding.json", "would write over"),
        ("fuzz --junit npufuzz.toml", "would write over"),
        ("fuzz --import script.py --html script.py", "would write over"),
        ("capture script.py --out calls.json --json script.py", "would write over"),
        ("sim script.py --json script.py", "would write over"),
        ("check --json rows.json", "Missing argument"),
        ("audit --steps x script.py --json jobs/r.json", "--steps"),
    ):
        ran = cli(command)
        assert ran.status == 2 and cause in ran.err, command
    assert cli("fuzz --json jobs/r.json --help").status == 0
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_merge_replaces_its_own_report_among_its_sources(cli):
    shutil.copytree(SAMPLES / "report-1", "jobs")
    cli("merge jobs --json jobs/all.json")
    first = report("jobs/all.json")
    ran = cli("merge jobs --json jobs/all.json")
    assert "2 reports joined" in ran.out and report("jobs/all.json")["cases"] == first["cases"]
    cli("merge jobs none --json jobs/all.json")
    assert not Path("jobs/all.json").exists()


@pytest.mark.parametrize("command", [CLEAN, "doctor --target cpu", "accept --all --reason x"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (".", "Is a directory"),
        ("file/r.json", "Not a directory"),
        ("loop", "Too many levels of symbolic links"),
        ("x" * 300, "File name too long"),
        ("/dev/full", "No space left on device"),
        ("/proc/r.json", ""),
    ],
    ids=lambda value: value[:20],
)
def test_a_path_that_cannot_be_written_is_refused_with_its_cause(cli, command, path, cause):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    ran = cli(command, "--json", path)
    assert (ran.status, ran.out) == (2, "")
    assert f"cannot write the report to {path}: {cause}" in ran.err


def test_a_report_can_go_to_a_pipe(cli):
    reader, writer = os.pipe()
    assert cli(f"list --json /dev/fd/{writer}").status == 0
    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "[]\n"


def test_a_report_can_replace_its_own_baseline(cli):
    run = "fuzz --target cpu --workers 1 --json r.json"
    assert cli(f"{run} --op abs --max-cases 8 --max-elements 8").status == 0
    assert cli(f"{run} --baseline r.json").status == 0
    assert json.loads(Path("r.json").read_text())["by_target"]["cpu"]["baseline"]["rerun"] == 8
