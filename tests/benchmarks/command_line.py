"""Run npufuzz as its users do, and read its JSON report."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from npufuzz.cli import main


def run(*args, then=()):
    """The JSON report, and what was printed to standard output. `then` follows our options."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "npufuzz", *map(str, args), "--json", report, *then]
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode not in (0, 1, 2) or not report.exists():
            sys.exit(ran.stdout + ran.stderr)
        document = json.loads(report.read_text())
    # A run that was cut short, say, still has figures.
    if ran.returncode == 2:
        print(f"warning: {args[0]} exited with 2: {document['problems']}", file=sys.stderr)
    return document, ran.stdout


def npufuzz(*args, then=()):
    return run(*args, then=then)[0]


def in_this_process(*args):
    """For many short commands: their workers are new, but torch is loaded only once."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        with (
            mock.patch("sys.argv", ["npufuzz", *map(str, args), "--json", str(report)]),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.suppress(SystemExit),
        ):
            main()
        return json.loads(report.read_text())
