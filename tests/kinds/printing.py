"""Run a few lines on the correct software NPU."""

import subprocess
from pathlib import Path

from tests.support import NPUFUZZ


def printed_on_sim(lines):
    """The numbers that they print. The script is written to the current folder."""
    Path("right.py").write_text(f"import torch\n{lines}")
    ran = subprocess.run([*NPUFUZZ, "sim", "right.py"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return [float(word) for word in ran.stdout.split()]
