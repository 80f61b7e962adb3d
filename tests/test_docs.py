"""The manual's examples work."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import tomlkit

from npufuzz.parent.corpus.acceptances import read_acceptances
from tests.forked import run_alone
from tests.support import ROOT, needs_sim, plugin
from tests.tables.support import calls


def example(page, language, place=0):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[place]


def test_the_strategies_example_runs(tmp_path):
    names = {"__name__": "example"}
    (path := tmp_path / "example.py").write_text(example("guides/pytest.md", "python", 1))
    exec(compile(path.read_text(), path, "exec"), names)
    names["test_nll_loss"]()
    assert names["test_nll_loss"].is_hypothesis_test


@needs_sim
def test_the_case_file_example_replays(cli):
    Path("case.json").write_text(example("reference/files.md", "json"))
    assert cli("replay case.json --target sim --json").json["ops"]["nll_loss"]["passed"] == 1


def test_the_acceptance_example_opens(tmp_path):
    (tmp_path / "accepted.toml").write_text(example("reference/files.md", "toml"))
    assert read_acceptances(tmp_path)[0].applies_on("Ascend910B4", {"cann": "8.1.RC1"})


def test_the_settings_examples_run(cli):
    tables = (example("reference/settings.md", "toml", place) for place in (0, 1))
    Path("npufuzz.toml").write_text("\n".join(tables))
    assert cli("smoke --target cpu --op gelu --max-cases 16 --workers 1").status == 0


def commands(page):
    """The arguments of each command in the page's first shell example."""
    return [shlex.split(line, comments=True)[1:] for line in example(page, "sh").splitlines()]


def test_the_op_example_finds_a_wrong_tail_and_its_script_shows_it(cli):
    Path("my_ops.py").write_text(example("guides/test-your-op.md", "python"))
    shutil.copy(plugin("acme_kernels"), ".")
    fuzz, check = (
        [*each, "--target", "cpu", "--json"] for each in commands("guides/test-your-op.md")
    )
    (found,) = cli("", *fuzz, "--seed=1", "--max-cases=96", "--workers=1").findings
    assert (found["op"], found["elements"], found["kind"]) == ("gated_relu", 17, "wrong_value")
    assert cli("", *check).json["rows"][0]["findings"] == [found["id"]]
    script = cli("show --script --import my_ops.py", found["id"]).out
    assert "AssertionError: expected" in run_alone(script, "import sys; sys.path.append('.')")[1]


@needs_sim
def test_the_table_examples_pass(cli):
    Path("rows.py").write_text(example("guides/check-your-tables.md", "python"))
    runs = [
        cli("", *each, "--target=sim", "--json") for each in commands("guides/check-your-tables.md")
    ]
    assert [(ran.status, ran.json["compared"]) for ran in runs] == [(0, 3), (0, 6), (0, 1)]
    page = (ROOT / "docs/guides/check-your-tables.md").read_text()
    assert [row["call"] for row in runs[0].json["rows"] if row["call"] not in page] == []


def test_the_spreadsheet_example_opens(tmp_path):
    (path := tmp_path / "rows.csv").write_text(example("guides/check-your-tables.md", "csv"))
    assert calls(path) == [
        "nll_loss(float32[512, 40] ND, int64[512], weight=float32[40] ND, reduction='sum')",
        "softmax(float16[33, 1000] FRACTAL_NZ, dim=-1)",
    ]


@pytest.mark.parametrize("script", ["findings", "flags"])
def test_a_generated_page_is_current(script):
    names = runpy.run_path(ROOT / f"docs/scripts/{script}.py")
    assert names["PAGE"].read_text() == names["page"](), f"run python docs/scripts/{script}.py"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_resolves():
    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub("`[^`]*`", "", prose(page))):
            path, _, anchor = link.partition("#")
            file = page.parent / path if path else page
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken, "\n".join(broken)


def test_the_architecture_page_has_every_layer_in_order():
    contracts = tomlkit.parse((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [name for row in contracts["contracts"][0]["layers"] for name in row.split(" | ")]
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].split("\n\n")[2]
    named = re.findall(r"`([\w.]+)`", "".join(row.split("|")[2] for row in table.splitlines()))
    assert named == [name.partition(".")[2] for name in layers]
    for root in (ROOT, ROOT / "strategies"):
        for path in root.glob("npufuzz*/**/[!_]*.py"):
            module = ".".join(path.relative_to(root).with_suffix("").parts)
            assert any(f"{module}.".startswith(f"{layer}.") for layer in layers), module
