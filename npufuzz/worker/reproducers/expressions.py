"""A case's names, values and calls as Python expressions."""

import keyword
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from npufuzz.common.model.literals import number, shortest
from npufuzz.worker.targets.framework.calls import Call, Name, spell
from npufuzz_strategies.model.autocast import CAST_DTYPES, autocast_dtype
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Symbol, Tensor, View, map_leaves
from npufuzz_strategies.model.values import stream_length


def with_free_names(case: Case, taken: Collection[str]) -> Case:
    """The case, with names that can be a script's variables."""
    changed = {name: f"{name}_" for name in (*taken, *keyword.kwlist)}

    def free(names: Any) -> Any:
        return map_leaves(lambda name: changed.get(name, name), names)

    steps = (
        replace(
            s.renamed(changed), out=free(s.out), upstream=free(s.upstream), results=free(s.results)
        )
        for s in case.steps
    )
    tensors = {free(name): replace(t, shares=free(t.shares)) for name, t in case.tensors.items()}
    return Case(tensors, tuple(steps))


def storage_of(name: str, tensor: Tensor) -> str:
    return f"{name}_storage" if tensor.view else name


def view_of(storage: str, shape: tuple[int, ...], view: View) -> str:
    return f"{storage}.as_strided({shape}, {view.strides}, {view.offset})"


def values_of(tensor: Tensor) -> str:
    shape, dtype, values = tensor.stored_shape, f"dtype=torch.{tensor.dtype}", tensor.values
    if not isinstance(values, Recipe):
        numbers = shortest(values, tensor.dtype)
        if len(numbers) == 1:
            return f"torch.full({shape}, {number(numbers[0])}, {dtype})"
        flat = f"torch.tensor({spell(numbers)}, {dtype})"
        return flat if len(shape) == 1 else f"{flat}.reshape{shape}"
    planted = ", ".join(f"{place}: {number(value)}" for place, value in values.planted)
    bound = int if values.distribution == "integers" else float
    bounds = f"{bound(values.low)!r}, {bound(values.high)!r}"
    drawn = f"{values.distribution}_values({bounds}, seed={values.seed})"
    flat = f"take({stream_length(tensor)}, {drawn}, {{{planted}}}, torch.{tensor.dtype})"
    if values.window is None or not math.prod(shape):
        return f"{flat}.reshape({shape})"
    return f"{flat}.as_strided({shape}, {values.window.strides}, {values.window.offset}).clone()"


def with_casts(case: Case, step: Step) -> Step:
    """For `call_of`: its tensors are spelled as autocast would cast them."""
    cast = (name for name, tensor in case.tensors.items() if tensor.dtype in CAST_DTYPES)
    return step.renamed({name: f"{name}.to(torch.{autocast_dtype(step)})" for name in cast})


def call_of(function: str, step: Step, results: str | None = None) -> str:
    """With `results`, it is the call of the op's properties, which take them and host tensors."""

    def named(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return Name(leaf.name if leaf.name == "device" else f"torch.{leaf.name}")
        return Name(leaf.name + ".cpu()" * bool(results)) if isinstance(leaf, Ref) else leaf

    args = map_leaves(named, step.args)
    kwargs = {key: map_leaves(named, value) for key, value in step.kwargs.items()}
    if results:
        args = (Name(results), *args)
    elif out := tuple(map(Name, step.out)):
        kwargs["out"] = out if len(out) > 1 else out[0]
    return spell(Call(Name(function), args, kwargs))
