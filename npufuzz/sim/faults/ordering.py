"""Faults in the order of queued work."""

import weakref
from collections.abc import Callable
from typing import Any

from npufuzz.sim import pinning, queues
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault, patch
from npufuzz.sim.memory import as_bytes
from npufuzz.sim.queues import Queue, Task
from npufuzz.sim.streams import Event

_JUNK = 0xA5


@fault(
    "_to_copy",
    summary="A non_blocking upload reads its pageable source late, even if that was freed",
    source=f"{PYTORCH}/issues/189690",
    group="transfer",
)
def upload_reads_freed_source(kernel: Kernel, call: Call) -> Any:
    result, source = kernel(call), (call.origin or call)["self"]
    if call["non_blocking"] and source.is_cpu and not pinning.is_pinned(source):
        alive, arrived = weakref.ref(source.untyped_storage()), result.untyped_storage()

        def read() -> None:
            if alive() is None:
                as_bytes(arrived).fill_(_JUNK)

        queues.current().submit(Task("_to_copy", read))
    return result


@patch(
    Queue,
    "submit",
    summary="cat runs on the default stream, so it does not wait for the current stream's work",
    source=f"{PYTORCH}/pull/1490",
    group="op",
)
def cat_ignores_current_stream(submit: Callable[..., None], queue: Queue, task: Task) -> None:
    if task.name == "cat" and queue is not queues.DEFAULT:
        submit(queues.DEFAULT, task)
        # It has nothing else to do, so it is the quicker of the two.
        queues.DEFAULT.finish()
    else:
        submit(queue, task)


@patch(
    Event,
    "synchronize",
    summary="Event.synchronize returns before a non_blocking download has arrived",
    source="https://github.com/intel/torch-xpu-ops/pull/4349",
    group="transfer",
)
def event_misses_download(synchronize: Callable[[Event], None], event: Event) -> None:
    queue = event.queue
    last = event.place - queue.started - 1
    if last >= 0 and queue.tasks[last].name == "download":
        queue.run_until(event.place - 1)
    else:
        synchronize(event)
