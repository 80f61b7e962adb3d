"""Take a planted fault from a fuzz run to its standalone script."""

import json
import subprocess
from pathlib import Path

from tests.support import NPUFUZZ


def script_status(script, *faults):
    planted = [f"--fault={fault}" for fault in faults]
    ran = subprocess.run([*NPUFUZZ, "sim", script, *planted], capture_output=True, text=True)
    return ran.returncode, ran.stderr


def found_and_replayed(cli, fault, options, kind=None):
    """The one finding and its stored case. Its script fails with the fault, and passes without."""
    ran = cli(f"fuzz --target sim --workers 1 --seed 1 --json --fault {fault} {options}")
    assert ran.status == 1, ran.err
    (finding,) = (each for each in ran.findings if kind in (None, each["kind"]))
    script = cli("show --script", finding["id"]).out
    assert "import npufuzz" not in script
    Path("repro.py").write_text(script)
    assert script_status("repro.py", fault)[0] == 1
    assert (clean := script_status("repro.py"))[0] == 0, clean[1]
    return finding, json.loads(Path(finding["path"]).read_text())["case"]
