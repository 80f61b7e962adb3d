"""A corpus that can no longer be written, in the middle of a run."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from npufuzz.parent.corpus.store import Corpus
from tests.support import plugin
from tests.unattended.support import ALL_REPORTS, FAULTY, REPORTS, report


def replace_it_with_a_file(monkeypatch):
    shutil.rmtree("corpus")
    Path("corpus").touch()


def fill_the_disk(monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [(replace_it_with_a_file, "Not a directory"), (fill_the_disk, "No space left on device")],
)
def test_the_run_goes_on_and_its_reports_hold_the_cases(cli, monkeypatch, mishap, cause):
    save = Corpus.save

    def save_once(*args, **kwargs):
        path = save(*args, **kwargs)
        monkeypatch.setattr(Corpus, "save", save)
        mishap(monkeypatch)
        return path

    monkeypatch.setattr(Corpus, "save", save_once)
    ran = cli(f"{FAULTY} --op neg_changes_input {ALL_REPORTS}")

    problem = f"cannot write to corpus: {cause}; findings are printed, but not saved"
    assert (ran.status, report()["problems"]) == (1, [problem])
    assert (ran.out + ran.err).count(cause) == 1
    findings = report()["findings"]
    assert {each["op"]: each["elements"] for each in findings} == {
        "neg_tail": 17,
        "neg_changes_input": 1,
    }
    assert [each["path"] for each in findings] == [None, None]
    for name in REPORTS.values():
        assert all(each["id"] in Path(name).read_text() for each in findings), name
    cases = [line.split(maxsplit=1)[1] for line in ran.out.splitlines() if "format_version" in line]
    for number, case in enumerate(cases):
        Path(f"case{number}.json").write_text(case)
    replay = "replay case0.json case1.json --corpus new --target cpu --json --import"
    assert len(cli(replay, plugin("faulty_ops")).findings) == 2
