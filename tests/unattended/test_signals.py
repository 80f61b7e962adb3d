"""A terminal that closes, a cancelled job and a kill."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from npufuzz.common.protocol.stop_signals import STOP_SIGNALS, on_stop_signal, wait_for_script
from tests.support import plugin
from tests.unattended.support import ALL_REPORTS, FUZZ, report, reports_left, wait_until


@pytest.fixture(autouse=True)
def without_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_for_every_process_is_an_interruption_and_no_crash(start, green_reports, number):
    options = f"--op neg_holds_the_gil --case-timeout 10m --import {plugin('faulty_ops')}"
    process = start(f"{FUZZ} {options} {ALL_REPORTS}")
    wait_until(lambda: Path("hanging").exists() and Path("hanging").read_text())
    os.killpg(process.pid, number)
    if number == signal.SIGTERM:
        os.kill(int(Path("hanging").read_text()), number)
    printed = process.communicate()[0]
    assert process.returncode == 130 and "Warning" not in printed and "Traceback" not in printed
    assert (report()["exit_status"], report()["findings"]) == (130, [])
    assert "Interrupted" in Path("r.md").read_text() and "Interrupted" in Path("r.html").read_text()


def test_a_kill_leaves_no_older_report(start, green_reports, hanging_torch):
    process = start(f"{FUZZ} {ALL_REPORTS}", env=hanging_torch)
    wait_until(Path("importing").exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert reports_left() == []


def test_under_nohup_a_run_goes_on(start, hanging_torch):
    process = start(f"{FUZZ} --max-time 3 --json r.json", before=["nohup"], env=hanging_torch)
    wait_until(Path("importing").exists)
    while process.poll() is None:
        os.killpg(process.pid, signal.SIGHUP)
        time.sleep(0.05)
    assert process.returncode == 2 and "time ran out" in report()["problems"][0]


def test_the_innermost_handler_gets_each_signal():
    outer, inner = [], []
    with on_stop_signal(outer.append):
        with on_stop_signal(inner.append):
            for number in STOP_SIGNALS:
                signal.raise_signal(number)
        signal.raise_signal(signal.SIGHUP)
    assert (inner, outer) == (list(STOP_SIGNALS), [signal.SIGHUP])
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_DFL


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_is_passed_on_to_a_script(number):
    # It waits for a line, which comes only once the handlers are in place.
    code = f"import os, time; input(); os.kill(os.getppid(), {int(number)}); time.sleep(60)"

    class Script(subprocess.Popen):
        def wait(self):
            os.write(self.stdin.fileno(), b"\n")
            return super().wait()

    assert wait_for_script(Script([sys.executable, "-c", code], stdin=subprocess.PIPE)) == -number
