"""Run a case's steps on tensors that are already in place, on the CPU or on a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch

from npufuzz.common.model.errors import CannotExpress
from npufuzz.worker.execution.kernel_hooks import gradients_of
from npufuzz.worker.execution.modes import autocast, two_derivatives
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Case, Ref, Step, leaves, map_leaves
from npufuzz_strategies.registry import OpSpec, catalogue
from npufuzz_strategies.spec.policy import UPSTREAM
from npufuzz_strategies.torch_tensors import TORCH_OBJECTS, arguments, as_autocast, flatten

Side: TypeAlias = Literal["target", "cpu", "float64"]
Arguments: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
PassedOn: TypeAlias = Callable[[int, list[torch.Tensor]], list[torch.Tensor]]
"""Changes a step's results before the next step gets them."""


@dataclass(slots=True)
class Output:
    step: int
    place: int
    """Its position among the step's outputs."""
    tensor: torch.Tensor
    gradient_of: str | None = None
    views: str | None = None
    """The input whose storage it shares, in a case of one functional step."""

    def holding(self, tensor: torch.Tensor) -> "Output":
        return Output(self.step, self.place, tensor, self.gradient_of, self.views)


def written_by(step: Step) -> list[str]:
    """The tensors that a step is meant to change."""
    if step.variant == "inplace":
        return [leaf.name for leaf in leaves(step.args[0]) if isinstance(leaf, Ref)]
    return list(step.out)


def written_in(case: Case) -> set[str]:
    """The tensors that its steps write, and those that a written result may be a view of."""
    written: set[str] = set()
    for step in reversed(case.steps):
        if not written.isdisjoint(step.results) and catalogue()[step.op].policy.exact:
            written.update(step.operands()[:1])
        written.update(written_by(step))
    return written


def scratch_of(step: Step) -> list[str]:
    """The tensors that a step may change, though it is not meant to."""
    spec = catalogue()[step.op]
    if not (allowed := spec.policy.overwrites):
        return []
    named = {**dict(zip(spec.params, step.args, strict=False)), **step.kwargs}
    given = leaves([named.get(name) for name in allowed])
    own = [leaf.name for leaf in given if isinstance(leaf, Ref)]
    return own + step.companions() * (UPSTREAM in allowed)


def execute(
    case: Case,
    tensors: Mapping[str, torch.Tensor],
    device: torch.device,
    *,
    side: Side = "target",
    symbols: Mapping[str, Any] = TORCH_OBJECTS,
    passed_on: PassedOn | None = None,
    calls: list[Arguments] | None = None,
) -> list[Output]:
    """`calls` gets a copy of each step's arguments."""
    named, steps, outputs = dict(tensors), case.steps, []
    alone = side != "float64" and len(steps) == 1 and steps[0].variant == "functional"
    for index, step in enumerate(steps):
        given = as_autocast(step, named) if side == "cpu" else named
        args, kwargs = arguments(step, given, device, symbols)
        if calls is not None:
            calls.append((_copied(args), {key: _copied(each) for key, each in kwargs.items()}))
        spec, half = catalogue()[step.op], step.mode and side == "target" and HALVES.get(step.mode)
        with autocast(device, TORCH_OBJECTS[half]) if half else nullcontext():
            results = _call(spec, step, args, kwargs, named, side)
        if spec.policy.canonical is not None:
            results = canonical(step, results)
        if passed_on is not None:
            results = _replaced(case, spec, results, passed_on(index, results))
        if step.results:
            named.update(zip(step.results, results, strict=False))
        for place, result in enumerate(results):
            kept = _kept(result.detach(), steps[index + 1 :])
            outputs.append(
                Output(index, place, kept, None, _viewed(result, tensors) if alone else None)
            )
        if step.variant == "backward":
            outputs += gradient_outputs(case, index, results, named, lenient=side == "target")
    return outputs


def _copied(argument: Any) -> Any:
    return map_leaves(lambda x: x.detach().clone() if torch.is_tensor(x) else x, argument)


