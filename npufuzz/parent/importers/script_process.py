"""Start a user's script under a recorder, in a process of its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from npufuzz.common.model.target import TargetRequest


def start_script(
    job: Literal["capture", "audit"],
    argv: Sequence[str],
    folder: Path,
    request: TargetRequest,
    *more: object,
    stdout: int | None,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """`more` goes to the job's function in `worker/recorder/main.py`."""
    # A compiled graph would hide its calls.
    environment = {**os.environ, "TORCHDYNAMO_DISABLE": "1"}
    if request.kind == "sim":
        environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    (folder / "job").write_bytes(pickle.dumps((job, (request, *more))))
    command = [sys.executable, "-m", "npufuzz.worker.recorder.main", str(folder), *argv]
    return subprocess.Popen(command, env=environment, stdout=stdout, pass_fds=pass_fds)
