"""Files as Windows names them, and as git leaves them."""

import shutil
from pathlib import Path

import pytest

from npufuzz.cli.settings_file import find_settings, read_settings
from npufuzz.common.model.errors import UsageError
from npufuzz.parent.corpus.acceptances import Acceptance, add_acceptances, read_acceptances
from npufuzz.parent.corpus.store import Corpus
from npufuzz.parent.engine.merge.sources import read_sources
from npufuzz.worker.execution.importing import import_module
from tests.support import ROOT

SAMPLES = ROOT / "tests/samples/format-1"


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    shutil.copy(SAMPLES / "finding.json", folder / "finding.JSON")
    shutil.copy(SAMPLES / "accepted.toml", folder / "Accepted.TOML")
    return folder


def in_conflict(path):
    first, *middle, last = path.read_text().splitlines()
    lines = [first, "<<<<<<< HEAD", *middle, "=======", *middle, ">>>>>>> theirs", last]
    path.write_text("\r\n".join(lines))


def test_a_corpus_and_a_merge_take_names_in_any_letter_case(corpus):
    sources = read_sources([corpus])
    assert [each.path.name for each in Corpus(corpus).load().files] == ["finding.JSON"]
    assert [each.path.name for each in sources.files] == ["finding.JSON"]
    assert sources.acceptances == read_acceptances(corpus) == read_acceptances(SAMPLES)


def test_an_acceptance_joins_the_file_that_is_there(corpus):
    add_acceptances(corpus, [Acceptance(id="abc", target="npu", reason="known")])
    assert {each.name for each in corpus.iterdir()} == {"finding.JSON", "Accepted.TOML"}
    assert len(read_acceptances(corpus)) == 2


def test_a_case_is_saved_under_the_spelling_that_it_has(corpus):
    (file,) = Corpus(corpus).load().files
    path = file.path.rename(corpus / f"{file.case.op}-{file.id}.JSON")
    assert Corpus(corpus).save(file, "sim", replacing=path) == path
    assert [each.path for each in Corpus(corpus).load().files] == [path]


@pytest.mark.parametrize(
    ("name", "text"), [("npufuzz.TOML", "seed = 3"), ("PyProject.toml", "[tool.npufuzz]\nseed = 3")]
)
def test_settings_are_found_in_any_letter_case(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_settings(find_settings(tmp_path / "below")).seed == 3


def test_a_module_that_python_cannot_import_by_its_name_is_told_so(tmp_path):
    (path := tmp_path / "ops.PY").touch()
    with pytest.raises(UsageError, match="small letters"):
        import_module(str(path))


def test_list_and_show_go_on_after_naming_a_conflict_in_the_acceptances(cli, corpus):
    (file,) = Corpus(corpus).load().files
    in_conflict(corpus / "Accepted.TOML")
    for ran in (cli("list"), cli("show", file.id)):
        assert ran.status == 2 and file.case.op in ran.out
        assert "Accepted.TOML: line 2: an unresolved merge conflict" in ran.err


def test_a_conflict_is_never_written_over(cli, corpus):
    in_conflict(path := corpus / "Accepted.TOML")
    before, ran = path.read_bytes(), cli("accept --all --reason known")
    assert ran.status == 2 and "merge conflict" in ran.err and path.read_bytes() == before


def test_a_conflict_in_a_case_file_leaves_the_others(cli, corpus):
    in_conflict(Path(shutil.copy(SAMPLES / "loss.json", corpus)))
    ran = cli("list --json")
    assert [Path(row["path"]).name for row in ran.json] == ["finding.JSON"]
    assert ran.status == 2 and "loss.json: line 2: an unresolved merge conflict" in ran.err
    assert cli("show", ran.json[0]["id"]).status == 0


def test_a_conflict_in_the_settings_is_named(tmp_path):
    (path := tmp_path / "npufuzz.toml").write_text("seed = 1\nworkers = 1\nchains = 0")
    in_conflict(path)
    with pytest.raises(UsageError, match=r"toml: line 2: an unresolved merge conflict"):
        read_settings(path)
