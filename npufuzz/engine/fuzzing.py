"""The search: rounds of units on all the workers, with triage between them.

Only counts decide what a round holds, so one seed gives the same cases with any number of workers.
Time decides only under a time limit.
"""

import itertools
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from npufuzz.engine.events import Activity
from npufuzz.engine.options import Search
from npufuzz.engine.session import Session
from npufuzz.engine.triage import Triage
from npufuzz.op_info import OpInfo
from npufuzz.worker.handle import CardLost, Stopped, Worker
from npufuzz.worker.messages import Unit, UnitReport
from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import is_private

_CASES_PER_UNIT = 16
_UNITS_PER_ROUND = 192
_COMPILING_SHARE = 1 / 3
# The share of the time limit after which no unit starts, to leave the last failures time to shrink.
_LAST_START, _LAST_START_WITH_FAILURES = 0.96, 0.7


class Fuzzer:
    def __init__(
        self, session: Session, triage: Triage, ops: Sequence[OpInfo], space: Space, search: Search
    ) -> None:
        self._session, self._triage, self._space, self._search = session, triage, space, search
        self._clock, self._tally = session.run.clock, session.summary.tally
        self._ops = [op.name for op in ops if set(op.dtypes) & set(space.dtypes)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._next = 0
        self._counted_before = self._tally.cases
        self._compiling_s = 0.0
        self._began_s = self._clock.elapsed_s
        self._cut_short = False
        self._ended: Exception | None = None

    def run(self) -> None:
        for worker in self._session.workers:
            self._idle.put(worker)
        with ThreadPoolExecutor(len(self._session.workers)) as threads:
            try:
                while self._clock.used < _LAST_START and (units := list(self._round())):
                    self._run_round(threads, units)
                    self._triage.work()
            except Exception as error:
                self._ended = error
                raise
            finally:
                self._triage.give_up()

    def _round(self) -> Iterator[Unit]:
        limit = self._search.max_cases
        left = None if limit is None else limit - (self._tally.cases - self._counted_before)
        # The first round reaches every op once, before any failure is shrunk. Rounds then grow,
        # so that a common crash is known before it has cost many workers.
        size = min(max(self._next, 1), _UNITS_PER_ROUND) if self._next else len(self._ops)
        for number in itertools.islice(itertools.count(self._next), size):
            index, place = divmod(number, len(self._ops))
            count = _CASES_PER_UNIT
            if limit is not None and left is not None:
                # A small limit is spread over all the ops.
                count = min(count, left, -(-limit // len(self._ops)))
                left -= count
            if count <= 0:
                return
            op = self._ops[place]
            avoid = self._triage.known.fatal_triggers(op)
            yield Unit(self._search.seed, op, index, count, self._space, avoid)

    def _run_round(self, threads: ThreadPoolExecutor, units: list[Unit]) -> None:
        self._session.run.emit(Activity("fuzzing"))
        self._cut_short = False
        for reports in threads.map(self._run_unit, units):
            self._next += bool(reports)
            for report in reports:
                self._tally.add(report)
                for result in report.notable:
                    if result.failure is not None:
                        self._triage.note(result.case, result.failure)
            waiting = bool(self._triage.raw) and self._triage.has_time
            self._cut_short |= waiting and self._clock.used > _LAST_START_WITH_FAILURES
        for result in self._tally.take_failed_declines():
            assert result.failure is not None
            self._triage.note(result.case, result.failure)
        if self._ended is not None:
            raise self._ended

    def _run_unit(self, unit: Unit) -> list[UnitReport]:
        reports: list[UnitReport] = []
        if self._ended or self._cut_short or self._clock.used >= _LAST_START:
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
        """Keep off the paths that compile until every op is reached, and once they have had their share."""
        compiles, space = self._session.info.profile.compiles, self._space
        worker_s = (self._clock.elapsed_s - self._began_s) * len(self._session.workers)
        over = self._clock.share(self._compiling_s) > _COMPILING_SHARE * self._clock.share(worker_s)
        if compiles == "nothing" or (index > 0 and not over):
            return space
        if compiles == "everything" or space.insist:
            return replace(space, values_only=True)
        return replace(space, formats=tuple(name for name in space.formats if not is_private(name)))