def _replaced(
    case: Case, spec: OpSpec, results: list[torch.Tensor], others: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Where steps write or take gradients, a result must stay the tensor that it is."""
    if all(step.variant == "functional" for step in case.steps):
        return others
    if [each.shape for each in results] != [each.shape for each in others]:
        return others
    # A view follows its base.
    for result, other in () if spec.policy.view else zip(results, others, strict=True):
        if other is not result:
            result.data.copy_(other.detach())
    return results


def _kept(result: torch.Tensor, later: Sequence[Step]) -> torch.Tensor:
    """A later step may write over it. A device's own clone is under test, so it is not used."""
    if not later:
        return result
    if result.is_cpu or result.is_meta:
        return result.clone()
    return result.cpu() if any(map(written_by, later)) else result


def canonical(step: Step, results: list[torch.Tensor]) -> list[torch.Tensor]:
    if (function := catalogue()[step.op].policy.canonical) is None:
        return results
    return flatten(function(*(result.cpu() for result in results)))


def gradient_outputs(
    case: Case,
    index: int,
    results: list[torch.Tensor],
    named: Mapping[str, torch.Tensor],
    *,
    lenient: bool = True,
) -> list[Output]:
    if (step := case.steps[index]).variant != "backward":
        return []
    # A target's wrong shape is the finding, not the error that autograd would raise for it.
    fed = zip(results, step.upstream, strict=False)
    if lenient and any(named[name].shape != r.shape for r, name in fed if name is not None):
        return []
    gradients = enumerate(_gradients(case, step, results, named, on_target=lenient))
    return [Output(index, place, gradient, name) for place, (name, gradient) in gradients]


def _viewed(result: torch.Tensor, tensors: Mapping[str, torch.Tensor]) -> str | None:
    storage = result.untyped_storage()
    for name, each in tensors.items():
        if each.untyped_storage() is storage:
            return name
    return None


def _call(
    spec: OpSpec,
    step: Step,
    args: list[Any],
    kwargs: dict[str, Any],
    named: Mapping[str, torch.Tensor],
    side: Side,
) -> list[torch.Tensor]:
    function = spec.function
    if side != "target":
        function = (spec.corrected if side == "float64" else None) or spec.reference or function
    if step.variant not in ("out", "inplace"):
        return flatten(function(*args, **kwargs))
    written = [named[name] for name in written_by(step)]
    if step.variant == "out":
        function(*args, **kwargs, out=written[0] if len(written) == 1 else tuple(written))
    elif spec.inplace is None:
        raise TypeError(f"{spec.name} has no in-place variant")
    else:
        spec.inplace(*args, **kwargs)
    # What matters is what the caller's tensors hold, whatever the op returned.
    return written


def _gradients(
    case: Case,
    step: Step,
    results: list[torch.Tensor],
    named: Mapping[str, torch.Tensor],
    *,
    on_target: bool,
) -> list[tuple[str, torch.Tensor]]:
    wanted = case.wanting_gradients(step)
    if step.mode == "second_derivative":
        upstream = [name and named[name] for name in step.upstream]
        both = two_derivatives([named[name] for name in wanted], results, upstream)
        return list(zip([*wanted, *wanted, *step.companions()], both, strict=False))
    fed = [
        (result, named[name])
        for result, name in zip(results, step.upstream, strict=False)
        if name is not None and result.requires_grad
    ]
    gradients = gradients_of(fed, [named[name] for name in wanted], keep=step is not case.step)
    optional = catalogue()[step.op].policy.optional_gradients if on_target else ()
    for name, gradient in zip(wanted, gradients, strict=True):
        if gradient is None and name in optional:
            raise CannotExpress(f"the kernel gives no gradient for {name}")
    return [
        (name, torch.zeros_like(named[name]) if gradient is None else gradient)
        for name, gradient in zip(wanted, gradients, strict=True)
    ]


def same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Where two tensors are equal, counting NaN as equal to itself, and 0 to -0."""
    return (first == second) | ((first != first) & (second != second))
