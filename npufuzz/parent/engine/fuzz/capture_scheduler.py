"""The batches of a run that starts from a model: each captured call, and then cases near them."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from npufuzz.common.edits.rescaling import bulk, leaps
from npufuzz.common.edits.roles import Roles
from npufuzz.common.model.results import Outcome, Result, is_as_bad
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.parent.engine.fuzz.scheduler import Scheduler
from npufuzz.parent.engine.fuzz.shards import ShardScheduler
from npufuzz.parent.engine.options import Search
from npufuzz.parent.pool.worker import Worker, WorkerLost
from npufuzz.parent.shrink.trials import is_well_formed
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.spec.search_space import SearchSpace

# Of an op's batches, one in so many comes from its own strategy, to reach what no edit does.
_BATCHES_PER_DRAWN_ONE = 5


@dataclass(frozen=True)
class _CapturedBatch(Batch):
    place: int = 0


@dataclass(frozen=True)
class _NearBatch(Batch):
    around: Case | None = field(default=None, repr=False, compare=False)


class CaptureScheduler(Scheduler):
    def __init__(
        self,
        cases: Sequence[Case],
        roles: Mapping[str, Roles],
        search: Search,
        space: SearchSpace,
        *,
        timed: bool,
    ) -> None:
        ops, seed, share = (
            [each.op for each in roles.values()],
            search.seed,
            search.chain_share or 0,
        )
        super().__init__(ops, seed, space, timed=timed, chain_share=share)
        self._roles = roles
        self.outcomes: dict[int, tuple[Outcome, str]] = {}
        """Of the captured cases that have run, by their places, with the reason for each."""
        self._by_op: defaultdict[str, list[Case]] = defaultdict(list)
        # The cheap ones first: a time limit then leaves out few, and a failure is soon shrunk.
        ordered = sorted(enumerate(cases), key=lambda each: bulk(each[1]))
        own = [(turn, each) for turn, each in enumerate(ordered) if search.owns(turn)]
        self.own_cases = len(own)
        """How many of the captured ones are this shard's."""
        limit = len(cases) if search.max_cases is None else search.max_cases
        self._waiting = deque(each for turn, each in own if turn < limit)
        self._next_drawn = super().next_batch
        if search.shard is not None:
            left = None if search.max_cases is None else max(limit - len(cases), 0)
            shard = ShardScheduler(ops, replace(search, max_cases=left), space, share)
            self._next_drawn = shard.next_batch
        for case in Random(seed).sample(list(cases), len(cases)):
            self._by_op[case.op].append(case)

    def next_batch(self, most: int) -> Batch | None:
        if self._waiting:
            place, case = self._waiting.popleft()
            return _CapturedBatch(
                self._seed, case.op, 0, 1, self._space, given=(case,), place=place
            )
        if (batch := self._next_drawn(most)) is None:
            return None
        turn, place = divmod(batch.index + 1, _BATCHES_PER_DRAWN_ONE)
        if batch.links or not place:
            return batch
        captured = self._by_op[batch.op]
        return _NearBatch(**vars(batch), around=captured[(batch.index - turn) % len(captured)])

    def run(self, batch: Batch, worker: Worker) -> tuple[BatchReport, Batch | None]:
        if isinstance(batch, _CapturedBatch):
            return self._run_captured(batch, worker)
        if isinstance(batch, _NearBatch) and batch.around is not None:
            near: tuple[Case, ...] = ()
            # An edit may bring the CPU's kernel down. The op's own strategy then fills the batch.
            with contextlib.suppress(WorkerLost):
                near = worker.call(WorkerApi.neighbours, batch.around, batch)
            batch = replace(batch, around=None, given=near, count=len(near) or batch.count)
        report, again = worker.run_batch(batch)
        if batch.given:
            report.oracle_error = ""  # An edit may give arguments that no policy expects.
        return report, again

    def _run_captured(
        self, batch: _CapturedBatch, worker: Worker
    ) -> tuple[BatchReport, Batch | None]:
        report, again = worker.run_batch(replace(batch, avoid=()))
        for _, outcome, reason in report.outcomes:
            self.outcomes[batch.place] = outcome, reason
        report.notable = [self._smaller(each, worker) for each in report.notable]
        return report, again

    def _smaller(self, result: Result, worker: Worker) -> Result:
        """Triage reruns a failure many times before it shrinks it, or finds that it is known."""
        if result.failure is not None:
            for guess in filter(is_well_formed, leaps(result.case, self._roles[result.case.op])):
                smaller = worker.run(worker.repaired(guess), valid_only=True)
                if is_as_bad(result.failure, smaller.failure):
                    return replace(smaller, position=result.position)
        return result

    def learn(self, batch: Batch, reports: Sequence[BatchReport]) -> None:
        # The time of a call at full size says nothing of the cases near it.
        if not isinstance(batch, _CapturedBatch):
            super().learn(batch, reports)
