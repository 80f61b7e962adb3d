"""Whether a target works on this machine."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from npufuzz.engine.probing import addition, transfer_of
from npufuzz.errors import UsageError
from npufuzz.targets.request import TargetRequest
from npufuzz.worker.local import LocalWorker
from npufuzz.worker.messages import WorkerSettings


@dataclass(frozen=True)
class Diagnosis:
    name: str
    works: bool
    problem: str | None = None
    device: str | None = None
    simulated: bool = False
    versions: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)
    """The faults that can be planted in it."""


def diagnose(request: TargetRequest) -> Diagnosis:
    with closing(LocalWorker(WorkerSettings(request))) as worker:
        try:
            info = worker.ready().target
        except UsageError as error:
            return Diagnosis(request.name, works=False, problem=str(error))
        case = addition() if info.stack else transfer_of(addition().tensors["input"])
        result = worker.run(case)
    what = (
        "it does not run an addition"
        if info.stack
        else "a tensor does not survive the trip to it and back"
    )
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
