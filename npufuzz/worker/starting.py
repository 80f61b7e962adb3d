"""Start a worker's process, from a fork server where that is safe: a restart then costs little."""

import functools
import multiprocessing
import os
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext, SpawnContext
from multiprocessing.process import BaseProcess
from unittest.mock import patch

from npufuzz.errors import UsageError
from npufuzz.targets.request import TargetRequest
from npufuzz.targets.stacks import STACKS

STACK_VARIABLE = "NPUFUZZ_PRELOAD_STACK"


def context_for(request: TargetRequest) -> ForkServerContext | SpawnContext:
    if request.forkable:
        return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


@functools.cache
def _server(stack: str) -> forkserver.ForkServer:
    """One for each stack, since two of them in a process clash."""
    server = forkserver.ForkServer()
    server.set_forkserver_preload(["npufuzz.worker.preload"])
    return server


def start(process: BaseProcess, request: TargetRequest) -> None:
    """Not thread-safe: multiprocessing knows one fork server, so ours is put in its place."""
    stack = request.kind if request.kind in STACKS and request.on_host else ""
    tuning = STACKS[request.kind].tuning if request.kind in STACKS else {}
    with (
        patch.dict(os.environ, {**tuning, **os.environ, STACK_VARIABLE: stack}),
        patch.object(forkserver, "connect_to_new_process", _server(stack).connect_to_new_process),
    ):
        try:
            process.start()
        except (EOFError, ConnectionError):
            raise UsageError(f"target {request.name} failed to start: its import crashed") from None
