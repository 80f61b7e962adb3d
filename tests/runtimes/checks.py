"""What the tests of every real runtime do."""

import subprocess
import sys
from pathlib import Path

from npufuzz.parent.corpus.store import Corpus
from tests.support import ROOT, shipped_corpus

CORPUS = ROOT / "corpus"


def stored_on(target):
    return [file for file in Corpus(CORPUS).load().files if target in file.seen]


def check_stored_findings_still_fail(cli, target):
    """A crash or an unwritten result may hang on the heap, and is not held to that."""
    steady = [
        file
        for file in stored_on(target)
        if file.seen[target].kind != "crash"
        and all(condition.feature != "empty" for condition in file.seen[target].conditions)
    ]
    ran = cli(
        f"replay --target {target} --json - --corpus", shipped_corpus(), *(f.id for f in steady)
    )
    assert {f["id"] for f in ran.findings if f["accepted"]} == {file.id for file in steady}
    assert steady and ran.status == 0


def run_alone(cli, case, target):
    """Run a case's script in a process that cannot import npufuzz."""
    script = cli(f"show --script --target {target} --corpus", CORPUS, case).out
    Path("repro.py").write_text(f"import sys; sys.modules['npufuzz'] = None\n{script}")
    return subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)


def check_a_script_shows_its_bug(cli, target):
    file = next(each for each in stored_on(target) if each.seen[target].kind == "wrong_value")
    ran = run_alone(cli, file.id, target)
    assert "AssertionError: expected" in ran.stderr.splitlines()[-1], ran.stderr
