"""A worker on this machine: start it, call it, and replace it when it is lost."""

import contextlib
import math
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Concatenate, cast

from npufuzz.common.model.error_text import shortened
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.model.runtimes import RUNTIMES
from npufuzz.common.model.target import Capabilities, TargetRequest
from npufuzz.common.protocol.api import (
    DEFAULT_START_TIMEOUT,
    Ready,
    RunOptions,
    WorkerApi,
    WorkerSettings,
)
from npufuzz.common.protocol.batch import Batch, BatchReport, SuspectCase
from npufuzz.common.protocol.progress import Progress
from npufuzz.common.stored.ledger import entry_text
from npufuzz.parent.pool import spawn
from npufuzz.parent.pool.worker import CardLost, P, Stopped, T, Worker, WorkerLost
from npufuzz_strategies.model.case import Case, Step

_POLL_S = 0.02
_KILL_WAIT_S = 10.0
_STARTS = 3
_LEAST_LIFE_S, _STARTS_IN_A_LIFE = 120.0, 500
# A failure's history is the last batches, and the last ones of its own op among those remembered.
_BATCHES_REMEMBERED, _RECENT_BATCHES, _BATCHES_OF_THE_OP = 2048, 4, 32
# Starting a process reaps finished ones, which would race with reading their exit codes.
_REAPING = threading.Lock()


