"""Run a script under the recorder, in a process of its own."""

import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npufuzz.common.model.captured_calls import Call, distinct, on_the_device
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.journal import Journal
from npufuzz.parent.importers.script_process import start_script


@dataclass(frozen=True)
class Recording:
    calls: list[Call]
    recorded_on: dict[str, str]
    status: int
    """The script's exit status, or minus the signal that killed it."""


def record(
    argv: Sequence[str], request: TargetRequest, most_values: int, stdout: int | None = None
) -> Recording:
    with tempfile.TemporaryDirectory(prefix="npufuzz-") as name:
        folder = Path(name)
        status = _wait_for(
            start_script("capture", argv, folder, request, most_values, stdout=stdout)
        )
        calls, facts = Journal(folder / "journal").read()
    if "error" in facts:
        raise UsageError(facts["error"])
    return Recording(on_the_device(distinct(calls)), facts, status)


def _wait_for(script: "subprocess.Popen[bytes]") -> int:
    """People end a long training run with Ctrl-C. It must stop the script, and not us."""
    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: script.terminate()),
    }
    try:
        return script.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
