"""A user's examples as cases, which run before any drawn one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from npufuzz.worker.kernels.drawing import FormStrategy
from npufuzz.worker.kernels.examples import Example
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Symbol, Tensor
from npufuzz_strategies.spec.draw import DEFAULT_MAX_ELEMENTS, DTypeArgument
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

_MOST_FLOATS, _MOST_OTHERS = 1 << 12, 1 << 16


def _tensor(tensor: torch.Tensor, seed: int) -> Tensor:
    """A large one gets other values of the same range."""
    shape, dtype, floats = (
        tuple(tensor.shape),
        DTYPE_NAMES[tensor.dtype],
        tensor.is_floating_point(),
    )
    start = tensor.reshape(-1)[:_MOST_OTHERS]
    start = start.double() if floats else start
    is_mask = floats and len(start.unique()) <= 2
    if tensor.numel() <= (_MOST_FLOATS if floats and not is_mask else _MOST_OTHERS):
        return Tensor(shape, dtype, tuple(start.tolist()) or (0,))
    if tensor.is_complex():
        return Tensor(shape, dtype, Recipe("uniform", -4.0, 4.0, seed))
    usual = start[start.isfinite()] if floats else start.long().clamp_min(0)
    low, high = (usual.min().item(), usual.max().item()) if len(usual) else (0, 0)
    return Tensor(shape, dtype, Recipe("uniform" if floats else "integers", low, high, seed))


def example_cases(
    op: str, drawn: FormStrategy, example: Example, results: Sequence[torch.Tensor], backward: bool
) -> Iterator[Case]:
    """The call, and then the call with all its gradients."""
    if (
        sum(each.numel() for each in (*example.tensors.values(), *results))
        > 2 * DEFAULT_MAX_ELEMENTS
    ):
        return
    tensors = {name: _tensor(x, seed) for seed, (name, x) in enumerate(example.tensors.items())}
    leaves: dict[str, Any] = {**example.scalars, **{name: Ref(name) for name in tensors}}
    for name, leaf in drawn.constants().items():
        leaves[name] = (
            Symbol(DTYPE_NAMES[example.dtype]) if isinstance(leaf, DTypeArgument) else leaf
        )
    args, kwargs = example.call(leaves)
    step = Step(op, args, {key: x for key, x in kwargs.items() if key not in example.defaults})
    yield Case(tensors, (step,))
    wanted = [name for name in tensors if drawn.form.arguments[name].gradient is not False]
    upstream = {
        place: f"{'upstream_' * (f'grad{place or str()}' in tensors)}grad{place or ''}"
        for place, result in enumerate(results)
        if result.is_floating_point() and result.numel()
    }
    if backward and wanted and upstream:
        fed = {
            name: Tensor(
                tuple(results[n].shape), DTYPE_NAMES[results[n].dtype], Recipe("uniform", -2, 2)
            )
            for n, name in upstream.items()
        }
        marked = {name: replace(tensors[name], requires_grad=True) for name in wanted}
        names = tuple(map(upstream.get, range(len(results))))
        yield Case(tensors | marked | fed, (replace(step, variant="backward", upstream=names),))
