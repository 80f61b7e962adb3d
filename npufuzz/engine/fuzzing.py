"""The search: rounds of units on all the workers, and triage after each.

Rounds are planned ahead, so that one worker can triage while the others go on. Only
counts decide what it holds, so one seed gives the same cases with any number of workers. Time
decides only under a time limit.
"""

import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from npufuzz.engine.events import Activity
from npufuzz.engine.options import Search
from npufuzz.engine.scheduling import Scheduler
from npufuzz.engine.session import Session
from npufuzz.engine.triage import Triage
from npufuzz.op_info import OpInfo
from npufuzz.worker.handle import CardLost, Stopped, Worker
from npufuzz.worker.messages import Unit, UnitReport
from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import is_private

_CASES_PER_UNIT = 16
_UNITS_PER_ROUND = 64
# Planning further ahead means learning of a crash later, which is dear where restarts are slow.
_ROUNDS_AHEAD, _ROUNDS_AHEAD_ON_A_CARD = 4, 2
_UNITS_LOST_BY_A_SLOW_RESTART = 1000
_COMPILING_SHARE = 1 / 3
# The share of the time limit after which no unit starts, to leave the last failures time to shrink.
_LAST_START, _HURRY_FOR_NEW, _HURRY_FOR_KNOWN = 0.96, 0.7, 0.85


@dataclass
class _Round:
    cases: int
    reports: list[tuple[Unit, Future[list[UnitReport]]]]
    lent: Future[Worker] = field(default_factory=Future)
    """The first worker that the round leaves free, for its triage."""
    returned: threading.Event = field(default_factory=threading.Event)

    @property
    def started(self) -> bool:
        return any(reports.done() for _, reports in self.reports[:1])


class Fuzzer:
    def __init__(
        self, session: Session, triage: Triage, ops: Sequence[OpInfo], space: Space, search: Search
    ) -> None:
        self._session, self._triage, self._space, self._search = session, triage, space, search
        self._clock, self._tally = session.run.clock, session.summary.tally
        self._ops = [op for op in ops if set(op.dtypes) & set(space.dtypes)]
        self._scheduler = Scheduler(self._ops, search.seed, space, self._restart_cost)
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._rounds: deque[_Round] = deque()
        self._planned_units = 0
        self._counted_before = self._tally.cases
        self._compiling_s = 0.0
        self._began_s = self._clock.elapsed_s
        self._hurrying = False
        """Failures wait and time is short, so the rest of the round is dropped."""
        self._ended: Exception | None = None

    def run(self) -> None:
        for worker in self._session.workers:
            self._idle.put(worker)
        with ThreadPoolExecutor(len(self._session.workers)) as threads:
            try:
                while self._plan_ahead(threads):
                    self._finish(self._rounds[0])
                    self._rounds.popleft().returned.set()
            except (Stopped, CardLost) as error:
                self._ended = error
                for unfinished in self._rounds:
                    unfinished.returned.set()
                # What ran before the end still counts.
                for unfinished in self._rounds:
                    self._collect(unfinished)
                raise
            finally:
                self._ended = self._ended or Stopped()
                for unfinished in self._rounds:
                    unfinished.returned.set()
                self._triage.give_up()

    def _plan_ahead(self, threads: ThreadPoolExecutor) -> bool:
        ahead = _ROUNDS_AHEAD if self._session.settings.target.on_host else _ROUNDS_AHEAD_ON_A_CARD
        while len(self._rounds) < ahead and self._clock.used < _LAST_START:
            if not (units := list(self._units())):
                break
            reports = [(unit, threads.submit(self._run_unit, unit)) for unit in units]
            self._rounds.append(_Round(sum(unit.count for unit in units), reports))
            threads.submit(self._lend, self._rounds[-1])
        return bool(self._rounds)

    def _units(self) -> Iterator[Unit]:
        limit = self._search.max_cases
        taken = self._tally.cases - self._counted_before + sum(r.cases for r in self._rounds)
        # The first round reaches every op, before any failure is shrunk.
        for _ in range(_UNITS_PER_ROUND if self._planned_units else len(self._ops)):
            count = _CASES_PER_UNIT
            if limit is not None:
                # A small limit is spread over all the ops.
                count = min(count, limit - taken, max(limit // len(self._ops), 1))
            if count <= 0:
                return
            self._planned_units += 1
            taken += count
            unit = self._scheduler.next_unit(count)
            yield replace(unit, avoid=self._triage.known.fatal_triggers(unit.op))

    def _restart_cost(self) -> float:
        return _UNITS_LOST_BY_A_SLOW_RESTART if not self._session.restarts_cheaply else 1

    def _lend(self, borrower: _Round) -> None:
        worker = self._idle.get()
        borrower.lent.set_result(worker)
        borrower.returned.wait()
        self._idle.put(worker)

    def _finish(self, current: _Round) -> None:
        self._session.run.emit(Activity("fuzzing"))
        self._collect(current)
        if self._ended is not None:
            raise self._ended
        self._session.worker = current.lent.result()
        self._triage.work(self._others_starve)
        self._hurrying = False

    def _others_starve(self) -> bool:
        """Whether the other workers are through all that was planned, with time left for more."""
        timed = 0 < self._clock.used < _HURRY_FOR_NEW and self._search.max_cases is None
        return timed and len(self._session.workers) > 1 and self._rounds[-1].started

    def _collect(self, current: _Round) -> None:
        while current.reports:
            unit, reports = current.reports.pop(0)
            self._scheduler.learn(unit, reports.result())
            for report in reports.result():
                self._tally.add(report)
                self._triage.note(report.notable, report.past)
            triage, used = self._triage, self._clock.used
            self._hurrying |= triage.has_time and (
                (used > _HURRY_FOR_NEW and bool(triage.raw))
                or (used > _HURRY_FOR_KNOWN and triage.has_lookalikes)
            )
        self._triage.note(self._tally.take_failed_declines())

    def _run_unit(self, unit: Unit) -> list[UnitReport]:
        reports: list[UnitReport] = []
        skipped = self._hurrying and unit.index > 0
        if self._ended or skipped or self._clock.used >= _LAST_START:
            return reports
        worker = self._idle.get()
        try:
            todo: Unit | None = replace(unit, space=self._affordable_space(unit.index))
            while todo is not None:
                report, todo = worker.run_unit(todo)
                # Once the card is lost, what fails on another worker is not that op's fault.
                if isinstance(self._ended, CardLost):
                    break
                reports.append(report)
                self._compiling_s += report.compiling_s
                worker.ready()
        except (Stopped, CardLost) as error:
            self._ended = self._ended or error
        finally:
            self._idle.put(worker)
        return reports

    def _affordable_space(self, index: int) -> Space:
        """Avoid compiling until every op is reached, and whenever it has had its share of time."""
        compiles, space = self._session.info.profile.compiles, self._space
        worker_s = (self._clock.elapsed_s - self._began_s) * len(self._session.workers)
        over = self._clock.share(self._compiling_s) > _COMPILING_SHARE * self._clock.share(worker_s)
        if compiles == "nothing" or (index > 0 and not over):
            return space
        if compiles == "everything" or space.insist:
            return replace(space, values_only=True)
        return replace(space, formats=tuple(name for name in space.formats if not is_private(name)))
