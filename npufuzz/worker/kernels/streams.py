"""The cases that a kernel gets besides the drawn ones."""

from collections.abc import Iterator
from dataclasses import replace

from npufuzz.common.edits.tensors import ordinary
from npufuzz.common.protocol.batch import Batch
from npufuzz_strategies.generate.streams import Drawn
from npufuzz_strategies.model.case import Case, Ref, Step
from npufuzz_strategies.model.dtypes import INEXACT
from npufuzz_strategies.registry import Kernel, catalogue
from npufuzz_strategies.spec.draw import LARGE

_ONE_REFILLED_IN = 16


def kernel_stream(batch: Batch, drawn: Iterator[Drawn]) -> Iterator[Drawn]:
    """The first batch opens with the user's own calls."""
    spec, space = catalogue()[batch.op], batch.space
    assert spec.kernel is not None
    for case in spec.kernel.examples if batch.index == 0 else ():
        if case.elements <= space.max_elements and case.dtypes & {*spec.dtypes} <= {*space.dtypes}:
            yield Drawn(case)
    for place, each in enumerate(drawn, 1):
        yield each
        suits = each.case.step.variant == "functional" and each.case.elements <= LARGE
        if suits and place % _ONE_REFILLED_IN == 1 and not spec.policy.overwrites:
            yield Drawn(_refilled(each.case, spec.kernel))


def _refilled(case: Case, kernel: Kernel) -> Case:
    """The call again on the same tensors, once they hold other values, as in training."""
    tensors, copies = dict(case.tensors), []
    for seed, (name, tensor) in enumerate(case.tensors.items()):
        if tensor.dtype in INEXACT and tensor.stored_shape == tensor.shape:
            new = ordinary(replace(tensor, view=None, format=None), seed)
            if not kernel.objection(case.with_tensors({name: new}), case.step):
                tensors[f"new_{name}"] = new
                copies.append(Step("copy", (Ref(name), Ref(f"new_{name}")), variant="inplace"))
    return Case(tensors, (case.step, *copies, case.step))
