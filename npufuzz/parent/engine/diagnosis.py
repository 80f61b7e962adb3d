"""Whether a target works on this machine."""

from collections.abc import Callable
from contextlib import closing

from npufuzz.common.edits.probe_cases import addition, transfer_of
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.api import WorkerSettings
from npufuzz.parent.pool.local import LocalWorker
from npufuzz.parent.summary.diagnosis import Diagnosis


def diagnose(
    request: TargetRequest, start_timeout: float, on_stage: Callable[[str], None]
) -> Diagnosis:
    settings = WorkerSettings(request, start_timeout=start_timeout)
    with closing(LocalWorker(settings, on_stage=on_stage)) as worker:
        try:
            info = worker.ready().target
        except UsageError as error:
            return Diagnosis(request.name, works=False, problem=str(error))
        case, what = addition(), "it does not run an addition"
        if not info.runtime or info.capabilities.python_kernels:
            case = transfer_of(case.tensors["input"])
            what = "a tensor does not survive the trip to it and back"
        result = worker.run(case)
    cause = result.failure.detail if result.failure else result.reason
    works = result.outcome == "passed"
    return Diagnosis(
        request.name,
        works,
        None if works else f"{what}: {cause}",
        info.device,
        info.simulated,
        info.versions,
        info.settings,
        info.plantable,
    )
