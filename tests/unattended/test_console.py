"""Whatever becomes of the console, a run ends as it would have."""

import os
import pty
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.unattended.support import CLEAN, FAULTY, report

SAMPLES = ROOT / "tests/samples/format-1"


def pipe_without_reader():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


def full_disk():
    return Path("/dev/full").open("w")


def terminal_that_went_away():
    terminal, its_end = pty.openpty()
    stream = os.fdopen(its_end, "w")
    os.close(terminal)
    return stream


@pytest.mark.parametrize("console", [pipe_without_reader, full_disk, terminal_that_went_away])
def test_a_broken_console_changes_no_status_and_loses_no_finding(cli, monkeypatch, console):
    for command, status in ((CLEAN, 0), (FAULTY, 1)):
        with console() as out, console() as err, monkeypatch.context() as patched:
            patched.setattr(sys, "stdout", out)
            patched.setattr(sys, "stderr", err)
            assert cli(f"{command} --json r.json").status == status
        assert report()["exit_status"] == status
    (finding,) = report()["findings"]
    assert finding["elements"] == 17 and Path(finding["path"]).exists()


def test_a_run_needs_no_streams_at_all(start):
    closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    assert start(f"{FAULTY} --json r.json", before=closed).wait() == 1
    assert [each["elements"] for each in report()["findings"]] == [17]
    assert start("fuzz --no-such-flag", before=closed).wait() == 2


def test_an_ascii_console_gets_all_the_text(cli, monkeypatch):
    with Path("log").open("w", encoding="ascii") as log, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", log)
        assert cli(f"{FAULTY} --corpus 用例").status == 1
        assert cli("show", SAMPLES / "finding.json").status == 0
    text = Path("log").read_text()
    assert r"\u7528\u4f8b/neg_tail" in text and "allowed +/-" in text


@pytest.mark.parametrize(
    ("console", "cause"), [(pipe_without_reader, "Broken pipe"), (full_disk, "No space left")]
)
def test_json_that_does_not_reach_standard_output_is_an_error(cli, monkeypatch, console, cause):
    with console() as out, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", out)
        ran = cli(f"{CLEAN} --junit r.xml --json")
    assert ran.status == 2 and f"cannot write the report to standard output: {cause}" in ran.err
    assert Path("r.xml").exists()


def test_json_for_a_closed_standard_output_is_refused(start):
    process = start("list --json", before=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert "standard output: it is closed" in process.communicate()[0]
    assert process.returncode == 2


@pytest.mark.parametrize(("console", "status"), [(pipe_without_reader, 0), (full_disk, 2)])
def test_a_listing_may_be_cut_short_by_its_reader_but_not_by_the_disk(start, console, status):
    with console() as out, Path("errors").open("w") as errors:
        assert start(f"list --corpus {SAMPLES}", stdout=out, stderr=errors).wait() == status
    expected = "error: cannot write to standard output: No space left on device\n" * bool(status)
    assert Path("errors").read_text() == expected
