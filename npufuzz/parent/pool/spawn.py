"""Start a worker's process, from a fork server where that is safe: a restart then costs little."""

import functools
import multiprocessing
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from multiprocessing import forkserver, resource_tracker
from multiprocessing.context import ForkServerContext, SpawnContext
from multiprocessing.process import BaseProcess
from types import ModuleType
from unittest.mock import patch

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.runtimes import DEFER_VARIABLE, RUNTIME_VARIABLE, RUNTIMES
from npufuzz.common.model.target import TargetRequest


def context_for(request: TargetRequest) -> ForkServerContext | SpawnContext:
    if request.forkable:
        return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


@functools.cache
def _server(runtime: str, defers_triton: bool) -> forkserver.ForkServer:
    """One for each runtime, since two of them in a process clash."""
    server = forkserver.ForkServer()
    server.set_forkserver_preload(["npufuzz.worker.preload"])
    return server


@contextmanager
def _launching(request: TargetRequest) -> Iterator[forkserver.ForkServer]:
    runtime = request.kind if request.kind in RUNTIMES and request.on_host else ""
    tuning = RUNTIMES[request.kind].tuning if request.kind in RUNTIMES else {}
    # Triton reads its variables at its import, and the user's file may set them.
    defers = bool(request.imports or request.kernel) and find_spec("triton") is not None
    own = {RUNTIME_VARIABLE: runtime, DEFER_VARIABLE: "1" * defers}
    # A child inherits the mask, so Ctrl-C cannot reach it before it has left the terminal.
    # Starting the tracker would lift the mask, so that comes first.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with patch.dict(os.environ, {**tuning, **os.environ, **own}):
            yield _server(runtime, defers)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def warm_up(request: TargetRequest) -> None:
    """Let the fork server import torch while this process does its own imports."""
    if request.forkable:
        with _launching(request) as server:
            server.ensure_running()


@contextmanager
def _without_main() -> Iterator[None]:
    """A new process would run the user's script again, and with it `check_kernel`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def start(process: BaseProcess, request: TargetRequest) -> None:
    """Not thread-safe: multiprocessing knows one fork server, so ours is put in its place."""
    with (
        _launching(request) as server,
        patch.object(forkserver, "connect_to_new_process", server.connect_to_new_process),
        _without_main() if request.kernel and request.kernel.pickled else nullcontext(),
    ):
        try:
            process.start()
        except (EOFError, ConnectionError):
            raise UsageError(f"target {request.name} failed to start: its import crashed") from None


def enter_worker(*arguments: object) -> None:
    """The new process starts here. The parent knows the worker's code only by this name."""
    pkgutil.resolve_name("npufuzz.worker.main:main")(*arguments)