class LocalWorker(Worker):
    def __init__(
        self,
        settings: WorkerSettings,
        should_stop: Callable[[], bool] = lambda: False,
        on_stage: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`on_stage` hears what a start is waiting for, again and again, and then an empty text."""
        super().__init__()
        self._settings = settings
        self.should_stop, self._on_stage = should_stop, on_stage
        self._left = False
        self._lost: CardLost | None = None
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="npufuzz-")
            self._progress = Progress(Path(self._folder.name, "cases"))
        except OSError as error:
            raise UsageError(f"cannot make a worker's temporary files: {error}") from None
        self._log = Path(self._folder.name, "worker.log")
        self._process: BaseProcess | None = None
        self._connection: Connection
        self._lifeline: Connection
        self._ready: Ready | None = None
        self._capabilities = Capabilities()
        self._suspect = False
        self._batches: deque[Batch] = deque(maxlen=_BATCHES_REMEMBERED)
        self._used = False
        self._launched_at = 0.0

    @property
    def cards(self) -> Sequence[str]:
        return () if self._left else (self.card,)

    def stay_on(self, card: str | None) -> None:
        """It has but one."""

    def leave(self, card: str) -> None:
        self._left |= card == self.card

    def launch(self) -> None:
        """Start the process without waiting for it, so that several can start at once."""
        if self._process is not None:
            return
        context = spawn.context_for(self._settings.target)
        self._log.write_bytes(b"")
        self._connection, theirs = context.Pipe()
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (self._settings, theirs, their_lifeline, self._progress, self._log)
        started = context.Process(target=spawn.enter_worker, args=arguments)
        kind = self._settings.target.kind
        self._progress.note_stage("importing torch" + f" and {kind}" * (kind in RUNTIMES))
        self._progress.enter("reference", self._settings.start_timeout)
        with _REAPING, self._starting():
            spawn.start(started, self._settings.target, self._watch_the_start)
        self._process, self._ready, self._used = started, None, False
        self._launched_at = time.monotonic()
        self._batches.clear()
        theirs.close()
        their_lifeline.close()

    def ready(self) -> Ready:
        if self._lost is None and self._ready is not None:
            return self._ready
        try:
            if self._lost is None:
                return self._restarted()
        except CardLost as error:
            self._lost = error
        raise self._lost

    def _restarted(self) -> Ready:
        suspect, self._suspect = self._suspect, False
        ready = self._started() if self.start_s == math.inf else self.started_at_last()
        if suspect and self.known_good is not None:
            culprit, check = self.last_fatal, self.run(self.known_good)
            if check.outcome != "passed":
                self.last_fatal = culprit
                problem = check.failure.detail if check.failure else check.reason
                raise CardLost(f"a case that had passed now fails: {problem}")
        self.last_fatal = None
        return ready

    def check_card(self) -> None:
        """Like `ready`, for a caller that needs no catalogue sent to it."""
        self.ready()

    def started_at_last(self) -> Ready:
        """For a target that is known to be usable, so that only the card can be at fault."""
        for _ in range(_STARTS - 1):
            with contextlib.suppress(UsageError):
                return self._started()
        try:
            return self._started()
        except UsageError as error:
            raise CardLost(f"a new worker could not start in {_STARTS} tries: {error}") from None

    def _started(self) -> Ready:
        self.launch()
        with self._starting():
            ready: Ready = self._receive(self._watch_the_start)
        self._ready, self._suspect, self._capabilities = ready, False, ready.target.capabilities
        self.start_s = min(self.start_s, time.monotonic() - self._launched_at)
        return ready

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """Whatever ends a start, its error says how far the start had come."""
        try:
            yield
        except Stopped:
            raise Stopped(self._progress.stage) from None
        except WorkerLost as lost:
            failed = f"target {self._settings.target.name} failed to start: {lost.detail}"
            remedy = "; --start-timeout allows more" * lost.hung
            raise UsageError(f"{failed} (it was {self._progress.stage}){remedy}") from None
        finally:
            self._on_stage("")

    def _watch_the_start(self) -> None:
        self._on_stage(self._progress.stage)
        self._watch()

    def _watch(self) -> None:
        if self.should_stop():
            self.stop()
            raise Stopped
        if self._progress.overdue:
            raise self._lose(hung=True)

    def call(
        self, method: Callable[Concatenate[WorkerApi, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if self.should_stop():
            raise Stopped
        self.ready()
        self._progress.reset()
        self._used |= method.__name__ in ("run", "run_batch", "verdict")
        try:
            self._connection.send((method.__name__, args, kwargs))
        except OSError:
            raise self._lose(hung=False) from None
        return cast(T, self._receive(self._watch))

    def result_of(self, case: Case, options: RunOptions) -> Result:
        try:
            result = self.call(WorkerApi.run, [case], options)[0]
        except WorkerLost as lost:
            result = lost.result(case, self._capabilities)
        if self._process is None:
            self.last_fatal = result.case
        return result

    def batch_report(self, batch: Batch) -> BatchReport:
        # Caches fill, the heap fragments and a runtime may leak, so no process is kept for ever.
        if time.monotonic() - self._launched_at > max(
            _LEAST_LIFE_S, _STARTS_IN_A_LIFE * self.start_s
        ):
            self.refresh()
        try:
            report = self.call(WorkerApi.run_batch, batch)
        except WorkerLost as lost:
            report = BatchReport()
            if lost.phase in ("graph", "queued", "packing"):
                self._progress.packing_failed |= lost.phase == "packing"
                failure = Failure("hang" if lost.hung else "crash", lost.detail)
                suspect = SuspectCase(lost.position, failure) if lost.phase == "queued" else None
                return self._after_a_batch(batch.singly(suspect))
            # The reference may have died while the case was still being drawn.
            undrawn = Case({}, (Step(batch.links[0] if batch.links else batch.op),))
            drawn = undrawn if lost.phase == "reference" else self._progress.case_at(lost.position)
            result = lost.result(drawn, self._capabilities)
            report.add(replace(result, position=lost.position))
            if batch.logged and drawn is not undrawn:
                report.entries[lost.position] = entry_text(drawn, result)
            report.again = batch.up_to(lost.position) if lost.position else None
        else:
            if report.again is not None:
                return self._after_a_batch(report.again)
        report.lost_worker = self._process is None
        if report.notable:
            own = [each for each in self._batches if each.op == batch.op][-_BATCHES_OF_THE_OP:]
            recent = {*map(id, own), *map(id, list(self._batches)[-_RECENT_BATCHES:])}
            report.past = (*(each for each in self._batches if id(each) in recent), batch)
        self._batches.append(batch)
        if report.lost_worker and report.notable:
            self.last_fatal = report.notable[-1].case
        return report

    def _after_a_batch(self, again: Batch) -> BatchReport:
        """If it has cost the card, nothing can run singly, and the likeliest case is blamed."""
        if (suspect := again.suspect) is not None and self._process is None:
            case = self.last_fatal = self._progress.case_at(suspect.position)
            try:
                self.ready()
            except CardLost:
                report = BatchReport(lost_worker=True)
                report.add(Result(case, "failed", suspect.failure, position=suspect.position))
                return report
        return BatchReport(again=again)

    @property
    def fresh(self) -> bool:
        return self._process is None or not self._used

    def refresh(self) -> None:
        if not self.fresh:
            self.stop()

    def _receive(self, while_waiting: Callable[[], None]) -> Any:
        assert self._process is not None
        while not wait([self._connection, self._process.sentinel], _POLL_S):
            while_waiting()
        try:
            if not self._connection.poll():
                raise EOFError
            reply, poisoned = self._connection.recv()
        except (EOFError, OSError):
            lost = self._lose(hung=False)
            # A job scheduler sends its signal to every process of a job, which is no crash.
            raise Stopped if self.should_stop() else lost from None
        if poisoned:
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
            detail = f"no answer within {float(f'{allowed:.2g}'):g} s"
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


def cpu_worker(
    imports: Iterable[str] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    on_stage: Callable[[str], None] = lambda _: None,
    start_timeout: float = DEFAULT_START_TIMEOUT,
) -> closing[LocalWorker]:
    """For questions that need torch, so that a broken back end cannot break a command."""
    request = TargetRequest(name="cpu", imports=tuple(imports or ()))
    settings = WorkerSettings(request, start_timeout=start_timeout)
    return closing(LocalWorker(settings, should_stop, on_stage))
