"""A worker process from its first instruction: everything that must precede importing torch."""

import fcntl
import gc
import os
import resource
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from npufuzz.common.model.errors import InternalError, UsageError
from npufuzz.common.model.runtimes import TELEMETRY_OFF
from npufuzz.common.model.target import AUTO
from npufuzz.common.protocol.api import WorkerSettings
from npufuzz.common.protocol.progress import Progress
from npufuzz.common.protocol.stop_signals import STOP_SIGNALS

# Each of these hides the warning that shows an op ran on the host, or the code of an error.
_SILENCERS = (
    "TORCH_NPU_WARNING_DISABLE",
    "TORCH_NPU_DISABLED_WARNING",
    "TORCH_NPU_COMPACT_ERROR_OUTPUT",
    "PYTHONWARNINGS",
    "RANK",
)


def main(
    settings: WorkerSettings,
    connection: Connection,
    lifeline: Connection,
    progress: Progress,
    log: Path,
) -> None:
    _detach(lifeline, log)
    os.environ.update(TELEMETRY_OFF)
    if settings.target.torch_device.partition(":")[0] in ("npu", AUTO):
        # With autoload, a broken torch_npu breaks `import torch` and hides the cause.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    for name in _SILENCERS:
        os.environ.pop(name, None)
    try:
        from npufuzz.worker.server import Server

        server = Server(settings, progress, log)
    except UsageError as error:
        connection.send((error, True))
        return
    except Exception as error:
        problem = f"target {settings.target.name} failed to start: {type(error).__name__}: {error}"
        connection.send((UsageError(problem), True))
        return
    # Collections would otherwise walk all of torch's objects, again and again.
    gc.freeze()
    gc.set_threshold(20_000)
    connection.send((server.ready, False))
    while not server.health.poisoned:
        request = connection.recv()
        try:
            reply = server.answer(*request)
        except UsageError as error:
            reply = error
        except Exception:
            reply = InternalError(f"{traceback.format_exc()}while answering {request!r:.2000}")
        connection.send((reply, server.health.poisoned))


def _detach(lifeline: Connection, log: Path) -> None:
    """Leave the terminal to the parent, and die with it."""
    os.setsid()
    # They were blocked until now. To ignore one drops it, if it came for the parent's group.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.signal(number, signal.SIG_IGN))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    # The console's encoding must not turn what a kernel prints into an error.
    sys.stdout = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)
    if sys.platform == "linux":
        # The kernel kills our group when the parent's end closes, even if we are stuck in a kernel.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, 10, signal.SIGKILL)  # F_SETSIG, which Python 3.10 does not name
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
