"""Imported by a fork server, so that a worker starts with torch and its runtime loaded."""

import atexit
import contextlib
import gc
import importlib
import itertools
import os

from npufuzz.common.model.runtimes import DEFER_VARIABLE, RUNTIME_VARIABLE, RUNTIMES, TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF, TORCH_DEVICE_BACKEND_AUTOLOAD="0")

for _module in (
    # multiprocessing imports the parent's main module and entry point in each new worker.
    "npufuzz.cli",
    "npufuzz.parent.pool.spawn",
    "npufuzz.worker.main",
    "npufuzz.worker.server",
):
    importlib.import_module(_module)
importlib.import_module("npufuzz.worker.op_metadata").describe_ops()

_FORKS_AT_THE_START = 3
_forks = itertools.count()


def _prepare_for_restarts() -> None:
    """The first optimiser imports this for seconds: too slow for the start, or for each restart."""
    if next(_forks) == _FORKS_AT_THE_START:
        importlib.import_module("torch._dynamo")
        gc.freeze()


if not os.environ.get(DEFER_VARIABLE):
    os.register_at_fork(before=_prepare_for_restarts)

if _runtime := RUNTIMES.get(os.environ.get(RUNTIME_VARIABLE, "")):
    os.environ.update(_runtime.environment)
    for _descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), _descriptor)
    for _module in (*_runtime.modules, *_runtime.late_imports):
        # A worker meets the same error, and reports it.
        with contextlib.suppress(Exception):
            importlib.import_module(_module)

# A worker's collections would otherwise walk all of this, and so copy its pages.
gc.freeze()
# Triton's bindings print pages of warnings if their objects are never collected.
atexit.register(gc.unfreeze)
