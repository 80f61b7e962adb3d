"""Each stream's queue of work. A task runs as late as it may: when something waits for it."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from npufuzz.sim import internals

# As on a card, a launch blocks while the queue is full. It bounds the memory that tasks hold.
MOST_TASKS = 1024


class Task(NamedTuple):
    name: str
    """An op's family, "download" or "event"."""
    run: Callable[[], object] = lambda: None
    after: "tuple[Queue, int] | None" = None
    """Another queue, and how many of its tasks must run first."""


class Queue:
    def __init__(self) -> None:
        self.tasks: deque[Task] = deque()
        self.started = 0

    @property
    def submitted(self) -> int:
        return self.started + len(self.tasks)

    def submit(self, task: Task) -> None:
        self.tasks.append(task)
        _busy.pop(self, None)
        _busy[self] = None
        self.run_until(self.submitted - MOST_TASKS)

    def run_until(self, count: int) -> None:
        """Until this many of all its tasks have run. An error surfaces here, as on a card."""
        # Other queues go first, so that they miss whatever they forgot to wait for in this one.
        for task in list(itertools.islice(self.tasks, max(count - self.started, 0))):
            if task.after:
                Queue.run_until(*task.after)
        while self.started < count:
            task = self.tasks.popleft()
            self.started += 1
            if not self.tasks:
                del _busy[self]
            outer, _thread.in_a_task = _thread.in_a_task, True
            try:
                with internals.out_of_sight():
                    task.run()
            finally:
                _thread.in_a_task = outer

    def finish(self) -> None:
        self.run_until(self.submitted)


DEFAULT = Queue()
side_streams: set[int] = set()
"""The ids of those that exist."""
# Those with tasks, in the order of their last launches.
_busy: dict[Queue, None] = {}


class _Thread(threading.local):
    queue = DEFAULT
    in_a_task = False


_thread = _Thread()


def in_use() -> bool:
    """Otherwise nothing could tell when a kernel runs, so it runs at once."""
    return bool(_busy or side_streams) and not _thread.in_a_task


def current() -> Queue:
    return _thread.queue


def select(queue: Queue) -> None:
    _thread.queue = queue


def finish_current() -> None:
    if in_use():
        _thread.queue.finish()


def finish_all() -> None:
    """The last one launched on goes first, which is the order most likely to show a race."""
    while _busy:
        next(reversed(_busy)).finish()
