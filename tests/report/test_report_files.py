"""The reports of real runs, through the command line."""

import re
import subprocess
import sys
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest

from npufuzz.cli.finish import write_report_files
from npufuzz.cli.options import ResultFlags
from npufuzz.parent.engine.attachments import error_maps
from npufuzz_strategies.model.case import Tensor
from tests.report.runs import BUGS, find, run_of, target
from tests.support import one_step, run_script, write_case

REPORTS = "--junit out/j.xml --markdown out/s.md --html out/r.html"


def page():
    return unescape(re.sub(r"<[^>]*>", "", Path("out/r.html").read_text()))


def replayed(cli, op, tensor):
    write_case(Path("corpus/a.json"), one_step(op, {"input": tensor}))
    return cli(f"replay --target cpu {REPORTS} --import", BUGS)


def test_a_shrunk_tail_is_pictured_as_a_whole_tile(cli):
    options = "--op tail_tile --seed 1 --max-cases 96 --max-elements 2048 --workers 1 --chains 0"
    ran = cli(f"fuzz --target cpu {options} {REPORTS} --json --import", BUGS)
    (finding,) = ran.findings
    assert ran.status == 1 and finding["elements"] == 17
    assert "147 of 1,491 wrong" in page() and "after whole tiles of 8, 16, 32 or 64)" in page()
    assert finding["id"] in Path("out/s.md").read_text()
    assert ElementTree.parse("out/j.xml").getroot().get("failures") == "1"
    script = unescape(re.search(r"<pre>(.*?)</pre>", Path("out/r.html").read_text(), re.S)[1])
    assert script == cli(f"show {finding['id']} --script --import", BUGS).out
    with pytest.raises(AssertionError, match=r"expected -1\.0, got 0\.0"):
        run_script(script)


def test_a_failure_that_needs_its_values_is_pictured_before_it_was_shrunk(cli):
    options = "--op drops_nan --seed 1 --max-cases 96 --max-elements 2048 --workers 1 --chains 0"
    (finding,) = cli(f"fuzz --target cpu {options} {REPORTS} --json --import", BUGS).findings
    assert finding["elements"] == 1 and "the case before it was shrunk" in page()


def test_integers_are_pictured_too(cli):
    replayed(cli, "tail_tile", Tensor((17,), "int32", (1,)))
    assert "147 of 1,491 wrong" in page()


def test_a_crash_while_regrowing_costs_nothing(cli, monkeypatch):
    monkeypatch.setattr("npufuzz.parent.engine.attachments.enlarge._MOST_TRIALS", 2)
    assert replayed(cli, "crashes_when_grown", Tensor((3,), "float32", (1.0,))).status == 1
    assert "3 of 3 wrong" in page()


def test_a_target_that_died_costs_only_pictures_and_scripts(cli):
    ran = replayed(cli, "kills_the_card", Tensor((3,), "float32", (1.0,)))
    assert ran.status == 1 and "Failed: 1 finding" in page()
    assert re.search("No picture: the target did not work: .*the card is gone", page())


@pytest.mark.parametrize("ending", ["lost", "interrupted"])
def test_a_lost_card_or_an_interrupted_run_is_left_alone(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(error_maps, "can_be_pictured", lambda finding: True)
    monkeypatch.setattr(error_maps, "LocalWorker", lambda *_: pytest.fail("a worker was started"))
    find(npu := target("npu"))
    npu.lost = ending == "lost"
    run = run_of(npu, interrupted=ending == "interrupted")
    assert not write_report_files(ResultFlags(html=tmp_path / "r.html"), run, {})
    assert "Copy script" in (tmp_path / "r.html").read_text()


def test_a_target_that_never_starts_is_red_in_every_report(cli):
    Path("dead").touch()
    assert cli(f"smoke --target cpu --workers 1 {REPORTS} --import", BUGS).status == 2
    assert ElementTree.parse("out/j.xml").getroot().get("errors") == "1"
    for text in (page(), Path("out/s.md").read_text()):
        assert "nothing was compared" in text and "the card is gone" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--html .", "cannot write"), ("--junit -", "needs a file"), ("--html a --junit a", "both")],
)
def test_a_bad_path_is_refused_before_the_run(cli, options, cause):
    ran = cli(f"fuzz --target cpu {options}")
    assert ran.status == 2 and cause in ran.err and not ran.out


def test_one_report_that_cannot_be_written_spares_the_others(tmp_path):
    flags = ResultFlags(junit=Path("/dev/full"), markdown=tmp_path / "s.md")
    (error,) = write_report_files(flags, run_of(target()), {})
    assert "No space left" in str(error)
    assert "Passed" in (tmp_path / "s.md").read_text()


def test_reports_need_no_torch_in_the_parent():
    modules = ", ".join(
        f"npufuzz.parent.report.{n}" for n in ("page", "junit", "job_summary", "bug_report")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"],
        check=True,
    )


@pytest.mark.parametrize(("kinds", "failures"), [("crash", 0), ("wrong_value", 1)])
def test_fail_on_decides_in_the_reports_too(cli, kinds, failures):
    write_case(Path("corpus/a.json"), one_step("tail_tile", {"input": Tensor((17,), "float32")}))
    write_case(Path("corpus/b.json"), one_step("raises_its_file", {"input": Tensor((1,), "int32")}))
    ran = cli(f"replay --target cpu --fail-on error,{kinds} --junit j.xml --import", BUGS)
    assert ran.status == 1
    assert ElementTree.parse("j.xml").getroot().get("failures") == str(1 + failures)
