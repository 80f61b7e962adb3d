"""The simplest cases: copies to the device and back, and an addition."""

from dataclasses import replace

from npufuzz.common.edits.tensors import ordinary, retyped
from npufuzz.common.model.op_info import TRANSFER
from npufuzz.common.model.results import Failure
from npufuzz_strategies.model.case import Case, Huge, Ref, Step, Tensor
from npufuzz_strategies.model.layouts import storage_shape

_MOST_TRANSFERS = 8


def transfer_of(tensor: Tensor) -> Case:
    alone = retyped(tensor, tensor.device_dtype or tensor.dtype)
    alone = replace(alone, requires_grad=False, constant=False, device_dtype=None, dynamic=())
    if (huge := tensor.huge) and huge.how != "stride":
        # Of a padded tensor, only the far rows are copied.
        alone = replace(alone, huge=None if huge.how == "shifted" else Huge("offset", huge.past))
    return Case({"input": alone}, (Step(TRANSFER, (Ref("input"),)),))


def transfers_of(case: Case, failure: Failure) -> list[Case]:
    """The copies that a case relies on: of each whole storage, then of each view and result."""
    if failure.kind in ("declined", "missing_error", "unrepeatable", "memory_leak"):
        return []
    inputs = [t for t in case.tensors.values() if not t.host and t.shares is None]
    inputs = inputs[:_MOST_TRANSFERS]
    storages = [ordinary(replace(t, shape=storage_shape(t), view=None)) for t in inputs if t.view]
    results = [ordinary(Tensor(*failure.result))] if failure.result else []
    tensors = storages if case.op == TRANSFER else [*storages, *inputs, *results]
    return [transfer_of(tensor) for tensor in tensors]


def addition() -> Case:
    tensor = ordinary(Tensor((4,), "float32"))
    return Case({"input": tensor}, (Step("add", (Ref("input"), Ref("input"))),))
