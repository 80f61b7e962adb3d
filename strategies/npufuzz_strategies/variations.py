"""Dress a drawn call in dtypes, layouts, formats, values and a variant, to make a case.

A structure costs far more to draw than to run, so each one is dressed several times.
"""

import functools
import math
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import torch

from npufuzz_strategies import building
from npufuzz_strategies.case import (
    Case,
    Recipe,
    Ref,
    Shape,
    Step,
    Symbol,
    Tensor,
    View,
    leaves,
    map_leaves,
    stored_shape,
)
from npufuzz_strategies.dtype_table import DTYPES, INEXACT
from npufuzz_strategies.layouts import pick_view
from npufuzz_strategies.registry import OpSpec
from npufuzz_strategies.scalars import pick_scalar
from npufuzz_strategies.space import Space
from npufuzz_strategies.storage_formats import is_private, legal_formats, padded_elements
from npufuzz_strategies.structure import Call, DTypeArgument, Operand, Scalar
from npufuzz_strategies.value_regimes import pick_place, pick_regime, pick_values, values_within

_DTYPE_WEIGHTS = {"float32": 4, "float16": 4, "bfloat16": 2, "int64": 3, "int32": 2}
_PADDING_ALLOWANCE = 2
# Whether a case has views, and storage formats. Mostly not both: a device copies such a tensor to
# a plain one before its kernel sees either.
_PLAIN, _VIEWS, _FORMATS, _BOTH = (False, False), (True, False), (False, True), (True, True)
_STYLES = (_PLAIN, _PLAIN, _VIEWS, _VIEWS, _VIEWS, _VIEWS, _FORMATS, _FORMATS, _FORMATS, _BOTH)
_STYLES_WITHOUT_FORMATS = 5


@dataclass(frozen=True)
class Skeleton:
    """A call with its operands named."""

    spec: OpSpec
    step: Step
    operands: dict[str, Operand]

    @property
    def elements(self) -> int:
        return max((math.prod(operand.shape) for operand in self.operands.values()), default=0)


def skeleton_of(spec: OpSpec, drawn: Call) -> Skeleton:
    names: dict[Operand, str] = {}

    def named(argument: Any, param: str) -> Any:
        if isinstance(argument, tuple | list):
            return tuple(named(item, f"{param}{place}") for place, item in enumerate(argument))
        if isinstance(argument, Operand):
            return Ref(names.setdefault(argument, param))
        return argument

    params = [*spec.params, *(f"arg{n}" for n in range(len(spec.params), len(drawn.args)))]
    args = tuple(
        named(argument, param) for argument, param in zip(drawn.args, params, strict=False)
    )
    kwargs = {key: named(value, key) for key, value in drawn.kwargs.items()}
    operands = {name: operand for operand, name in names.items()}
    return Skeleton(spec, Step(spec.name, args, kwargs), operands)


def vary(skeleton: Skeleton, random: Random, space: Space) -> Case:
    return _Variation(skeleton, random, space).case()


def revalue(skeleton: Skeleton, case: Case, random: Random, space: Space) -> Case:
    """The same signature with other values, for targets that compile each new one."""
    variation = _Variation(skeleton, random, space)
    return case.with_tensors(
        {
            name: replace(
                tensor,
                values=variation.values(skeleton.operands[name], tensor.dtype, tensor.elements),
            )
            for name, tensor in case.tensors.items()
            if name in skeleton.operands and tensor.stored_shape == tensor.shape
        }
    )


