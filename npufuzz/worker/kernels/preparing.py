"""Check what the user gave, and make its two functions take a case's arguments."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from npufuzz.common.model.error_text import error_text
from npufuzz.common.model.errors import UsageError
from npufuzz.worker.execution.kernel_hooks import AfterEachKernel, InFloat64
from npufuzz.worker.kernels.calling import Adapter, shared_weights, takes_the_case
from npufuzz.worker.kernels.examples import Example, checked_examples, example_of
from npufuzz.worker.kernels.probing import Results, are_same
from npufuzz_strategies.registry import Function
from npufuzz_strategies.torch_tensors import DTYPE_NAMES, flatten

# Every new worker runs the examples, so a larger one runs only once.
_MOST_CHECKED = 1 << 20


@dataclass(frozen=True)
class Prepared:
    kernel: Function
    reference: Function
    results: dict[Example, Results]
    """The reference's."""
    written: frozenset[str]
    """The inputs that the reference changes. They are results too."""
    called: frozenset[str]
    """The kernels of torch that the reference calls."""

    @property
    def forms(self) -> list[list[Example]]:
        alike: dict[Hashable, list[Example]] = {}
        for example in self.results:
            alike.setdefault(example.structure, []).append(example)
        return list(alike.values())


def prepared(kernel: Any, reference: Any, given: object) -> Prepared:
    for role, function in {"kernel": kernel, "reference": reference}.items():
        if not callable(function):
            raise UsageError(f"the {role} must be callable, not {function!r}")
    weights = shared_weights(kernel, reference)
    of_kernel, of_reference = ({n: pair[side] for n, pair in weights.items()} for side in (0, 1))
    values = {name: reference.get_parameter(own) for name, own in of_reference.items()}
    examples = [example_of(kernel, reference, each, values) for each in checked_examples(given)]
    plain = Adapter(reference, examples, of_reference)
    called = set[str]()
    with AfterEachKernel(lambda name, *_: called.add(name)):
        runs = {example: _checked_run(plain, example) for example in examples}
    written = frozenset(
        name
        for example, (_, after) in runs.items()
        for name, tensor in example.tensors.items()
        if not are_same([tensor], [after[name]])
    )
    results = {
        example: [*own, *(tensor for name, tensor in after.items() if name in written)]
        for example, (own, after) in runs.items()
    }
    if not all(results.values()):
        raise UsageError("the reference returns no tensor, and changes none")
    direct = all(takes_the_case(each, examples) for each in (kernel, reference))
    if written or plain.gave_a_dict or not direct:
        kernel = Adapter(kernel, examples, of_kernel, written)
        reference = Adapter(reference, examples, of_reference, written, on_copies=True)
    return Prepared(kernel, reference, results, written, frozenset(called))


def _run(
    reference: Function, example: Example, how: str, dtype: torch.dtype | None = None
) -> tuple[Results, dict[str, torch.Tensor]]:
    """The results, and the inputs afterwards."""
    tensors = {
        name: each.to(dtype if dtype and each.is_floating_point() else each.dtype, copy=True)
        for name, each in example.tensors.items()
    }
    args, kwargs = example.call(example.leaves | tensors)
    try:
        return [each.detach() for each in flatten(reference(*args, **kwargs))], tensors
    except Exception as error:
        raise UsageError(f"the reference fails on an example {how}: {error_text(error)}") from None


def _checked_run(reference: Function, example: Example) -> tuple[Results, dict[str, torch.Tensor]]:
    results, after = _run(reference, example, "on the CPU")
    for result in results:
        if result.dtype not in DTYPE_NAMES or not result.is_cpu:
            raise UsageError(f"the reference must not return {result.dtype} on {result.device}")
    if sum(each.numel() for each in after.values()) < _MOST_CHECKED:
        if not are_same(results, _run(reference, example, "the second time")[0]):
            remedy = "switch off dropout, or call eval()"
            raise UsageError(f"the reference gives another result each time: {remedy}")
        with InFloat64(None):
            _run(reference, example, "in float64, which gives the tolerance", torch.float64)
    return results, after
