"""When a finding was last seen, and on which release it first passed."""

import datetime
import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from npufuzz.parent.corpus import last_seen
from npufuzz.parent.corpus.last_seen import (
    FILE_NAME,
    Entry,
    LastSeen,
    Release,
    Setup,
    read_last_seen,
    updating_last_seen,
)
from tests.support import ROOT, needs_sim, plugin

DATES = Path("corpus", FILE_NAME)
SAMPLE = ROOT / "tests/samples/last-seen-1"
pytestmark = needs_sim


def today():
    return str(datetime.datetime.now(datetime.timezone.utc).date())


def contents(folder="corpus"):
    return {path: (path.read_bytes(), path.stat().st_ino) for path in Path(folder).iterdir()}


@pytest.fixture
def on(cli):
    def run(release, command, *more):
        Path("release").write_text(release)
        return cli(f"{command} --target sim --import", plugin("releases"), *more)

    return run


@pytest.fixture
def row(cli):
    return lambda corpus="corpus": cli(f"list --json - --corpus {corpus}").json[0]


@pytest.fixture
def found(on, tmp_path_factory):
    """A finding from an earlier day."""
    if not (kept := tmp_path_factory.getbasetemp() / "found").exists():
        assert on("8.1", "check", "neg(float32[1])").status == 1
        assert today() in DATES.read_text()
        DATES.write_text(DATES.read_text().replace(today(), "2020-01-02"))
        shutil.copytree("corpus", kept)
    shutil.copytree(kept, "corpus", dirs_exist_ok=True)
    return next(Path("corpus").glob("*.json"))


def test_the_first_release_that_passes_is_kept_until_it_fails_again(cli, on, row, found):
    case = found.read_bytes()
    assert (row()["last_seen"]["date"], row()["first_passed"]) == ("2020-01-02", None)
    assert "2020-01-02" in cli("list").out and "passes" not in cli("list").out
    assert on("9.0", "replay").status == 0
    before = contents()
    assert on("9.1", "replay").status == 0 and contents() == before
    said = f"since {today()}, first with cann 9.0"
    assert f"{row()['id']} passes on sim {said}" in cli("list").out
    shown = cli("show", found).out
    assert "now passes" in shown and "last seen 2020-01-02" in shown and said in shown
    assert cli("show --json -", found).json["dates"]["sim"]["first_passed"] == row()["first_passed"]

    assert on("8.2", "replay").status == 1
    assert (row()["last_seen"]["date"], row()["first_passed"]) == (today(), None)
    assert f"last seen {today()}, with cann 8.2" in cli("show", found).out
    before = contents()
    assert on("8.2", "replay").status == 1 and contents() == before
    assert found.read_bytes() == case


@pytest.mark.parametrize(
    "command", [("fuzz --op neg --max-cases 4 --workers 1",), ("check", "neg(float32[2])")]
)
def test_other_commands_learn_it_too(on, row, found, command):
    assert on("9.0", *command).status == 0
    assert row()["first_passed"]["versions"]["cann"] == "9.0"


def test_smoke_and_files_outside_the_corpus_change_nothing(on, found):
    shutil.copytree("corpus", "other")
    before = contents() | contents("other")
    assert on("9.0", "smoke --op neg --max-cases 4 --workers 1").status == 0
    assert on("9.0", "replay other").status == 0
    assert on("8.2", "replay other --corpus absent").status == 1
    assert contents() | contents("other") == before and not Path("absent").exists()


@pytest.mark.parametrize("option", ["chip=Ascend950", "matmul_hf32=true", "fallback=sin"])
def test_a_pass_in_another_setup_says_nothing(on, found, option):
    before = contents()
    assert on("9.0", f"replay --target-option {option}").status == 0
    assert contents() == before


def test_a_pass_within_a_new_tolerance_says_nothing(on, found):
    Path("npufuzz.toml").write_text('[[tolerance]]\nop = "neg"\natol = 1e9\nreason = "any"\n')
    before = contents()
    ran = on("8.1", "replay")
    assert ran.status == 0, ran.err
    assert contents() == before


