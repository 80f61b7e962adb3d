"""Hand idle workers to the threads that fuzz, and to triage before any of them."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from npufuzz.worker.handle import Worker


class Pool:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._idle = list(workers)
        self._changed = threading.Condition()
        self._wanted_urgently = False

    @contextmanager
    def borrowed(self, *, urgently: bool = False) -> Iterator[Worker]:
        with self._changed:
            self._wanted_urgently |= urgently
            self._changed.wait_for(lambda: self._idle and (urgently or not self._wanted_urgently))
            self._wanted_urgently &= not urgently
            worker = self._idle.pop()
            self._changed.notify_all()
        try:
            yield worker
        finally:
            with self._changed:
                self._idle.append(worker)
                self._changed.notify_all()
