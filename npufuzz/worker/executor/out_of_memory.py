"""Tell a kernel that asks for far too much memory from a card that is full."""

from collections.abc import Callable

from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.results import Failure
from npufuzz.worker.execution.target import Job
from npufuzz.worker.executor.health import Health
from npufuzz.worker.targets.eager.memory_use import MemoryUse

# A correct kernel may need a workspace, and far more than its operands, as attention does.
_TINY_BYTES, _TIMES_ITS_SIZE, _LEAST_ROOM = 8 << 20, 512, 1 << 30


def needless_lack(
    job: Job, memory: MemoryUse, health: Health, run_again: Callable[[], object]
) -> Failure | None:
    """For a job that has run out of memory. Other processes come and go, so it runs again."""
    room = max(_TIMES_ITS_SIZE * job.bytes, _LEAST_ROOM)
    if health.poisoned or job.bytes > _TINY_BYTES or not memory.has_room_for(room):
        return None
    try:
        run_again()
    except Exception as error:
        if health.classify(error) == "memory" and memory.has_room_for(room):
            sizes = f"the case holds {job.bytes:,} bytes, and {room >> 20:,} MiB could be allocated"
            return Failure("out_of_memory", f"{sizes}: {shortened(error_text(error))}")
    return None
