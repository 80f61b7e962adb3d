"""Tell a kernel that asks for far too much memory from a card that is full."""

from collections.abc import Callable

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.results import Failure, Result
from npufuzz.worker.execution.target import Job, Target
from npufuzz.worker.executor.health import OUT_OF_MEMORY, Health
from npufuzz.worker.targets.eager.torch_device import TorchDevice

# A correct kernel may need a workspace, and far more than its operands, as attention does.
_TINY_BYTES, _TIMES_ITS_SIZE, _LEAST_ROOM = 8 << 20, 512, 1 << 30


def needless_lack(
    result: Result, job: Job, target: Target, health: Health, run_again: Callable[[], object]
) -> Result | None:
    """A failure, if there was room. Other processes come and go, so the job runs again."""
    if result.reason != OUT_OF_MEMORY or job.rejected or not isinstance(target, TorchDevice):
        return None
    memory, room = target.memory, max(_TIMES_ITS_SIZE * job.bytes, _LEAST_ROOM)
    if health.poisoned or job.bytes > _TINY_BYTES or not memory.has_room_for(room):
        return None
    try:
        run_again()
    except Exception as error:
        if health.classify(error) == "memory" and memory.has_room_for(room):
            sizes = f"the case holds {job.bytes:,} bytes, and {room >> 20:,} MiB could be allocated"
            failure = Failure("out_of_memory", f"{sizes}: {shortened(error_text(error))}")
            return Result(repeated(result.case, 0), "failed", failure)
    return None