class _Variation:
    """One set of choices. Tensors mostly agree on them, since kernels take fast paths then."""

    def __init__(self, skeleton: Skeleton, random: Random, space: Space) -> None:
        self.skeleton, self.random, self.space = skeleton, random, space
        self.dtypes = _by_weight(skeleton.spec.dtypes, space.dtypes)
        self.dtype = random.choice(self.dtypes)
        self.regime = pick_regime(random, self.dtype)
        styles = _STYLES if space.formats else _STYLES[:_STYLES_WITHOUT_FORMATS]
        viewed, formatted = random.choice(styles)
        self.view_share = random.choice((1.0, 1.0, 0.5)) if viewed else 0.0
        self.format_share = random.choice((1.0, 1.0, 0.5)) if formatted or space.insist else 0.0
        self.views: dict[Shape, View | None] = {}
        self.format: str | None = None

    def chance(self, share: float) -> bool:
        # Written so that a low number, which Hypothesis shrinks toward, means "no".
        return share >= 1 or (share > 0 and self.random.random() > 1 - share)

    def case(self) -> Case:
        spec, step = self.skeleton.spec, self.skeleton.step
        kwargs = {key: map_leaves(self.argument, value) for key, value in step.kwargs.items()}
        step = Step(step.op, map_leaves(self.argument, step.args), kwargs)
        variants = [variant for variant in spec.variants if variant in self.space.variants]
        variant = self.random.choice(variants)
        first = step.args[0] if step.args else None
        written = {leaf.name for leaf in _refs(first)} if variant == "inplace" else set()
        tensors = {
            name: self.tensor(operand, leading=place == 0, written=name in written)
            for place, (name, operand) in enumerate(self.skeleton.operands.items())
        }
        case = Case(tensors, (step,))
        if variant == "functional" or (outputs := _outputs(self.skeleton, case)) is None:
            return case
        if variant == "inplace":
            receivers = [
                (tensors[leaf.name].shape, tensors[leaf.name].dtype) for leaf in _refs(first)
            ]
            fits = receivers == outputs
            return Case(tensors, (replace(step, variant="inplace"),)) if fits else case
        if variant == "out":
            return self.with_out(case, outputs)
        return self.with_backward(case, outputs)

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Scalar):
            return pick_scalar(self.random, leaf, self.dtype, self.regime)
        if isinstance(leaf, DTypeArgument):
            offered = _by_weight(leaf.among, self.space.dtypes)
            if leaf.same_kind:
                offered = [d for d in offered if DTYPES[d].kind == DTYPES[self.dtype].kind]
            return Symbol(self.random.choice(offered or [self.dtype]))
        return leaf

    def with_out(self, case: Case, outputs: list[tuple[Shape, str]]) -> Case:
        resized = self.chance(0.15)
        out = {
            f"out{place or ''}": Tensor((0,), dtype)
            if resized
            else self.tensor(Operand(shape, dtype, within=(5, 9)), written=True)
            for place, (shape, dtype) in enumerate(outputs)
        }
        return Case({**case.tensors, **out}, (replace(case.step, variant="out", out=tuple(out)),))

    def with_backward(self, case: Case, outputs: list[tuple[Shape, str]]) -> Case:
        wanted = [
            name
            for name, tensor in case.tensors.items()
            if tensor.dtype in INEXACT
            and self.skeleton.operands[name].differentiable
            and not tensor.host
        ]
        if not wanted or not outputs or outputs[0][1] not in INEXACT:
            return case
        if self.chance(0.3):
            wanted = [self.random.choice(wanted)]
        tensors = dict(case.tensors)
        for name in wanted:
            tensors[name] = replace(tensors[name], requires_grad=True)
        upstream: list[str | None] = []
        for place, (shape, dtype) in enumerate(outputs):
            upstream.append(f"grad{place or ''}" if DTYPES[dtype].inexact else None)
            if gradient := upstream[-1]:
                tensors[gradient] = self.tensor(Operand(shape, dtype, within=(-2, 2)))
        return Case(tensors, (replace(case.step, variant="backward", upstream=tuple(upstream)),))

    def tensor(self, operand: Operand, *, leading: bool = True, written: bool = False) -> Tensor:
        shape, space = operand.shape, self.space
        mixes = self.skeleton.spec.promotes and not leading and operand.dtype is None
        dtype = operand.dtype or self.dtype
        if self.chance(0.5 if operand.own_dtype else 0.12 * mixes):
            dtype = self.random.choice(self.dtypes)
        host = operand.host or (mixes and not written and not shape and self.chance(0.5))
        pinned = written or operand.values is not None or bool(operand.planted)
        narrowed = operand.narrowable and space.int32_indices and self.chance(0.4)
        view = self.view(shape, expandable=not pinned)
        return Tensor(
            shape,
            dtype,
            self.values(operand, dtype, math.prod(stored_shape(shape, view))),
            view,
            format=None if host else self.storage_format(shape),
            device_dtype="int32" if narrowed else None,
            host=host,
        )

    def view(self, shape: Shape, *, expandable: bool) -> View | None:
        if not self.chance(self.view_share):
            return None
        view = self.views.get(shape)
        if view is None or self.chance(0.3) or (not expandable and 0 in view.strides):
            kinds = tuple(kind for kind in self.space.layouts if expandable or kind != "expanded")
            view = self.views[shape] = pick_view(self.random, shape, kinds)
        return view

    def storage_format(self, shape: Shape) -> str | None:
        if not self.space.formats or not self.chance(self.format_share):
            return None
        room = _PADDING_ALLOWANCE * max(self.space.max_elements, 1 << 16)
        legal = legal_formats(shape, self.space.formats)
        legal = [name for name in legal if padded_elements(shape, name) <= room]
        if legal and (self.format not in legal or self.chance(0.3)):
            # A base format is only a label, so it gets less time.
            self.format = self.random.choice([*legal, *filter(is_private, 3 * legal)])
        return self.format if legal else None

    def values(self, operand: Operand, dtype: str, count: int) -> tuple[Any, ...] | Recipe:
        random = self.random
        if operand.values is not None:
            return operand.values
        regime = "ordinary" if self.chance(0.3) else self.regime
        bounds = operand.within or (operand.usually if regime == "ordinary" else None)
        if bounds is None:
            return pick_values(random, regime, dtype, count)
        planted = operand.planted
        if operand.index and self.space.invalid_inputs and count and self.chance(0.2):
            planted = (*planted, (pick_place(random, count), int(bounds[1]) + 1))
        recipe = values_within(random, dtype, *bounds)
        return replace(recipe, planted=planted) if planted else recipe


@functools.cache
def _by_weight(offered: tuple[str, ...], allowed: tuple[str, ...]) -> list[str]:
    return [d for d in offered if d in allowed for _ in range(_DTYPE_WEIGHTS.get(d, 1))]


def _refs(argument: Any) -> list[Ref]:
    return [leaf for leaf in leaves(argument) if isinstance(leaf, Ref)]


def _outputs(skeleton: Skeleton, case: Case) -> list[tuple[Shape, str]] | None:
    """The shapes and dtypes that a variant must fit, or None if the reference declines."""
    spec, operands = skeleton.spec, skeleton.operands
    # Only indices and other constrained operands need their real values, which are dear to make.
    tensors = {
        name: building.view_of(building.host_buffer(tensor), tensor)
        if operands[name].dtype or operands[name].values or operands[name].within or tensor.view
        else torch.ones(tensor.shape, dtype=building.TORCH_OBJECTS[tensor.dtype])
        for name, tensor in case.tensors.items()
    }
    args, kwargs = building.arguments(case.step, tensors)
    try:
        with torch.no_grad():
            result = (spec.reference or spec.function)(*args, **kwargs)
    except Exception:
        return None
    outputs = building.flatten(result)
    return [(tuple(output.shape), building.DTYPE_NAMES[output.dtype]) for output in outputs]
