"""Torch keeps its modes for each thread, so a recorder must follow the script into new ones."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch


@contextmanager
def in_new_threads(context: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """A thread that starts meanwhile spends its life within `context()`."""
    start = threading.Thread.start

    def start_within(thread: threading.Thread) -> None:
        run = thread.run

        def run_within() -> None:
            del thread.run
            with context():
                run()

        thread.run = run_within  # type: ignore[method-assign]
        start(thread)

    with patch.object(threading.Thread, "start", start_within):
        yield
