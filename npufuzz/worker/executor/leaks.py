"""Tell whether a call loses device memory each time that it is made."""

import gc
import time
from collections.abc import Callable, Sequence

from npufuzz.common.model.results import LEAK_ROUNDS, Failure
from npufuzz.worker.targets.eager.memory_use import TENSORS, WHOLE_CARD, MemoryUse

_MOST_CALLS, _LEAST_CALLS, _BYTES_OF_A_FIRST_ROUND = 16, 2, 1 << 23
# Drivers hand out whole pages, so the growth for one call differs between rounds.
_MOST_SPREAD = 2


def leak(memory: MemoryUse, call: Callable[[], object], case_bytes: int) -> Failure | None:
    """For a call that is warm. Each round is longer, so a workspace or a cache stops growing."""
    unit = min(max(_BYTES_OF_A_FIRST_ROUND // max(case_bytes, 1), _LEAST_CALLS), _MOST_CALLS)
    rates: dict[str, list[float]] = {name: [] for name in memory.statistics}
    before = memory.used()
    for calls in (unit * length for length in LEAK_ROUNDS):
        started = time.monotonic()
        for _ in range(calls):
            call()
        after, seconds = memory.used(), time.monotonic() - started
        if any(after[name] > before[name] for name in TENSORS if name in rates):
            # A tensor in a reference cycle is not lost.
            gc.collect()
            after = memory.used()
        grown = {n: [*each, (after[n] - before[n]) / calls] for n, each in rates.items()}
        rates = {name: each for name, each in grown.items() if _is_steady(each)}
        if [*rates] == [WHOLE_CARD]:
            # Another process would go on taking memory while this one waits.
            time.sleep(seconds)
            growth, idle = after[WHOLE_CARD] - before[WHOLE_CARD], memory.used()
            if abs(idle[WHOLE_CARD] - after[WHOLE_CARD]) > growth / 4:
                return None
            after = idle
        if not rates:
            return None
        before = after
    name, (*_, rate) = next(iter(rates.items()))
    return Failure("memory_leak", f"each call loses {rate:,.0f} bytes, as {name} shows")


def _is_steady(rates: Sequence[float]) -> bool:
    return 0 < max(rates) <= _MOST_SPREAD * min(rates)
