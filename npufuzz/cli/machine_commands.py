"""The commands about this installation and machine: ops, doctor and sim."""

import json as json_module
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from npufuzz.cli import options as o
from npufuzz.cli.output import STDOUT, console_for, print_error, write_json
from npufuzz.cli.parsing import Names, selection, start_seconds, target_requests
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.runtimes import RUNTIMES
from npufuzz.common.protocol.stop_signals import wait_for_script

_USUAL_TARGETS = ["npu", "sim", "cpu", "cuda", "xpu", "mps", *RUNTIMES]


def ops(
    op: o.Ops = None,
    exclude_op: o.ExcludedOps = None,
    dtype: o.DTypes = None,
    imports: o.Imports = None,
    start_timeout: o.StartTimeout = None,
    json: o.Json = None,
) -> None:
    """List the ops that can be fuzzed, and what each one covers."""
    from npufuzz.cli.waiting import worker_on_cpu
    from npufuzz.common.protocol.api import WorkerApi
    from npufuzz.parent.report.machine import print_ops

    wanted = selection(op, exclude_op, dtype, None)
    with worker_on_cpu(imports, start_timeout) as worker:
        chosen = wanted.choose(worker.ready().ops)
        arguments = {
            each.name: worker.call(WorkerApi.roles, each.name).schema.names for each in chosen
        }
    keys = ("name", "family", "source", "comparison", "dtypes", "variants", "aten", "common")
    rows = ({key: getattr(each, key) for key in keys} for each in chosen)
    write_json(json, [{**row, "arguments": arguments[row["name"]]} for row in rows])
    if json != STDOUT:
        print_ops(console_for(), chosen, arguments)


def doctor(
    target: o.Targets = None,
    target_option: o.TargetOptions = None,
    imports: o.Imports = None,
    start_timeout: o.StartTimeout = None,
    json: o.Json = None,
) -> None:
    """Say which targets work on this machine, and why the others do not."""
    from concurrent.futures import ThreadPoolExecutor

    from npufuzz.cli.waiting import stage_log
    from npufuzz.common.model.entry_points import installed_targets
    from npufuzz.parent.engine.diagnosis import diagnose
    from npufuzz.parent.report.machine import print_diagnoses

    names = target or [*_USUAL_TARGETS, *installed_targets()]
    requests = target_requests(names, target_option, None, imports)
    limit = start_seconds(start_timeout)
    with ThreadPoolExecutor(2) as threads:
        diagnoses = list(threads.map(lambda each: diagnose(each, limit, stage_log()), requests))
    write_json(json, [asdict(each) for each in diagnoses])
    if json != STDOUT:
        print_diagnoses(console_for(), diagnoses)
    # Only a target that was asked for by name has to work.
    raise typer.Exit(2 if target and not all(each.works for each in diagnoses) else 0)


def sim(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A Python script.")],
    args: Annotated[
        Names, typer.Argument(metavar="[ARGS]...", help="Its arguments, after `--`.")
    ] = None,
    fault: o.Faults = None,
    target_option: o.TargetOptions = None,
    imports: o.Imports = None,
    json: o.Json = None,
) -> None:
    """Run a Python script with the simulated NPU as `npu`. Exits as the script does."""
    if not script.is_file():
        raise UsageError(f"there is no script {script}")
    (request,) = target_requests(["sim"], target_option, fault, imports)
    command = [sys.executable, "-m", "npufuzz.worker.sim_main"]
    command += [json_module.dumps(asdict(request)), str(script), *(args or ())]
    environment = {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    if json is None:
        os.execve(sys.executable, command, environment)
    stdout = 2 if json == STDOUT else None
    status = wait_for_script(subprocess.Popen(command, env=environment, stdout=stdout))
    if status < 0:
        print_error(f"the script died with signal {-status} ({signal.strsignal(-status)})")
        status = 128 - status
    outcome = {"script": str(script), "simulated": True, "faults": request.faults}
    write_json(json, outcome | {"exit_status": status})
    raise typer.Exit(status)
