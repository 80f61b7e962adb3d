"""Follow a running script: have its samples judged, and notice how it ends."""

import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from npufuzz.common.model.audit import BAD_INDEX, Sample, Verdict
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.results import Failure
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol import audit_stream as stream
from npufuzz.common.protocol.api import WorkerApi, WorkerSettings
from npufuzz.common.protocol.batch import BatchReport
from npufuzz.common.protocol.stop_signals import STOP_SIGNALS, on_stop_signal
from npufuzz.common.text.audit import place_text
from npufuzz.parent.engine.audit.records import Records, WrongCall, place_of
from npufuzz.parent.engine.audit.reproduction import Reproduction
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.importers.audited_script import AuditedScript
from npufuzz.parent.pool.worker import WorkerLost
from npufuzz.parent.summary.audit import Audit
from npufuzz.parent.summary.events import Activity, Note

# Of a time limit. The rest is for shrinking.
_SCRIPTS_SHARE = 0.7
# A model's op is far larger than a drawn case, and may wait for many others.
_TIMEOUT_SCALE, _SECONDS_AN_ELEMENT = 10, 1e-6
_FROM_OUTSIDE = (*STOP_SIGNALS, signal.SIGKILL)


class Watch:
    """The two stages of an audit's plan: learn the script's device, and then check its calls."""

    def __init__(self, name: str, start: Callable[[], AuditedScript]) -> None:
        self._start, self._records = start, Records(Audit(name))
        self._device: TargetRequest | None = None
        self._begun: dict[int, Sample] = {}
        self._bad_indices: set[str] = set()
        self._waiting: deque[Sample] = deque()
        self._judged = stream.Judged(0, 0, 0.0)
        self._stopped = self._interrupted = False
        self._hung: tuple[stream.LastOp, float] | None = None

    def choose_target(self, run: RunContext, settings: WorkerSettings) -> WorkerSettings:
        self._run, self._script = run, self._start()
        run.summary.audit = self._records.audit
        run.emit(Activity("waiting for the script's first op on a device"))
        while self._device is None and not self._script.has_ended:
            for message in self._script.receive():
                self._take(message)
            if run.clock.should_stop():
                self._stop(grace=run.clock.interrupted)
        if self._device is None:
            self._note_the_ending()
            raise UsageError(
                "the script ran no op on a device. To give it the simulated NPU, add --target sim; "
                "to check the CPU's own ops, --target cpu"
            )
        return replace(settings, target=self._device)

    def __call__(self, target: TargetRun) -> None:
        run, reproduction = self._run, Reproduction(target, self._records)
        run.emit(Activity("checking the script's calls"))
        try:
            # People end a long run with Ctrl-C, and still want its findings shrunk.
            with on_stop_signal(lambda _: setattr(self, "_interrupted", True)):
                self._follow(target)
            self._note_the_ending()
            reproduction.run()
        finally:
            self._records.count_calls()
            reproduction.close()
            run.clock.interrupted |= self._interrupted

    def _follow(self, target: TargetRun) -> None:
        script = self._script
        while self._waiting or not script.has_ended:
            # All of them, or the script would have to wait for a full pipe.
            for message in script.receive(wait=not self._waiting):
                self._take(message)
            if self._waiting:
                self._check(target, self._waiting.popleft())
            if self._stopped or script.has_ended:
                continue
            if self._interrupted:
                self._stop(grace=True)
            elif self._run.clock.used > _SCRIPTS_SHARE:
                self._run.note("the script was stopped, to keep within --max-time")
                self._stop()
            elif not self._waiting or self._judged.samples % 64 == 0:
                self._look_for_a_hang(target)

    def _stop(self, *, grace: bool = False) -> None:
        self._stopped = True
        self._script.stop(grace=grace)

    def _take(self, message: stream.Message) -> None:
        records = self._records
        match message:
            case stream.Refused(reason):
                raise UsageError(reason)
            case stream.Device(request) if self._device is None:
                self._device = request
            case stream.Device(request) if self._device is not None:
                keys = {key for key, _ in request.options.items() ^ self._device.options.items()}
                changed = f"the script changed {', '.join(sorted(keys))} after its first op"
                self._run.note(f"{changed}: give the new value with --target-option")
            case stream.Model():
                records.audit.models.append(message)
            case stream.NewSite(number, site):
                records.sites[number] = site
            case stream.NewSignature(number, call, unchecked):
                records.calls[number] = call
                records.reasons |= {number: unchecked} if unchecked else {}
            case stream.Begun(sample):
                self._begun[sample.signature] = sample
                records.note_begun(sample)
            case Sample():
                self._begun.pop(message.signature, None)
                self._waiting.append(message)
            case stream.Unread(signature, error):
                self._begun.pop(signature, None)
                records.reasons[signature] = f"its tensors could not be read: {error}"
            case stream.Counts(calls, steps):
                records.counts.update(calls)
                records.audit.steps = max(records.audit.steps, steps)

    def _check(self, target: TargetRun, sample: Sample) -> None:
        started, verdict = time.monotonic(), Verdict(reason="the CPU reference crashed or hung")
        with suppress(WorkerLost):
            verdict = target.pool.worker.call(WorkerApi.verdict, sample)
        samples, size, seconds = self._judged
        seconds += time.monotonic() - started
        self._judged = stream.Judged(samples + 1, size + sample.size, seconds)
        self._script.board.judged = self._judged
        if verdict.result is not None and verdict.certain:
            (report := BatchReport()).add(verdict.result)
            target.summary.tally.add(report)
        target.summary.tally.add(BatchReport(oracle_error=verdict.oracle_error))
        if verdict.reason == BAD_INDEX and sample.call.name not in self._bad_indices:
            # No op is to blame, and yet it may be why the model is wrong.
            self._bad_indices.add(sample.call.name)
            where = place_text(*place_of(sample))
            self._run.note(
                f"the script gives an index out of range, which the CPU refuses: {where}"
            )
        wrong = self._records.add(sample, verdict)
        if wrong and verdict.certain:
            kernels = [each.place.kernel for each in self._records.wrong]
            if kernels.count(wrong.place.kernel) == 1:
                what = wrong.failure.kind.replace("_", " ")
                self._run.emit(Note(f"{what}: {place_text(*wrong.place)}"))

    def _look_for_a_hang(self, target: TargetRun) -> None:
        profile = target.info.profile
        for op in self._script.board.last_ops():
            if op.running and (call := self._records.calls.get(op.signature)):
                elements = sum(each.elements for each in call.operands())
                allowed = target.settings.case_timeout or (
                    _TIMEOUT_SCALE * profile.case_timeout
                    + profile.first_call_timeout
                    + _SECONDS_AN_ELEMENT * elements
                )
                if time.monotonic() - op.started > allowed and op.site in self._records.sites:
                    self._hung = op, allowed
                    self._stop()
                    return

    def _note_the_ending(self) -> None:
        script, records, audit = self._script, self._records, self._records.audit
        audit.status = status = script.status() if not self._stopped or script.left else None
        raised = script.left.error if script.left else ""
        if status == 0 and not raised:
            return
        known = (op for op in script.board.last_ops()[::-1] if op.signature in records.calls)
        op = self._hung[0] if self._hung else next(known, None)
        audit.last_op = op and records.place_of(op)
        failure, ending = None, f"raised {raised}" if raised else f"exited with status {status}"
        if self._hung:
            ending = "hung"
            failure = Failure("hang", f"no answer within {self._hung[1]:.3g} s")
        elif self._stopped or self._interrupted:
            return
        elif status is None or status < 0:
            ending = "died" if status is None else f"died ({signal.strsignal(-status)})"
            if op and op.running and -(status or 0) not in _FROM_OUTSIDE:
                failure = Failure("crash", f"the script {ending}")
        last = f"; its last op was {place_text(*audit.last_op)}" if audit.last_op else ""
        self._run.problem(f"the script {ending}{last}")
        if op and failure and audit.last_op:
            sample, order = self._begun.get(op.signature), len(records.wrong)
            wrong = WrongCall(order, audit.last_op, op.signature, failure, Verdict(), sample, 1)
            records.wrong.append(wrong)
