"""The findings in Liger and FlagGems still fail, and the case beside each one passes."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtimes.checks import CORPUS, stored_on
from tests.support import shipped_corpus

IMPORTS = {
    "flaggems": [],
    "triton": [f"--import={file}" for file in sorted(CORPUS.glob("kernels/*.py"))],
}


@pytest.mark.parametrize("target", IMPORTS)
def test_each_finding_fails_and_its_neighbour_passes(cli, target):
    stored = stored_on(target)
    passing = [next(CORPUS.glob(f"passing/*-{file.id[:6]}*.json")) for file in stored]
    names = [*(file.id for file in stored), *passing]
    ran = cli(
        f"replay --target {target} --json - --corpus", shipped_corpus(), *IMPORTS[target], *names
    )
    assert {each["id"] for each in ran.findings if each["accepted"]} == {f.id for f in stored}
    assert sum(counts["passed"] for counts in ran.json["ops"].values()) == len(stored) > 0


@pytest.mark.parametrize("target", IMPORTS)
def test_a_script_shows_its_bug_without_any_other_file(cli, target):
    file = next(each for each in stored_on(target) if each.seen[target].kind == "wrong_value")
    Path("repro.py").write_text(cli("show --script", file.path, *IMPORTS[target]).out)
    ran = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)
    assert "AssertionError: expected" in ran.stderr
