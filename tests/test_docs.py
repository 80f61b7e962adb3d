"""The manual's examples work."""

import re
import runpy
from pathlib import Path

from npufuzz.corpus.acceptances import read_acceptances
from tests.support import ROOT, needs_sim


def example(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_strategies_example_runs(tmp_path):
    names = {"__name__": "example"}
    (path := tmp_path / "example.py").write_text(example("strategies.md", "python"))
    exec(compile(path.read_text(), path, "exec"), names)
    names["test_nll_loss"]()
    assert names["test_nll_loss"].is_hypothesis_test


@needs_sim
def test_the_case_file_example_replays(cli):
    Path("case.json").write_text(example("corpus.md", "json"))
    assert cli("replay case.json --target sim --json").json["ops"]["nll_loss"]["passed"] == 1


def test_the_acceptance_example_opens(tmp_path):
    (tmp_path / "accepted.toml").write_text(example("corpus.md", "toml"))
    assert read_acceptances(tmp_path)[0].applies_on("Ascend910B4", {"cann": "8.1.RC1"})


def test_the_findings_page_matches_the_corpus():
    page = runpy.run_path(ROOT / "docs/findings.py")["page"]()
    assert (ROOT / "docs/findings.md").read_text() == f"{page}\n"
