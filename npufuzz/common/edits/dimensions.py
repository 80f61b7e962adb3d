"""Edits of sizes and ranks. Dimensions that must agree change together."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from npufuzz.common.edits.roles import Roles, with_keyword
from npufuzz.common.edits.tensors import is_small, reshaped, resized, with_array, without_dim
from npufuzz_strategies.model.case import Argument, Case, Recipe, leaves, map_leaves
from npufuzz_strategies.model.values import values_of

Axes: TypeAlias = tuple[tuple[str, int], ...]
"""Tensors and one dimension of each, all of one size."""

_EVERY_SUBSET_UP_TO = 5
_EDGES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 1024, 1025, 65536, 65537)


def axes_of_size(case: Case, size: int) -> Axes:
    return tuple(
        (name, dim)
        for name, tensor in case.inputs.items()
        for dim, each in enumerate(tensor.shape)
        if each == size
    )


def sizes_of(case: Case) -> list[int]:
    """The distinct sizes, largest first."""
    return sorted({size for t in case.inputs.values() for size in t.shape}, reverse=True)


def edges_below(size: int) -> list[int]:
    return [edge for edge in _EDGES if edge < size]


def smaller_sizes(size: int) -> list[int]:
    """Smallest first. Many failures need a size at a tile's edge, which halving would miss."""
    nearer = {size - (size >> shift) for shift in range(1, size.bit_length())}
    with_its_remainder = {size % tile + whole for tile in (16, 64) for whole in (0, tile)}
    return sorted({*edges_below(size), *nearer, *(n for n in with_its_remainder if 0 < n < size)})


def linkings(case: Case, size: int) -> list[Axes]:
    """Guesses at which axes of this size are one dimension. The reference rejects wrong ones."""
    axes = axes_of_size(case, size)
    if len(axes) <= _EVERY_SUBSET_UP_TO:
        counts = range(len(axes), 0, -1)
        return [subset for count in counts for subset in itertools.combinations(axes, count)]
    guesses = [axes, *aligned(case, axes), *itertools.combinations(axes, 2)]
    return list(dict.fromkeys([*guesses, *((axis,) for axis in axes)]))


def aligned(case: Case, axes: Axes) -> Iterator[Axes]:
    """Groups of axes at the same place, counted from the end and then from the start."""
    for from_end in (True, False):
        groups: dict[int, list[tuple[str, int]]] = {}
        for name, dim in axes:
            place = dim - len(case.tensors[name].shape) if from_end else dim
            groups.setdefault(place, []).append((name, dim))
        yield from map(tuple, groups.values())


def size_of(case: Case, axes: Axes) -> int:
    name, dim = axes[0]
    return case.tensors[name].shape[dim]


def elements_at(case: Case, axes: Axes, size: int) -> int:
    """Of the largest of these tensors, once resized. To find out by resizing may take minutes."""
    return max(
        math.prod(size if (name, dim) in axes else n for dim, n in enumerate(tensor.shape))
        for name, tensor in case.tensors.items()
        if name in dict(axes)
    )


def resize(case: Case, roles: Roles, axes: Axes, size: int, start: int = 0) -> Iterator[Case]:
    """The case with these axes resized, and then with its indices moved to follow them."""
    tensors = dict(case.tensors)
    for name, dim in axes:
        tensors[name] = resized(tensors[name], dim, size, start)
    edited = _with_shape_arguments(case, Case(tensors, case.steps), roles)
    yield edited
    old, groups = size_of(case, axes), case.step.kwargs.get("groups")
    if isinstance(groups, int) and groups > 1:
        # One dimension holds the channels of a group, and another those of all the groups.
        for name, dim in axes_of_size(edited, old * groups):
            whole = resized(edited.tensors[name], dim, size * groups)
            yield edited.with_tensors({name: whole})
    moved = with_indices_moved(edited, roles, old, size, start) if 0 < size < old else None
    if moved:
        yield moved
    if old > 1 and (followed := _with_numbers_following(moved or edited, roles, old, size)):
        yield followed


def _with_numbers_following(case: Case, roles: Roles, old: int, size: int) -> Case | None:
    """Arguments that repeat the size, such as `k`, or that pick a place along it."""

    def follow(key: str, value: Argument) -> Argument:
        def number(leaf: Argument) -> Argument:
            return min(leaf, size) if type(leaf) is int and size < leaf <= old else leaf

        return value if key.startswith("dim") else map_leaves(number, value)

    steps = tuple(
        roles.map_named(step, follow) if case.is_chain or step is case.step else step
        for step in case.steps
    )
    return Case(case.tensors, steps) if steps != case.steps else None


def _with_shape_arguments(old: Case, new: Case, roles: Roles) -> Case:
    """An argument such as `normalized_shape` follows the tensor whose last sizes it repeats."""

    def follow(key: str, value: Argument) -> Argument:
        if isinstance(value, tuple) and value and "shape" in key:
            for name, tensor in old.tensors.items():
                if tensor.shape[-len(value) :] == value:
                    return new.tensors[name].shape[-len(value) :]
        return value

    return new.with_step(roles.map_named(new.step, follow))


