"""A worker whose start hangs."""

from pathlib import Path

import pytest

from npufuzz.parent.report import progress
from tests.support import ROOT
from tests.unattended.support import CLEAN, FUZZ, report

HANGS = "import time\ntime.sleep(120)"
OPENS_SLOWLY = "import time, torch\ntorch.cpu.get_device_name = lambda _: time.sleep(120)"


@pytest.fixture
def warm(cli, monkeypatch):
    """With torch imported already, a short limit ends at the stage that hangs."""
    # `--import` may get a fork server of its own, and a server loads more at its fourth fork.
    Path("quick.py").touch()
    for _ in range(4):
        assert cli("ops --op neg --import quick.py").status == 0
    monkeypatch.setattr(progress, "LOG_EVERY_S", 0.1)


@pytest.mark.parametrize(
    ("code", "stage"), [(HANGS, "importing slow.py"), (OPENS_SLOWLY, "opening the device cpu")]
)
def test_the_stage_is_named_while_it_waits_and_when_it_gives_up(cli, warm, code, stage):
    Path("slow.py").write_text(code)
    ran = cli(f"{CLEAN} --import slow.py --start-timeout 2 --json r.json")
    assert ran.status == 2 and f"waiting for a worker, which is {stage}" in ran.out
    assert report()["problems"] == [
        f"target cpu failed to start: no answer within 2 s (it was {stage}); "
        "--start-timeout allows more"
    ]


def test_max_time_covers_an_import(cli, warm):
    Path("slow.py").write_text(HANGS)
    ran = cli(f"{FUZZ} --import slow.py --max-time 2")
    assert ran.status == 2
    assert "time ran out before cpu had started (it was importing slow.py)" in ran.err


@pytest.mark.parametrize(
    "command", ["ops", "doctor --target cpu", f"merge {ROOT / 'tests/samples/report-1'}"]
)
def test_the_settings_key_holds_for_commands_without_a_run(cli, warm, command):
    Path("slow.py").write_text(HANGS)
    Path("npufuzz.toml").write_text('imports = ["slow.py"]\nstart-timeout = 2')
    ran = cli(command)
    assert ran.status == 2 and "which is importing slow.py" in ran.err
    assert "no answer within 2 s" in " ".join((ran.out + ran.err).split())


@pytest.mark.parametrize("limit", ["--max-time", "--start-timeout"])
def test_both_limits_cover_the_import_of_torch(start, hanging_torch, limit):
    process = start(f"{FUZZ} {limit} 2", env=hanging_torch)
    # The pipe closes only once the process that hangs has gone too.
    printed = process.communicate(timeout=100)[0]
    assert process.returncode == 2 and "(it was importing torch)" in printed
