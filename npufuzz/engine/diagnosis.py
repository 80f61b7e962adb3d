"""Whether a target works on this machine."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from npufuzz.engine.probing import transfer_of
from npufuzz.errors import UsageError
from npufuzz.shrink.tensors import ordinary
from npufuzz.targets.request import TargetRequest
from npufuzz.worker.handle import Worker
from npufuzz.worker.messages import WorkerSettings
from npufuzz_strategies.case import Tensor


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
    with closing(Worker(WorkerSettings(request))) as worker:
        try:
            info = worker.ready().target
        except UsageError as error:
            return Diagnosis(request.name, works=False, problem=str(error))
        result = worker.run(transfer_of(ordinary(Tensor((4,), "float32"))))
    cause = result.failure.detail if result.failure else result.reason
    works = result.outcome == "passed"
    return Diagnosis(
        request.name,
        works,
        None if works else f"a tensor does not survive the trip to it and back: {cause}",
        info.device,
        info.simulated,
        info.versions,
        info.settings,
        info.plantable,
    )
