"""The search: rounds of batches, which the queue hands to the workers between triage jobs.

Only counts decide what a round holds, so one seed gives the same cases with any number of workers.
For that, a round is planned only once an earlier one has been triaged. Where time is the only
limit, planning does not wait.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from npufuzz.common.model.coverage import OpCoverage
from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.parent.engine.fuzz.huge_batches import HugeBatches
from npufuzz.parent.engine.fuzz.scheduler import Scheduler
from npufuzz.parent.engine.fuzz.shards import ShardScheduler
from npufuzz.parent.engine.options import Search
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz.parent.engine.triage.chains import cut_chains
from npufuzz.parent.engine.triage.triage import Triage
from npufuzz.parent.pool.worker import CardLost, Worker
from npufuzz.parent.summary.events import Activity
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.spec.search_space import SearchSpace

_BATCHES_PER_ROUND = 64
# A batch of graphs may take seconds, and triage waits for the end of the first round.
_GRAPH_BATCHES_PER_ROUND = 8
# Planning further ahead means learning of a crash later, which costs much where restarts are slow.
_ROUNDS_AHEAD, _ROUNDS_AHEAD_ON_A_CARD = 4, 2
_COMPILING_SHARE = 1 / 3
# The share of the time limit after which no batch starts, so that the last failures are triaged.
_LAST_START = 0.95


@dataclass
class _Planned:
    batch: Batch
    reports: list[BatchReport] = field(default_factory=list)
    done: bool = False


class Fuzzer:
    def __init__(
        self,
        target: TargetRun,
        triage: Triage,
        ops: Sequence[OpInfo],
        space: SearchSpace,
        search: Search,
        scheduler: Scheduler | None = None,
    ) -> None:
        self._target, self._triage, self._space, self._search = target, triage, space, search
        self._clock, self._tally = target.run.clock, target.summary.tally
        self._ops = [op for op in ops if set(op.dtypes) & set(space.dtypes)]
        self._timed = search.is_timed(self._clock)
        share = search.chain_share
        share = target.info.capabilities.chain_share if share is None else share
        # On a graph target, chains take their share before every op has been reached.
        self._op_share = 1 - share if space.graphs and share < 1 else 1
        if scheduler is None and search.shard is not None:
            scheduler = ShardScheduler(self._ops, search, space, share)
        self._scheduler = scheduler or Scheduler(
            self._ops, search.seed, space, timed=self._timed, chain_share=share
        )
        self._huge = HugeBatches(target, self._ops, space, search)
        self._rounds: deque[deque[_Planned]] = deque()
        """The batches whose reports have not been taken in yet."""
        self._unstarted: deque[_Planned] = deque()
        self._first_round = self._planned_batches = self._started_batches = 0
        self._reached_all = False
        self._counted_before = self._tally.cases
        self._compiling_s = 0.0
        self._began_s = self._clock.elapsed_s

    def run(self) -> None:
        try:
            self._plan_ahead()
            self._first_round = len(self._rounds[0]) if self._rounds else 0
            self._triage.work(self)
        finally:
            # What ran before the end still counts.
            for planned in (each for batches in self._rounds for each in batches):
                self._take_in(planned)
            self._triage.note_declines()
            self._triage.close()

    @property
    def go_first(self) -> bool:
        """Every op is reached before any failure is shrunk."""
        return self._started_batches < self._first_round

    def next_job(self, triage_is_done: Callable[[], bool]) -> Callable[[], None] | None:
        while self._rounds and not self._rounds[0] and (self._timed or triage_is_done()):
            self._rounds.popleft()
            self._reached_all = True
            self._plan_ahead()
            self._collect()
        if not self._unstarted:
            return None
        self._started_batches += 1
        return partial(self._run_batch, self._unstarted.popleft())

    def _collect(self) -> None:
        """In the order of planning, and only from the oldest round."""
        while self._rounds and (oldest := self._rounds[0]) and oldest[0].done:
            self._take_in(oldest.popleft())
            if not oldest:
                self._triage.note_declines()

    def _take_in(self, planned: _Planned) -> None:
        if not planned.batch.huge:
            self._scheduler.learn(planned.batch, planned.reports)
        for report in planned.reports:
            self._tally.add(report)
            self._triage.note(report.notable, report.past, report.card)

    def _plan_ahead(self) -> None:
        ahead = _ROUNDS_AHEAD if self._target.settings.target.on_host else _ROUNDS_AHEAD_ON_A_CARD
        if self._search.chain_share and self._search.max_cases and not self._reached_all:
            # Chains wait for the first round, and the limit must not be used up before then.
            ahead = 1
        while len(self._rounds) < ahead and self._clock.used < _LAST_START:
            if not (batches := list(self._batches())):
                break
            self._rounds.append(deque(map(_Planned, batches)))
            self._unstarted += self._rounds[-1]

    def _batches(self) -> Iterator[Batch]:
        if self._target.lost_cards.barred_ops >= {op.name for op in self._ops}:
            return
        limit = self._search.max_cases
        planned = sum(each.batch.count for batches in self._rounds for each in batches)
        taken = self._tally.cases - self._counted_before + planned
        batches = _BATCHES_PER_ROUND if self._planned_batches else len(self._ops)
        for _ in range(_GRAPH_BATCHES_PER_ROUND if self._space.graphs else batches):
            most = sys.maxsize
            if limit is not None:
                # A small limit is spread over all the ops.
                most = min(limit - taken, max(int(limit * self._op_share) // len(self._ops), 1))
            if most <= 0:
                return
            if (batch := self._huge.next_batch(most) or self._scheduler.next_batch(most)) is None:
                return
            self._planned_batches += 1
            taken += batch.count
            avoid = self._triage.known.expensive_triggers(batch.op)
            covered = self._tally.coverage.get(batch.op, OpCoverage())
            yield replace(batch, avoid=avoid, resolved=covered.resolved)

    def _run_batch(self, planned: _Planned) -> None:
        todo: Batch | None = planned.batch
        if not self._triage.queue.is_triaging:
            self._target.run.emit(Activity("fuzzing"))
        while todo is not None and self._clock.used < _LAST_START:
            with self._target.pool.holding() as worker:
                todo = replace(todo, space=self._affordable_space(todo.index))
                if self._timed:
                    todo = replace(todo, avoid=self._triage.known.expensive_triggers(todo.op))
                todo = self._run_on(worker, todo, planned.reports)
        with self._target.findings.lock:
            planned.done = True
            self._collect()

    def _run_on(self, worker: Worker, batch: Batch, reports: list[BatchReport]) -> Batch | None:
        """What is left for another card, if this one was set aside."""
        barred = self._target.lost_cards.barred_ops
        todo: Batch | None = batch
        if links := tuple(op for op in batch.links if op not in barred):
            todo = replace(batch, links=links)
        try:
            while todo is not None and not barred.issuperset(todo.links or [todo.op]):
                worker.ready()
                started = time.monotonic()
                report, again = self._scheduler.run(todo, worker)
                # Once the card is lost, what fails on another worker is not that op's fault.
                if (
                    isinstance(self._triage.queue.ended, CardLost)
                    or worker.card in self._target.summary.set_aside
                ) and not self._target.lost_cards.is_blamed(worker):
                    return todo if self._triage.queue.ended is None else None
                todo = again
                reports.append(report)
                worker.ready()
                cut_chains(report, worker)
                self._compiling_s += report.compiling_s
                worker.ready()
                report.elapsed_s = time.monotonic() - started
        except CardLost as error:
            if not self._target.lost_cards.set_aside(worker, error):
                raise
            return todo
        return None

    def _affordable_space(self, index: int) -> SearchSpace:
        """Avoid compiling until every op is reached, and whenever it has had its share of time."""
        compiles, space = self._target.info.profile.compiles, self._space
        worker_s = (self._clock.elapsed_s - self._began_s) * len(self._target.pool.workers)
        over = self._clock.share(self._compiling_s) > _COMPILING_SHARE * self._clock.share(worker_s)
        if compiles == "nothing" or space.graphs or (index > 0 and not over):
            return space
        if compiles == "everything" or space.formats_requested:
            return replace(space, values_only=True)
        return replace(space, formats=tuple(name for name in space.formats if not is_private(name)))
