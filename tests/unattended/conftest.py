import os
import subprocess
from pathlib import Path

import pytest

from tests.support import NPUFUZZ
from tests.unattended.support import ALL_REPORTS, CLEAN, reports_left


@pytest.fixture
def green_reports(cli):
    assert cli(f"{CLEAN} {ALL_REPORTS}").status == 0 and len(reports_left()) == 4


@pytest.fixture
def start(cli):
    """Start the command line in a process group of its own."""
    started = []

    def run(command, before=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        arguments = [*before, *NPUFUZZ, *command.split()]
        started.append(subprocess.Popen(arguments, start_new_session=True, text=True, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()


@pytest.fixture
def hanging_torch(cli):
    """An environment in which `import torch` writes its process ID to `importing`, and hangs."""
    (folder := Path("hangs").absolute()).mkdir()
    (folder / "torch.py").write_text(
        "import os, time\n"
        "with open('pid', 'w') as file: file.write(str(os.getpid()))\n"
        "os.rename('pid', 'importing')\n"
        "time.sleep(120)\n"
    )
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
