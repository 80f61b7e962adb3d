"""Start a worker's process, from a fork server where that is safe: a restart then costs little."""

import atexit
import functools
import multiprocessing
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import wait
from multiprocessing.context import ForkServerContext, SpawnContext
from multiprocessing.process import BaseProcess
from types import ModuleType
from unittest.mock import patch

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.runtimes import DEFER_VARIABLE, RUNTIME_VARIABLE, RUNTIMES
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.stop_signals import STOP_SIGNALS

_POLL_S = 0.02


def context_for(request: TargetRequest) -> ForkServerContext | SpawnContext:
    if request.forkable:
        return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


class _Server(forkserver.ForkServer):
    """Until it has imported torch, it answers nothing, and does not notice that we have gone."""

    _forkserver_pid: int | None

    def __init__(self) -> None:
        super().__init__()
        self.set_forkserver_preload(["npufuzz.worker.preload"])
        self._answers = False
        atexit.register(self._give_up)

    def connect(self, while_waiting: Callable[[], None], fds: Sequence[int]) -> tuple[int, int]:
        answer, request = self.connect_to_new_process(fds)
        try:
            while not (self._answers or wait([answer], _POLL_S)):
                # A signal for this process must not wait for the import.
                mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                while_waiting()
        except BaseException:
            self._give_up()
            os.close(answer)
            os.close(request)
            raise
        self._answers = True
        return answer, request

    def _give_up(self) -> None:
        if not self._answers and self._forkserver_pid is not None:
            os.kill(self._forkserver_pid, signal.SIGKILL)
            self._forkserver_pid = None


@functools.cache
def _server(runtime: str, defers_triton: bool) -> _Server:
    """One for each runtime, since two of them in a process clash."""
    return _Server()


@contextmanager
def _launching(request: TargetRequest) -> Iterator[_Server]:
    runtime = request.kind if request.kind in RUNTIMES and request.on_host else ""
    tuning = RUNTIMES[request.kind].tuning if request.kind in RUNTIMES else {}
    # Triton reads its variables at its import, and the user's file may set them.
    defers = bool(request.imports or request.kernel) and find_spec("triton") is not None
    own = {RUNTIME_VARIABLE: runtime, DEFER_VARIABLE: "1" * defers}
    # A child inherits the mask, so the signals for our group reach neither it nor its server.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        resource_tracker.ensure_running()
        # Starting the tracker lifts a part of the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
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


def start(
    process: BaseProcess, request: TargetRequest, while_waiting: Callable[[], None] = lambda: None
) -> None:
    """Not thread-safe: multiprocessing knows one fork server, so ours is put in its place.

    `while_waiting` is called again and again while the server imports torch. It may raise.
    """
    with (
        _launching(request) as server,
        patch.object(
            forkserver, "connect_to_new_process", functools.partial(server.connect, while_waiting)
        ),
        _without_main() if request.kernel and request.kernel.pickled else nullcontext(),
    ):
        try:
            process.start()
        except (EOFError, ConnectionError):
            raise UsageError(f"target {request.name} failed to start: its import crashed") from None


def enter_worker(*arguments: object) -> None:
    """The new process starts here. The parent knows the worker's code only by this name."""
    pkgutil.resolve_name("npufuzz.worker.main:main")(*arguments)
