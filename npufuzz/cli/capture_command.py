"""The command that records a script's op calls."""

import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from npufuzz.cli import options as o
from npufuzz.cli.output import STDOUT, check_writable, console_for, write_json
from npufuzz.cli.parsing import Names, target_requests
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import AUTO


def capture(
    script: Annotated[
        Path, typer.Argument(metavar="SCRIPT", help="A Python script that runs a model.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the calls.")],
    args: Annotated[
        Names, typer.Argument(metavar="[ARGS]...", help="The script's arguments, after `--`.")
    ] = None,
    keep_values: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Keep exact numbers, and the data of tensors with up to N elements.",
            show_default=False,
        ),
    ] = 0,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="sim", rich_help_panel="Target", help="Install the simulated NPU as `npu`."
        ),
    ] = None,
    target_option: o.TargetOptions = None,
    fault: o.Faults = None,
    imports: o.Imports = None,
    json: o.Json = None,
) -> None:
    """Record a script's distinct op calls, for `fuzz --from`. Exits as the script does."""
    from npufuzz.common.text.wording import counted
    from npufuzz.parent.corpus.files import changing, write_atomically
    from npufuzz.parent.importers.captures.capture_file import capture_text
    from npufuzz.parent.importers.captures.record import record
    from npufuzz.parent.report.cards import say

    if not script.is_file():
        raise UsageError(f"there is no script {script}")
    if out == STDOUT or out.resolve() == script.resolve():
        raise UsageError(f"--out takes the name of a file to write, not {out}")
    request, *others = target_requests([target] if target else [], target_option, fault, imports)
    if others or request.name not in ("sim", AUTO) or (request.options and request.name == AUTO):
        raise UsageError("the script chooses its own device: the only --target here is sim")
    check_writable(out)

    argv = [str(script), *(args or ())]
    recording = record(argv, request, keep_values, stdout=2 if json == STDOUT else None)
    calls, status, console = recording.calls, recording.status, console_for(stderr=True)
    if status:
        ending = f"exited with status {status}"
        if status < 0:
            ending, status = f"died ({signal.strsignal(-status)})", 128 - status
        kept = "; its calls until then are kept" * bool(calls)
        say(console, f"the script {ending}{kept}", "yellow")
    if not calls:
        raise UsageError(f"{script} made no op call, so {out} was not written")
    with changing(out.parent):
        write_atomically(out, capture_text(calls, recording.recorded_on))
    total, backward = sum(call.count for call in calls), sum(any(c.upstream) for c in calls)
    found = f"{counted(len(calls), 'distinct call')} of {total:,}"
    found += f", {backward:,} of them with gradients" * bool(backward)
    say(console, f"{out}: {found}", "bold green")
    if keep_values:
        say(console, "it holds data of the run: look through it before you share it", "yellow")
    say(console, f"next: npufuzz fuzz --from {shlex.quote(str(out))}", "dim")
    counts = {"calls": total, "distinct_calls": len(calls)}
    write_json(json, {"script": str(script), "path": str(out), **counts, "exit_status": status})
    raise typer.Exit(status)
