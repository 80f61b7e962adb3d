"""One part of a run that several jobs share. They cannot talk, so all plan the same batches."""

import zlib
from collections.abc import Sequence

from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.protocol.batch import Batch
from npufuzz.parent.engine.fuzz.scheduler import OpState, Scheduler
from npufuzz.parent.engine.options import Search
from npufuzz_strategies.spec.search_space import SearchSpace

_ENDLESS = 1 << 62


class ShardScheduler(Scheduler):
    """A batch's owner follows from its op and index alone, so no two shards can both have it."""

    def __init__(
        self, ops: Sequence[OpInfo], search: Search, space: SearchSpace, chain_share: float
    ) -> None:
        super().__init__(ops, search.seed, space, timed=False, chain_share=chain_share)
        self._search = search
        self._left = _ENDLESS if search.max_cases is None else search.max_cases
        self._spread = max(self._left // len(ops), 1)
        lone = sum(op.chainable and not op.links_chains for op in ops)
        self._has_chains = lone > 1 or (chain_share == 1 and any(op.chainable for op in ops))

    def next_batch(self, most: int) -> Batch | None:
        while self._left:
            most = min(self._left, self._spread)
            chained = self._has_chains and self._chain_is_due()
            batch = self._next_chains(most, self._links()) if chained else self._next_of_an_op(most)
            self._left -= batch.count
            if self._search.owns(zlib.crc32(batch.op.encode()) + batch.index):
                return batch
        return None

    def _links(self) -> tuple[str, ...]:
        """A chain's turn cannot go to another batch, so any op will do until some are known."""
        chainable = (name for name, op in self._ops.items() if op.info.chainable)
        return super()._links() or tuple(chainable)

    def _weight(self, op: OpState) -> float:
        return op.fixed_weight
