"""An acceptance covers its bug in every form, and no other bug."""

import shutil
from pathlib import Path

import pytest

from npufuzz.parent.engine.triage import reducer
from npufuzz.parent.shrink.trials import OverBudget
from tests.support import ROOT, plugin

WIDE = ("--import", plugin("wide_bugs"))
OPS = "exp,maximum,sin,tanh,cross_entropy"
SMALL = "--target sim --max-elements 256 --chains 0 --json -"


def unaccepted(ran):
    return [(each["op"], each["needs"]) for each in ran.findings if not each["accepted"]]


def test_acceptances_of_an_earlier_release_cover_their_bugs(cli):
    shutil.copytree(ROOT / "tests/samples/accepted-3", "corpus")
    for seed in (11, 12):
        ran = cli(f"fuzz {SMALL} --op {OPS} --max-cases 800 --seed {seed}", *WIDE)
        assert (ran.status, unaccepted(ran), len(ran.findings)) == (0, [], 5)
    assert cli("replay --target sim", *WIDE).status == 0


def test_an_acceptance_of_an_earlier_release_hides_no_second_bug(cli):
    shutil.copytree(ROOT / "tests/samples/accepted-3", "corpus")
    Path("rank-3").touch()
    imports = (*WIDE, "--import", plugin("second_bug"))
    ran = cli(f"fuzz {SMALL} --op tanh --max-cases 300 --seed 11", *imports)
    ((op, needs),) = unaccepted(ran)
    assert (ran.status, op) == (1, "tanh") and "3" in ", ".join(needs)


@pytest.mark.parametrize("half_shrunk", [False, True])
def test_an_acceptance_covers_other_seeds_sizes_variants_and_dtypes(cli, monkeypatch, half_shrunk):
    with monkeypatch.context() as patch:
        if half_shrunk:
            patch.setattr(reducer.Reducer, "deadline", lambda _: lambda: True)
        first = cli(f"fuzz {SMALL} --op tanh --dtype float16 --max-cases 60 --seed 1", *WIDE)
    assert [each["shrunk"] for each in first.findings] == [not half_shrunk]
    cli("accept --all --reason known")
    later = f"fuzz {SMALL} --op tanh --max-elements 4096 --max-cases 300"
    for seed in (2, 3):
        ran = cli(f"{later} --seed {seed}", *WIDE)
        assert (ran.status, len(ran.findings)) == (0, 1) and ran.findings[0]["hits"] > 5
    for bug in map(Path, ["rank-3", "longer"]):
        shutil.copytree("corpus", own := f"with-{bug}")
        bug.touch()
        ran = cli(f"{later} --seed 4 --corpus {own}", *WIDE, "--import", plugin("second_bug"))
        assert (ran.status, len(unaccepted(ran))) == (1, 1)
        bug.unlink()


def test_an_accepted_bug_stays_green_when_time_ends_while_it_is_shrunk_again(cli, monkeypatch):
    run = f"fuzz {SMALL} --op tan --dtype float32 --max-cases 60 --workers 1"
    (finding,) = cli(f"{run} --seed 1", *WIDE).findings
    cli("accept --all --reason known")
    before = {path: path.read_text() for path in Path("corpus").glob("*.json")}
    shrink = reducer.Reducer.shrink

    def until_time_ends(*args):
        shrink(*args)
        raise OverBudget

    monkeypatch.setattr(reducer.Reducer, "shrink", until_time_ends)
    ran = cli(f"{run} --seed 2", *WIDE)
    assert ran.status != 1 and [each["id"] for each in ran.findings] == [finding["id"]]
    assert {path: path.read_text() for path in Path("corpus").glob("*.json")} == before
