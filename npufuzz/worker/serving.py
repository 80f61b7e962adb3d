"""Answer the parent's requests, one at a time."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import torch

from npufuzz.corpus.script import reproducer
from npufuzz.oracle.reference import Reference
from npufuzz.shrink.needs import steer_clear
from npufuzz.targets.opening import open_target
from npufuzz.worker import messages
from npufuzz.worker.describing import describe_arguments, describe_ops
from npufuzz.worker.fallbacks import kernels_of
from npufuzz.worker.fitting import oversized_result, refit
from npufuzz.worker.progress import Progress
from npufuzz.worker.runner import REFERENCE_TIMEOUT_S, CaseRunner
from npufuzz_strategies.case import Case
from npufuzz_strategies.units import unit_cases


class Server:
    def __init__(self, settings: messages.WorkerSettings, progress: Progress, log: Path) -> None:
        # Hosts have hundreds of cores, and other tenants.
        torch.set_num_threads(1)
        # The reference must be safe and quick. oneDNN compiles each new shape, and can read and
        # write out of bounds in a convolution whose taps all fall in the padding.
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        target = open_target(settings.target)
        torch.autograd.set_multithreading_enabled(False)
        self._progress = progress
        self.runner = CaseRunner(target, settings, progress, log)
        self.ready = messages.Ready(target.info, describe_ops())

    def answer(self, request: messages.Request) -> object:
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        match request:
            case messages.Unit():
                return self._run_unit(request)
            case messages.Refit(case):
                return refit(case)
            case messages.Run(case):
                return self.runner.run(Reference(case), request.patience)
            case messages.ResultSizeOf(case):
                return oversized_result(case)
            case messages.KernelsOf(case):
                return kernels_of(case)
            case messages.ArgumentsOf(op):
                return describe_arguments(op)
            case messages.ScriptOf():
                return reproducer(request.case, request.case_id, request.record)

    def _draw(self, unit: messages.Unit) -> Iterator[Case]:
        stream = unit_cases(unit.seed, unit.op, unit.index, unit.space)
        for position in range(unit.count):
            self._progress.begin_case(position)
            drawn = next(stream)
            case = steer_clear(drawn, unit.avoid, turn=unit.index + position)
            yield case if case is drawn else refit(case)

    def _run_unit(self, unit: messages.Unit) -> messages.UnitReport:
        report = messages.UnitReport()
        self.runner.compiling_s = 0
        # One kind of work at a time is quicker than one case at a time.
        cases = list(self._draw(unit))
        self._progress.note_cases(cases)
        # Each is let go once it has run, with the float64 results that it has gathered.
        references = deque(map(Reference, cases))
        for position in range(len(cases)):
            self._progress.begin_case(position)
            report.add(self.runner.run(references.popleft()))
            if self.runner.spent:
                break
        report.compiling_s = self.runner.compiling_s
        return report
