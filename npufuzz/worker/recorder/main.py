"""The process in which `capture` or `audit` runs a script."""

import atexit
import builtins
import os
import pickle
import sys
import traceback
from contextlib import AbstractContextManager, ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

from npufuzz.common.model.audit import Scope
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.audit_stream import Refused
from npufuzz.common.protocol.journal import Journal
from npufuzz.worker.recorder.call_counts import CallCounts
from npufuzz.worker.recorder.recorder import Recorder
from npufuzz.worker.recorder.sampler import Sampler
from npufuzz.worker.targets.eager import sim
from npufuzz.worker.targets.eager.plugin import base_versions
from npufuzz.worker.targets.factory import import_modules
from npufuzz_strategies.registry import catalogue


def _prepare(request: TargetRequest) -> None:
    if request.kind == "sim":
        sim.install(request)
    import_modules(request.imports)
    catalogue()


def capture(folder: Path, request: TargetRequest, most_values: int) -> AbstractContextManager[None]:
    journal = Journal(folder / "journal")
    try:
        _prepare(request)
    except UsageError as error:
        journal.write({"error": str(error)})
        sys.exit(2)
    journal.write({"device": "sim, a simulated NPU"} if request.kind == "sim" else {})
    journal.write(base_versions())
    return Recorder(CallCounts(journal, most_values), exact=most_values > 0).recording()


def audit(
    folder: Path, request: TargetRequest, scope: Scope, pipe: int
) -> AbstractContextManager[None]:
    os.set_inheritable(pipe, False)
    connection = Connection(pipe, readable=False)
    try:
        _prepare(request)
    except UsageError as error:
        connection.send(Refused(str(error)))
        sys.exit(2)
    return Sampler(connection, folder, request, scope).sampling()


def _run_as_main(path: Path) -> None:
    """`runpy` would leave `__file__` relative, and take `__main__` from the script's threads."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=str(path), __builtins__=builtins)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def main(folder: str, script: str, *args: str) -> None:
    # The parent has written it, in a folder of its own.
    job, arguments = pickle.loads(Path(folder, "job").read_bytes())
    exits = ExitStack()
    exits.enter_context({"capture": capture, "audit": audit}[job](Path(folder), *arguments))  # type: ignore[operator]
    # By then, Python has waited for the script's threads.
    atexit.register(exits.close)
    sys.argv, sys.path[0] = [script, *args], str(Path(script).resolve().parent)
    path = Path(script).absolute()
    try:
        _run_as_main(path)
    except Exception as error:
        # As Python would print it: from the script's first frame.
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
