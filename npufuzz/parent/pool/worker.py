"""What the engine asks of a worker, on this machine or on another."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec, TypeVar

from npufuzz.common.model.case_kinds import kind_of_case
from npufuzz.common.model.kernels import is_kernel
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.model.target import Capabilities
from npufuzz.common.protocol.api import Ready, RunOptions, WorkerApi
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.common.protocol.progress import Phase
from npufuzz.common.stored.ledger import Ledger
from npufuzz.parent.pool.huge_turns import turn_for
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.draw import LARGE

P = ParamSpec("P")
T = TypeVar("T")


class Stopped(Exception):
    """The run is out of time, or was interrupted."""


class CardLost(Exception):
    """The device no longer works, so nothing that it does from now on means anything."""


class AllCardsLost(CardLost):
    """None can be reached, so there is no other to go on with."""


@dataclass
class WorkerLost(Exception):
    position: int
    phase: Phase
    hung: bool
    detail: str

    def result(self, case: Case, capabilities: Capabilities) -> Result:
        if self.phase == "reference":
            reason = f"the CPU reference {'hung' if self.hung else 'crashed'}"
            return Result(case, "invalid", reason=reason)
        during = " during the transfer of its inputs" if self.phase == "transfer" else ""
        failure = Failure("hang" if self.hung else "crash", self.detail + during)
        # Some of the runtimes' kernels take quadratic time, and an interpreter is slow.
        slow = is_kernel(case.op) or capabilities.python_kernels or not capabilities.torch_kernels
        if self.hung and slow and case.elements > LARGE:
            failure = replace(failure, label="slow")
        return Result(case, "failed", failure)


class Worker(ABC):
    """Not thread-safe: one thread drives a worker at a time."""

    shares_processes = False
    """Two that stay on one card would use the same process."""

    def __init__(self) -> None:
        self.card = ""
        """The name of the card that it is on, if the run has chosen cards."""
        self.known_good: Case | None = None
        """Runs first after a worker is lost: a fresh worker is not a fresh card."""
        self.last_fatal: Case | None = None
        """The case that cost the worker, until the card is shown to work."""
        self.ledger: Ledger | None = None
        self.start_s = math.inf
        """The least time that a start has taken."""

    @property
    @abstractmethod
    def cards(self) -> Sequence[str]:
        """Those that it can run on."""

    @abstractmethod
    def stay_on(self, card: str | None) -> None:
        """Keep to one process on one of its cards. With None, a batch may run on any."""

    @abstractmethod
    def leave(self, card: str) -> None:
        """Never use the card again."""

    @abstractmethod
    def ready(self) -> Ready: ...

    @abstractmethod
    def call(
        self, method: Callable[Concatenate[WorkerApi, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Raises `WorkerLost` if the process crashes or hangs. The next call starts another."""

    @abstractmethod
    def result_of(self, case: Case, options: RunOptions) -> Result:
        """A crash or a hang is a result too."""

    @abstractmethod
    def batch_report(self, batch: Batch) -> BatchReport: ...

    @property
    @abstractmethod
    def fresh(self) -> bool: ...

    @abstractmethod
    def refresh(self) -> None:
        """Make sure that the next case is the first that its process runs."""

    def run_batch(self, batch: Batch) -> tuple[BatchReport, Batch | None]:
        """The batch's report, and the part of it that is to run again."""
        if self.ledger is not None and not self.ledger.is_full:
            batch = replace(batch, logged=True)
        with turn_for(batch.given, drawn_huge=batch.huge is not None):
            report = self.batch_report(batch)
        report.card = self.card
        if self.ledger is not None:
            self.ledger.add(report.entries.values())
        return report, report.again

    def run(
        self,
        case: Case,
        *,
        timeout_scale: float = 1.0,
        hurried: bool = False,
        valid_only: bool = False,
        fast: bool = False,
        measured: bool = False,
        switched: Mapping[str, str] = {},
    ) -> Result:
        options = RunOptions(
            timeout_scale=timeout_scale,
            hurried=hurried,
            valid_only=valid_only,
            fast=fast,
            measured=measured,
            switched=tuple(switched.items()),
        )
        with turn_for([case]):
            return self.result_of(case, options)

    def query(
        self, method: Callable[Concatenate[WorkerApi, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call what only the CPU answers. An earlier case may still bring the process down."""
        with contextlib.suppress(WorkerLost):
            return self.call(method, *args, **kwargs)
        return self.call(method, *args, **kwargs)

    def passes_without(self, case: Case, kernels: Iterable[str]) -> bool:
        with contextlib.suppress(WorkerLost):
            return self.call(WorkerApi.passes_without, case, frozenset(kernels))
        return False

    def run_together(self, cases: Sequence[Case]) -> list[Result | None]:
        """The results of those that could share a graph."""
        with contextlib.suppress(WorkerLost):
            results = self.call(WorkerApi.run, cases, RunOptions(only_together=True))
            return [results.get(position) for position in range(len(cases))]
        return [None] * len(cases)

    def repaired(self, case: Case) -> Case:
        if kind_of_case(case).needs_repair(case):
            with contextlib.suppress(WorkerLost):
                case = self.call(WorkerApi.repair, case)
        return case
