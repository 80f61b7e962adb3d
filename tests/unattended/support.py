"""Shared by the tests of unattended runs."""

import json
import time
from pathlib import Path

from tests.support import plugin

REPORTS = {"--json": "r.json", "--junit": "r.xml", "--markdown": "r.md", "--html": "r.html"}
ALL_REPORTS = " ".join(f"{flag} {name}" for flag, name in REPORTS.items())
FUZZ = "fuzz --target cpu --workers 1 --seed 1 --max-elements 64"
CLEAN = f"{FUZZ} --op neg --max-cases 16"
FAULTY = f"{FUZZ} --op neg_tail --max-cases 600 --import {plugin('faulty_ops')}"


def report(name="r.json"):
    return json.loads(Path(name).read_text())


def reports_left():
    return [name for name in REPORTS.values() if Path(name).exists()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
