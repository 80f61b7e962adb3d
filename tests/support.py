"""Shared by the tests: building cases, and running the command line."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.worker.targets.factory import import_modules, plugin_named
from npufuzz_strategies.model.case import Case, Ref, Step

ROOT = Path(__file__).parent.parent
NPUFUZZ = [sys.executable, "-m", "npufuzz"]
FRAMEWORKS = {name: plugin_named(name).framework for name in ("paddle", "mindspore")}

needs_sim = pytest.mark.skipif(torch.__version__ < "2.10", reason="the software NPU needs 2.10")


def plugin(name):
    return str(ROOT / "tests" / "plugins" / f"{name}.py")


def install_entry_points(folder, monkeypatch, group, **entries):
    (info := folder / "vendor-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vendor\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(folder)


def one_step(op, tensors, *, positional=None, **kwargs):
    """A case of one call. Tensors are positional unless `positional` names fewer."""
    step = {key: kwargs.pop(key) for key in ("variant", "out", "upstream") if key in kwargs}
    companions = {*step.get("out", ()), *step.get("upstream", ())}
    names = positional or [name for name in tensors if name not in companions]
    args = tuple(Ref(name) if name in tensors else name for name in names)
    return Case(tensors, (Step(op, args, kwargs, **step),))


def write_case(path, case, seen=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(CaseFile(case, seen or {}).text())
    return path


def shipped_corpus():
    """A copy, since a replay notes its dates in the corpus."""
    return shutil.copytree(ROOT / "corpus", "shipped")


def run_script(script, first=None):
    """Run a reproducer in this process, after a module that it needs, and give its names."""
    if first is not None and Path(first).stem not in sys.modules:
        import_modules([first])
    exec(script, names := {})
    return names


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return self.json["findings"]
