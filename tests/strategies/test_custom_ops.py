import subprocess
import sys
from pathlib import Path

import pytest
import torch

from npufuzz_strategies import op
from tests.support import plugin

SORTS = ["function", "global_user", "lambda", "partial", "module", "custom_op", "overload"]
SORTS += ["decorated", "namesake", "run", "canonical"]
RUN_EACH = """
import runpy, sys
sys.path.append(sys.argv[1])
for path in sys.argv[2:]:
    try:
        runpy.run_path(path)
    except AssertionError as error:
        print("reproduced:", error)
"""


def test_any_callable_is_checked_and_has_a_script(cli):
    imports = ("--import", plugin("callables"))
    for sort in SORTS:
        command = f"check as_{sort}(float32[5]) --target cpu --corpus {sort} --json"
        (found,) = cli(command, *imports).findings
        Path(f"{sort}.repro").write_text(cli("show --script", found["path"], *imports).out)
    assert (
        "needs npufuzz and the op's module" in cli("show --markdown", found["path"], *imports).out
    )
    assert "callables" not in Path("function.repro").read_text()
    scripts = [f"{sort}.repro" for sort in SORTS]
    command = [sys.executable, "-c", RUN_EACH, Path(imports[1]).parent, *scripts]
    assert subprocess.check_output(command, text=True).count("reproduced: expected") == len(SORTS)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="the kernel itself"):
        op("acme::kernel")
    with pytest.raises(ValueError, match="tuple of names"):
        op(torch.abs, dtypes=(torch.float16,))
