"""`npufuzz audit` for a part of a program. The command runs beside it, and judges its calls."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from json import loads
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npufuzz.common.model.errors import UsageError


@dataclass
class Audited:
    """Filled in when the context ends."""

    exit_status: int | None = None
    report: dict[str, Any] = field(default_factory=dict)
    """The JSON report."""

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self.report.get("findings", ()))


@contextmanager
def audit(
    *,
    steps: str | int | None = None,
    modules: str | Sequence[str] = (),
    every_call: bool = False,
    target: str | None = None,
    options: Mapping[str, str] | None = None,
    imports: str | Sequence[str] = (),
    corpus: str | os.PathLike[str] | None = None,
    json: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Iterator[Audited]:
    """Check the device's ops within the context. At its end, findings are shrunk and printed.

    The keywords are the command's flags. `imports` are for its workers alone.
    """
    from npufuzz.cli.parsing import items, target_requests
    from npufuzz.common.model.audit import Scope, step_ranges
    from npufuzz.common.protocol.audit_stream import Left
    from npufuzz.worker.recorder.sampler import Sampler
    from npufuzz.worker.targets.eager.sim import INSTALLED

    modules, imports = ([x] if isinstance(x, str) else list(x) for x in (modules, imports))
    scope = Scope(step_ranges(None if steps is None else str(steps)), items(modules), every_call)
    faults: list[str] = []
    if INSTALLED and target in (None, "sim"):
        target, (own,) = "sim", INSTALLED
        options = {**own.options, **(options or {})}
        faults, imports = list(own.faults), [*own.imports, *imports]
    settings = [f"{key}={value}" for key, value in (options or {}).items()]
    (request,) = target_requests([target] if target else [], settings, faults, imports)
    with tempfile.TemporaryDirectory(prefix="npufuzz-") as scratch:
        report = Path(json or Path(scratch, "report.json")).absolute()
        flags: dict[str, Sequence[object]] = {
            **{"target": [target], "target-option": settings, "fault": faults, "import": imports},
            **{"corpus": [corpus], "html": [html], "json": [report]},
        }
        given = [f"--{name}={each}" for name, all_ in flags.items() for each in all_ if each]
        (folder := Path(scratch, "samples")).mkdir()
        process, connection = _start_the_command(folder, given)
        audited, error = Audited(), ""
        try:
            with Sampler(connection, folder, request, scope).sampling():
                yield audited
        except Exception as raised:
            error = type(raised).__name__
            raise
        finally:
            sys.stdout.flush()
            with suppress(OSError), connection:
                connection.send(Left(error))
            audited.exit_status = process.wait()
            with suppress(FileNotFoundError):
                audited.report = loads(report.read_text("utf-8"))


def _start_the_command(
    folder: Path, flags: Sequence[str]
) -> "tuple[subprocess.Popen[bytes], Connection]":
    ours, theirs = Pipe()
    name, pipe = sys.argv[0] if sys.argv[0].endswith(".py") else "the program", theirs.fileno()
    command = [sys.executable, "-m", "npufuzz", "audit", "--attach", str(pipe), str(folder)]
    process = subprocess.Popen([*command, *flags, name], pass_fds=[pipe])
    theirs.close()
    try:
        ours.recv()
    except EOFError:
        process.wait()
        raise UsageError("the audit did not start; its error is printed above") from None
    return process, ours
