"""The parent's handle on one worker: start it, ask it, and replace it when it is lost."""

import contextlib
import math
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from npufuzz.baseline.ledger import Ledger, entry_text
from npufuzz.error_text import shortened
from npufuzz.errors import UsageError
from npufuzz.targets.request import TargetRequest
from npufuzz.targets.stacks import STACKS
from npufuzz.verdict import Failure, Result
from npufuzz.worker import messages, process, starting
from npufuzz.worker.progress import Progress
from npufuzz_strategies.case import Case, Step
from npufuzz_strategies.structure import LARGE

_POLL_S = 0.02
_START_TIMEOUT_S = 600.0
_KILL_WAIT_S = 10.0
# A failure's history is the last units, and the last ones of its own op among those remembered.
_UNITS_REMEMBERED, _RECENT_UNITS, _UNITS_OF_THE_OP = 2048, 4, 32
# Starting a process reaps finished ones, which would race with reading their exit codes.
_REAPING = threading.Lock()


class Stopped(Exception):
    """The run is out of time, or was interrupted."""


class CardLost(Exception):
    """The device no longer works, so nothing that it does from now on means anything."""


@dataclass
class WorkerLost(Exception):
    position: int
    phase: str
    hung: bool
    detail: str

    def result(self, case: Case, target: TargetRequest) -> Result:
        if self.phase == "reference":
            reason = f"the CPU reference {'hung' if self.hung else 'crashed'}"
            return Result(case, "invalid", reason=reason)
        during = " during the transfer of its inputs" if self.phase == "transfer" else ""
        failure = Failure("hang" if self.hung else "crash", self.detail + during)
        # Some of the stacks' kernels take quadratic time.
        if self.hung and target.kind in STACKS and case.elements > LARGE:
            failure = replace(failure, label="slow")
        return Result(case, "failed", failure)