def with_indices_moved(case: Case, roles: Roles, old: int, size: int, start: int) -> Case | None:
    def move(index: int) -> int:
        return (index - start) % size if 0 <= index < old else index

    changed = {}
    for name, tensor in roles.indices(case).items():
        recipe = tensor.values
        if isinstance(recipe, Recipe) and not is_small(tensor):
            planted = tuple((place, move(int(value.real))) for place, value in recipe.planted)
            low, high = min(recipe.low, size - 1), min(recipe.high, size - 1)
            values = replace(recipe, low=low, high=high, planted=planted)
            changed[name] = replace(tensor, values=values)
        else:
            array = values_of(tensor) if isinstance(recipe, Recipe) else np.array(recipe)
            inside = (array >= 0) & (array < old)
            changed[name] = with_array(tensor, np.where(inside, (array - start) % size, array))
    keys = roles.index_arguments(case)
    step = roles.map_named(case.step, lambda key, value: move(keys[key]) if key in keys else value)
    moved = case.with_tensors(changed).with_step(step)
    return moved if changed and moved != case else None


def strided_together(case: Case, roles: Roles) -> Iterator[Case]:
    """A backward kernel takes an image and a gradient, whose sizes differ by the stride."""
    stride, tensors = case.step.kwargs.get("stride"), list(case.inputs.items())[:2]
    if not (case.op.endswith("_backward") and len(tensors) == 2):
        return
    (outer, gradient), (inner, image) = tensors
    steps = list(leaves(stride or case.step.kwargs.get("kernel_size") or 1))
    for dim in (
        range(len(image.shape) - 1, 0, -1) if len(gradient.shape) == len(image.shape) else ()
    ):
        step, places = steps[max(dim - len(image.shape), -len(steps))], gradient.shape[dim]
        for fewer in smaller_sizes(places) if type(step) is int else ():
            if (size := image.shape[dim] - (places - fewer) * step) > 0:
                cut = {outer: resized(gradient, dim, fewer), inner: resized(image, dim, size)}
                yield case.with_tensors(cut)


def ungroup(case: Case, roles: Roles) -> Iterator[Case]:
    """The case with the channels of its first group alone."""
    groups = case.step.kwargs.get("groups")
    if isinstance(groups, int) and groups > 1:
        for name, tensor in case.inputs.items():
            for dim, size in enumerate(tensor.shape):
                if size % groups == 0:
                    edited = case.with_tensors({name: resized(tensor, dim, size // groups)})
                    yield with_keyword(edited, "groups", None)


def flatten(case: Case, roles: Roles) -> Iterator[Case]:
    """A failure that counts elements shows in one dimension too, where cuts can find the count."""
    changed = {
        name: reshaped(tensor, (tensor.elements,))
        for name, tensor in case.tensors.items()
        if len(tensor.shape) > 1 and tensor.view is None
    }
    edited = case.with_tensors(changed)
    if changed and roles.rank_shortfall(edited) <= roles.rank_shortfall(case):
        yield edited
        step = roles.map_named(case.step, lambda key, value: 0 if key == "dim" else value)
        yield edited.with_step(step)


def lower_ranks(case: Case, roles: Roles) -> Iterator[tuple[Axes, Case]]:
    """The case without one of its dimensions of size 1."""
    units = axes_of_size(case, 1)
    groups = [*aligned(case, units), *((axis,) for axis in units)]
    groups += [subset for g in groups if len(g) > 2 for subset in itertools.combinations(g, 2)]
    for axes in dict.fromkeys(groups):
        tensors = dict(case.tensors)
        for name, dim in axes:
            tensors[name] = without_dim(tensors[name], dim)
        name, dim = axes[0]
        rank = len(case.tensors[name].shape)
        for companion in case.step.companions():
            shape = tensors[companion].shape
            if len(shape) == rank and shape[dim] == 1:
                tensors[companion] = without_dim(tensors[companion], dim)
        edited = Case(tensors, case.steps)
        if roles.rank_shortfall(edited) <= roles.rank_shortfall(case):
            yield axes, edited.with_step(roles.map_named(case.step, _renumber(dim, rank)))
            yield axes, edited


def _renumber(dropped: int, rank: int) -> Callable[[str, Argument], Argument]:
    def moved(dim: Argument) -> Argument:
        if not isinstance(dim, int):
            return dim
        dim %= rank
        return max(min(dim - (dim > dropped), rank - 2), 0)

    def change(key: str, value: Argument) -> Argument:
        if isinstance(value, tuple) and "shape" in key and dropped >= rank - len(value):
            at = dropped - rank + len(value)
            return value[:at] + value[at + 1 :]
        if not key.startswith("dim"):
            return value
        if isinstance(value, tuple):
            value = tuple(d for d in value if not isinstance(d, int) or d % rank != dropped)
        renumbered: Argument = map_leaves(moved, value)
        return renumbered

    return change
