import json
import textwrap
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def audit(cli):
    """Audit the small model, or the lines of a script, with faults from scripts/faults.py."""

    def run(options="", *args, script=None, **faults):
        Path("plant.py").write_text(
            f"import sys; sys.path.append({str(SCRIPTS)!r})\n"
            f"import faults; faults.plant(**{faults})"
        )
        path = SCRIPTS / "model.py"
        if script is not None:
            (path := Path("script.py")).write_text("import torch\n" + textwrap.dedent(script))
        ran = cli(f"audit --target sim --import plant.py --json r.json {options}", path, *args)
        return ran, json.loads(Path("r.json").read_text())

    return run
