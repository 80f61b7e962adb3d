"""The workers of the commands that show no progress of their own."""

import time
from collections.abc import Callable
from contextlib import closing

from npufuzz.cli.output import console_for
from npufuzz.cli.parsing import Names, start_seconds
from npufuzz.parent.pool.local import LocalWorker, cpu_worker
from npufuzz.parent.report import progress
from npufuzz.parent.report.cards import say


def stage_log() -> Callable[[str], None]:
    """It says now and then, on standard error, what a slow start is waiting for."""
    said_at = time.monotonic()

    def log(stage: str) -> None:
        nonlocal said_at
        if stage and time.monotonic() - said_at > progress.LOG_EVERY_S:
            said_at = time.monotonic()
            say(console_for(stderr=True), progress.waiting_text(stage), "dim")

    return log


def worker_on_cpu(imports: Names, start_timeout: str | None) -> closing[LocalWorker]:
    return cpu_worker(imports, on_stage=stage_log(), start_timeout=start_seconds(start_timeout))
