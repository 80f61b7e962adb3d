"""Questions that need torch go to a worker, so that a broken back end cannot break a command."""

from contextlib import closing

from npufuzz.targets.request import TargetRequest
from npufuzz.worker.local import LocalWorker
from npufuzz.worker.messages import WorkerSettings


def cpu_worker(imports: list[str] | None) -> closing[LocalWorker]:
    return closing(
        LocalWorker(WorkerSettings(TargetRequest(name="cpu", imports=tuple(imports or ()))))
    )
