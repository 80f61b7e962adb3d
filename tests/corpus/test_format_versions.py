"""What a release stored must open in every later one. Never edit the samples."""

import hashlib
import json

import pytest

from npufuzz.parent.corpus.acceptances import read_acceptances
from npufuzz.parent.corpus.case_file import read_case_file
from npufuzz_strategies.model.values import values_of
from tests.support import ROOT, needs_sim

SAMPLES = ROOT / "tests/samples/format-1"


@pytest.mark.parametrize(
    "path", sorted(SAMPLES.parent.glob("format-*/*.json")), ids=lambda p: p.stem
)
def test_a_file_of_any_version_opens_whole(path):
    file, stored = read_case_file(path), json.loads(path.read_text())
    rewritten = json.loads(file.text())
    assert {key: rewritten[key] for key in stored if key != "format_version"} == {
        key: value for key, value in stored.items() if key != "format_version"
    }


def test_version_1_recipes_give_the_same_bits():
    tensors = read_case_file(SAMPLES / "recipes.json").case.tensors.values()
    digest = hashlib.sha256(b"".join(values_of(tensor).tobytes() for tensor in tensors))
    assert digest.hexdigest()[:16] == "f8219f582d70171d"


def test_version_1_acceptances_open():
    (entry,) = read_acceptances(SAMPLES)
    assert entry.names(read_case_file(SAMPLES / "finding.json").ids, "sim")
    assert (entry.kind, entry.versions) == ("wrong_value", {"torch": "2.*"})


@needs_sim
@pytest.mark.parametrize(
    "folder", sorted(SAMPLES.parent.glob("format-*")), ids=lambda path: path.name
)
def test_cases_of_any_version_replay(cli, folder):
    report = cli("replay --target sim --json -", folder).json
    assert (report["compared"], report["exit_status"]) == (len(list(folder.glob("*.json"))), 0)


@needs_sim
@pytest.mark.parametrize("version", [2, 3])
def test_a_ledger_of_any_version_is_rerun_whole(cli, version):
    path = SAMPLES.parent / f"ledger-{version}" / "report.json"
    ledger = json.loads(path.read_text())["by_target"]["sim"]["ledger"]
    ran = cli("fuzz --target sim --workers 1 --json - --baseline", path)
    assert (ledger["format_version"], ran.status) == (version, 0)
    assert ran.json["by_target"]["sim"]["baseline"]["rerun"] == ledger["cases"]