class Worker:
    """Not thread-safe: one thread drives a worker at a time."""

    def __init__(
        self, settings: messages.WorkerSettings, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self._settings = settings
        self.should_stop = should_stop
        self.known_good: Case | None = None
        """Runs first after a worker is lost: a fresh worker is not a fresh card."""
        self.last_fatal: Case | None = None
        self.ledger: Ledger | None = None
        try:
            self._progress = Progress()
            self._folder = tempfile.TemporaryDirectory(prefix="npufuzz-")
        except OSError as error:
            raise UsageError(f"cannot make a worker's temporary files: {error}") from None
        self._log = Path(self._folder.name, "worker.log")
        self._process: BaseProcess | None = None
        self._connection: Connection
        self._lifeline: Connection
        self._ready: messages.Ready | None = None
        self._suspect = False
        self._units: deque[messages.Unit] = deque(maxlen=_UNITS_REMEMBERED)
        self._used = False
        self._launched_at = 0.0
        self.start_s = math.inf
        """The least time that a start has taken."""

    def launch(self) -> None:
        """Start the process without waiting for it, so that several can start at once."""
        if self._process is not None:
            return
        context = starting.context_for(self._settings.target)
        self._log.write_bytes(b"")
        self._connection, theirs = context.Pipe()
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (self._settings, theirs, their_lifeline, self._progress, self._log)
        started = context.Process(target=process.main, args=arguments)
        # A child inherits the mask, so Ctrl-C cannot reach it before it has left the terminal.
        # Starting the tracker would lift the mask, so that comes first.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with _REAPING:
                starting.start(started, self._settings.target)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._process, self._ready, self._used = started, None, False
        self._launched_at = time.monotonic()
        self._units.clear()
        theirs.close()
        their_lifeline.close()

    def ready(self) -> messages.Ready:
        self.launch()
        if self._ready is not None:
            return self._ready
        suspect, self._suspect = self._suspect, False
        self._progress.enter("reference", _START_TIMEOUT_S)
        try:
            ready: messages.Ready = self._receive()
        except (UsageError, WorkerLost) as error:
            problem = error.detail if isinstance(error, WorkerLost) else str(error)
            if suspect:
                raise CardLost(f"a new worker could not start: {problem}") from None
            if isinstance(error, WorkerLost):
                name = self._settings.target.name
                raise UsageError(f"target {name} failed to start: {problem}") from None
            raise
        self._ready = ready
        self.start_s = min(self.start_s, time.monotonic() - self._launched_at)
        if suspect and self.known_good is not None:
            culprit, check = self.last_fatal, self.run(self.known_good)
            if check.outcome != "passed":
                self.last_fatal = culprit
                problem = check.failure.detail if check.failure else check.reason
                raise CardLost(f"a case that had passed now fails: {problem}")
        return ready

    def ask(self, request: messages.Request) -> Any:
        if self.should_stop():
            raise Stopped
        self.ready()
        self._progress.reset()
        self._used |= isinstance(request, messages.Run | messages.RunTogether | messages.Unit)
        try:
            self._connection.send(request)
        except OSError:
            raise self._lose(hung=False) from None
        return self._receive()

    def query(self, request: messages.Request) -> Any:
        """Ask what only the CPU answers. An earlier case may still bring the process down."""
        with contextlib.suppress(WorkerLost):
            return self.ask(request)
        return self.ask(request)

    def passes_without(self, case: Case, kernels: Iterable[str]) -> bool:
        with contextlib.suppress(WorkerLost):
            return bool(self.ask(messages.PassesWithout(case, frozenset(kernels))))
        return False

    def run(
        self, case: Case, *, patience: float = 1.0, valid_only: bool = False, hasty: bool = False
    ) -> Result:
        try:
            result: Result = self.ask(messages.Run(case, patience, valid_only, hasty))
        except WorkerLost as lost:
            result = lost.result(case, self._settings.target)
        if self._process is None:
            self.last_fatal = result.case
        return result

    def run_together(self, cases: Sequence[Case]) -> list[Result | None]:
        """The results of those that could share a graph."""
        with contextlib.suppress(WorkerLost):
            return list(self.ask(messages.RunTogether(tuple(cases))))
        return [None] * len(cases)

    def run_unit(self, unit: messages.Unit) -> tuple[messages.UnitReport, messages.Unit | None]:
        """The unit's report. If the worker was lost, also the part of the unit to run again."""
        if self.ledger is not None and not self.ledger.is_full:
            unit = replace(unit, logged=True)
        try:
            report: messages.UnitReport = self.ask(unit)
            again = report.again
        except WorkerLost as lost:
            report = messages.UnitReport()
            if lost.phase in ("batch", "queued", "packing"):
                self._progress.packing_failed |= lost.phase == "packing"
                return report, unit.singly(self._doubt_after(lost))
            # The reference may have died while the case was still being drawn.
            undrawn = Case({}, (Step(unit.links[0] if unit.links else unit.op),))
            drawn = undrawn if lost.phase == "reference" else self._progress.case
            result = lost.result(drawn, self._settings.target)
            report.add(replace(result, position=lost.position))
            if unit.logged and drawn is not undrawn:
                report.entries[lost.position] = entry_text(drawn, result)
            again = unit.up_to(lost.position) if lost.position else None
        if self.ledger is not None:
            self.ledger.add(report.entries.values())
        if report.again is not None:
            return report, again
        report.lost_worker = self._process is None
        if report.notable:
            own = [each for each in self._units if each.op == unit.op][-_UNITS_OF_THE_OP:]
            recent = {*map(id, own), *map(id, list(self._units)[-_RECENT_UNITS:])}
            report.past = (*(each for each in self._units if id(each) in recent), unit)
        self._units.append(unit)
        if report.lost_worker and report.notable:
            self.last_fatal = report.notable[-1].case
        return report, again

    def _doubt_after(self, lost: WorkerLost) -> messages.Doubt | None:
        """Not after a hang: the kernels of a whole queue may have had to be loaded."""
        if lost.phase != "queued" or lost.hung:
            return None
        return messages.Doubt(lost.position, Failure("crash", lost.detail))

    def refitted(self, case: Case) -> Case:
        """An edited case, with `out=` tensors and upstream gradients that fit it again.

        A lifecycle loses the steps that are no longer defined.
        """
        if case.is_lifecycle or any(step.companions() for step in case.steps):
            with contextlib.suppress(WorkerLost):
                case = self.ask(messages.Refit(case))
        return case

    @property
    def fresh(self) -> bool:
        return self._process is None or not self._used

    def refresh(self) -> None:
        """Make sure that the next case is the first that its process runs."""
        if not self.fresh:
            self.stop()

    def _receive(self) -> Any:
        assert self._process is not None
        while not wait([self._connection, self._process.sentinel], _POLL_S):
            if self.should_stop():
                self.stop()
                raise Stopped
            if self._progress.overdue:
                raise self._lose(hung=True)
        try:
            if not self._connection.poll():
                raise EOFError
            reply, spent = self._connection.recv()
        except (EOFError, OSError):
            raise self._lose(hung=False) from None
        if spent:
            self.stop()
            self._suspect = True
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _lose(self, *, hung: bool) -> WorkerLost:
        progress = self._progress
        position, phase, allowed = progress.position, progress.phase, progress.allowed_s
        if not hung and self._process is not None:
            wait([self._process.sentinel], 1)
        code = self.stop()
        self._suspect = True
        if hung:
            detail = f"no answer within {allowed:.2g} s"
        else:
            ending = f"exit status {code}" if code is None or code >= 0 else _signal_name(-code)
            printed = self._log.read_text(errors="replace").strip().splitlines()[-3:]
            detail = f"the process died with {ending}"
            detail += f": {shortened(' '.join(printed))}" if printed else ""
        return WorkerLost(position, phase, hung, detail)

    def stop(self) -> int | None:
        """Kill the process, and return its exit code. The next request starts another."""
        running, self._process, self._ready = self._process, None, None
        if running is None:
            return None
        if not wait([running.sentinel], 0):
            running.kill()
            wait([running.sentinel], _KILL_WAIT_S)
        with _REAPING:
            running.join(_POLL_S)
        self._connection.close()
        self._lifeline.close()
        return running.exitcode

    def close(self) -> None:
        self.stop()
        self._folder.cleanup()


def _signal_name(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"