def test_it_is_live_while_another_chip_fails(cli, on, row, found):
    assert on("9.0", "replay --target-option chip=Ascend910A").status == 1
    assert on("9.0", "replay").status == 0
    assert (row()["last_seen"]["date"], row()["first_passed"]) == (today(), None)
    assert "only in 1 of 2 setups" in cli("list").out
    assert "(Ascend910A (simulated); chip=Ascend910A)" in cli("show", found).out


def test_a_fault_that_is_switched_off_is_a_fix(cli, row):
    fault = "--target sim --fault nll_mean_counts_ignored"
    Path("corpus").mkdir()
    files = (ROOT / "corpus").glob("nll_loss-*.json")
    shutil.copy(next(f for f in files if "nll_mean_counts_ignored" in f.read_text()), "corpus")
    assert cli("replay --target sim").status == 0
    assert row()["last_seen"]["date"] is None and "unknown" in cli("list").out
    assert row()["first_passed"]["date"] == today() and "faults none" in cli("list").out
    assert cli(f"replay {fault},add_int64_truncates").status == 1
    assert (row()["last_seen"]["date"], len(row()["setups"])) == (today(), 1)


def test_a_read_only_corpus_still_replays(on, found, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root.
    monkeypatch.setattr(last_seen, "write_atomically", refuse)
    ran = on("9.0", "replay")
    assert ran.status == 0 and "were not saved: cannot write to corpus: Read-only" in ran.out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"id": 1}', "line 3: id"),
        ('{"format_version": 2}', "newer than"),
    ],
)
def test_damaged_dates_are_named_and_left_alone(cli, on, found, line, cause):
    DATES.write_text(f"{DATES.read_text()}{line}\n")
    before = contents()
    ran = on("9.0", "replay")
    assert ran.status == 0 and cause in ran.out and contents() == before
    for ran in (cli("list"), cli("show", found)):
        assert ran.status == 2 and cause in ran.err and "neg" in ran.out


def test_merge_keeps_the_newest_knowledge(cli, on, row, found):
    shutil.copytree("corpus", "stale")
    assert on("9.0", "replay").status == 0
    assert cli("merge stale").status == 0 and row()["first_passed"]
    assert cli("merge corpus stale --corpus new").status == 0 and row("new")["first_passed"]
    assert on("9.0", "replay --corpus stale").status == 0
    assert on("8.2", "replay --corpus stale").status == 1
    assert cli(f"merge stale/{FILE_NAME}").status == 0
    assert (row()["last_seen"]["date"], row()["first_passed"]) == (today(), None)


def day(number):
    return number and Release(date=datetime.date(2020, 1, number), versions={"cann": str(number)})


def entry(seen, passed=None, case_id="a"):
    return Entry(id=case_id, target="npu", last_seen=day(seen), first_passed=day(passed))


@pytest.mark.parametrize(
    ("one", "other", "joined"),
    [
        ((1, 3), (2,), (2, 3)),
        ((1, 3), (3,), (3,)),
        ((1, 3), (1, 2), (1, 2)),
        ((1, 1), (1,), (1, 1)),
        ((1, 2), (3, 4), (3, 4)),
    ],
)
def test_two_lines_of_one_setup_join_in_any_order(one, other, joined):
    for both in ((one, other), (other, one)):
        assert list(LastSeen(entry(*each) for each in both)) == [entry(*joined)]


def test_a_smaller_case_inherits_the_failure_but_not_the_pass():
    assert LastSeen([entry(1, 2)]).of(["b", "a"], "npu", None) == [entry(1, case_id="b")]


def test_runs_that_share_a_folder_lose_no_date(tmp_path):
    def note(number):
        with updating_last_seen(tmp_path) as dates:
            dates.note([str(number)], "npu", None, Setup(), day(1), failed=True)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(note, range(20)))
    assert len(list(read_last_seen(tmp_path))) == 20


def test_version_1_opens_whole():
    old, new = (SAMPLE / FILE_NAME).read_text(), read_last_seen(SAMPLE).text()
    assert (
        list(map(json.loads, new.splitlines()))[1:] == list(map(json.loads, old.splitlines()))[1:]
    )
