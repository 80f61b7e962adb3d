"""Run a script under the recorder, in a process of its own."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npufuzz.common.model.captured_calls import Call, distinct, on_the_device
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.journal import Journal
from npufuzz.common.protocol.stop_signals import wait_for_script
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
        status = wait_for_script(
            start_script("capture", argv, folder, request, most_values, stdout=stdout)
        )
        calls, facts = Journal(folder / "journal").read()
    if "error" in facts:
        raise UsageError(facts["error"])
    return Recording(on_the_device(distinct(calls)), facts, status)
