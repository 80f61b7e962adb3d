"""The parent's end of an audit: the script's process, its messages and its board."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from npufuzz.common.model.audit import Scope
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.audit_stream import Board, Left, Message
from npufuzz.parent.importers.script_process import start_script

_POLL_S, _GRACE_S = 0.1, 5.0
_MOST_AT_ONCE = 256


class AuditedScript:
    """With no process, it is a program that has started the audit itself."""

    def __init__(
        self, folder: Path, pipe: int, process: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        os.set_inheritable(pipe, False)
        self._folder, self._process, self._program = folder, process, os.getppid()
        self._connection = Connection(pipe)
        self.board = Board(folder)
        self.left: Left | None = None
        self.has_ended = False

    @classmethod
    def started(
        cls, argv: Sequence[str], request: TargetRequest, scope: Scope, stdout: int | None
    ) -> "AuditedScript":
        folder, (ours, theirs) = Path(tempfile.mkdtemp(prefix="npufuzz-")), os.pipe()
        process = start_script(
            "audit", argv, folder, request, scope, theirs, stdout=stdout, pass_fds=[theirs]
        )
        os.close(theirs)
        return cls(folder, ours, process)

    @classmethod
    def attached(cls, pipe: int, folder: Path) -> "AuditedScript":
        """The program waits to hear that its options are good."""
        script = cls(folder, pipe)
        script._connection.send(None)
        return script

    def receive(self, *, wait: bool = True) -> list[Message]:
        """Those that have come, after waiting a moment for the first."""
        # Its children may keep the pipe open.
        was_running, messages = self._is_running, list[Message]()
        try:
            while not self.has_ended and self._connection.poll(_POLL_S * (wait and not messages)):
                messages.append(message := self._connection.recv())
                if isinstance(message, Left):
                    self.left, self.has_ended = message, True
                if len(messages) == _MOST_AT_ONCE:
                    return messages
        except (EOFError, OSError):
            was_running = False
        self.has_ended |= not was_running
        return messages

    @property
    def _is_running(self) -> bool:
        if self._process is None:
            return os.getppid() == self._program
        return self._process.poll() is None

    def status(self) -> int | None:
        """Once it has ended: its exit status, or minus the signal that killed it."""
        if self._process is None:
            return None if self.left is None else 0
        return self._process.wait()

    def stop(self, *, grace: bool = False) -> None:
        """A program of the user's goes on, unaudited. `grace` leaves time to act on Ctrl-C."""
        if self._process is None:
            self.has_ended = True
            self._connection.close()
            return
        for number in (*[0] * grace, signal.SIGTERM, signal.SIGKILL):
            self._process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_S if number else 1)

    def close(self) -> None:
        """The folder holds the user's values."""
        self.stop()
        self._connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)
