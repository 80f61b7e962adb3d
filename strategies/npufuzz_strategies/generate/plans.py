"""Give a call template its dtypes, layouts, formats and values.

The result is a plan: all of a case's choices are made, but its variant still waits for the shapes
of the op's results. Nothing here runs the op.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npufuzz_strategies.generate.configs import (
    COMPANIONS,
    TensorConfig,
    draw_config,
    draw_focus,
    dtype_menu,
)
from npufuzz_strategies.generate.layouts import LayoutChoice, draw_layout
from npufuzz_strategies.generate.scalars import draw_scalar
from npufuzz_strategies.generate.templates import CallTemplate
from npufuzz_strategies.generate.value_distributions import (
    DISTRIBUTIONS,
    SPECIAL_VALUES,
    distribution_menu,
    draw_recipe,
    draw_values,
    recipe_within,
)
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import (
    Case,
    Number,
    Recipe,
    Ref,
    Shape,
    Step,
    Symbol,
    Tensor,
    Variant,
    View,
    leaves,
    map_leaves,
)
from npufuzz_strategies.model.dtypes import COMPLEX, DTYPES, INEXACT
from npufuzz_strategies.model.formats import can_hold, is_private, legal_formats, padded_elements
from npufuzz_strategies.model.layouts import reach, storage_shape
from npufuzz_strategies.spec.choices import Choices, Menu
from npufuzz_strategies.spec.draw import MOST_ELEMENTS, DTypeArgument, Operand, Scalar
from npufuzz_strategies.spec.search_space import SearchSpace

# Gaps and padding may enlarge a tensor's storage to twice the limit, and always this far.
_LEAST_ROOM = 1 << 17
_OWN_LAYOUT_SHARE, _TWICE_SHARE, _RESIZED_SHARE, _SOME_GRADIENTS_SHARE = 0.2, 0.06, 0.15, 0.35


@dataclass(frozen=True)
class Plan:
    template: CallTemplate
    config: TensorConfig
    space: SearchSpace
    call: Case
    """The functional call."""
    seed: int = 0
    """For the values of `out=` tensors and upstream gradients."""
    resizes_out: bool = False
    gradients: tuple[str, ...] = ()
    """The operands that require one."""

    def companion(self, shape: Shape, dtype: str, values: Recipe, *, written: bool) -> Tensor:
        tensor = Tensor(shape, dtype, values)
        if self.config.focus not in (None, COMPANIONS):
            return tensor
        view = self.config.layout.view(shape, expandable=not written)
        storage = _storage(self, shape, dtype, view, self.config.format)
        return Tensor(shape, dtype, values, *storage)


def draw_plan(draw: Choices, template: CallTemplate, space: SearchSpace) -> Plan:
    """Values come last, so that the same choices with another end give the same signature."""
    return with_values(draw, draw_signature(draw, template, space))


def draw_signature(
    draw: Choices, template: CallTemplate, space: SearchSpace, config: TensorConfig | None = None
) -> Plan:
    """A plan whose tensors hold only zeros."""
    config, step = config or draw_config(draw, template, space), template.step
    plan = Plan(template, config, space, Case({}, ()))
    first = leaves(step.args[:1]) if config.variant == "inplace" else ()
    written = [leaf.name for leaf in first if isinstance(leaf, Ref)]
    twice = {} if written or config.host else _passed_twice(draw, template)

    def argument(leaf: Any) -> Any:
        if isinstance(leaf, Ref):
            return Ref(twice[leaf.name]) if leaf.name in twice else leaf
        if isinstance(leaf, Scalar):
            return draw_scalar(draw, leaf, config.dtype)
        return _dtype_argument(draw, plan, leaf) if isinstance(leaf, DTypeArgument) else leaf

    kwargs = {key: map_leaves(argument, value) for key, value in step.kwargs.items()}
    mode = config.mode if config.mode in HALVES else None
    step = Step(step.op, map_leaves(argument, step.args), kwargs, mode=mode)
    tensors = {
        name: _tensor(draw, plan, name, leading=place == 0, written=name in written)
        for place, name in enumerate(template.operands)
        if name not in twice
    }
    call, variant = Case(tensors, (step,)), config.variant
    if variant not in ("out", "backward"):
        return Plan(template, config, space, call)
    resized = variant == "out" and config.focus != COMPANIONS and draw.chance(_RESIZED_SHARE)
    gradients = _gradients(draw, template, tensors) if variant == "backward" else ()
    return Plan(template, config, space, call, draw.seed(), resized, gradients)


def _passed_twice(draw: Choices, template: CallTemplate) -> dict[str, str]:
    """Sometimes, an operand and the earlier, equal one that replaces it."""
    earlier: dict[str, str] = {}
    if len(template.operands) > 1 and draw.chance(_TWICE_SHARE):
        for name, operand in template.operands.items():
            original = earlier.setdefault(repr(operand), name)
            if original != name and not operand.written:
                return {name: original}
    return {}


def _dtype_argument(draw: Choices, plan: Plan, wanted: DTypeArgument) -> Symbol:
    own = plan.config.dtype
    offered = tuple(
        dtype
        for dtype in wanted.among
        if dtype in plan.space.dtypes
        and not (wanted.same_kind and DTYPES[dtype].kind != DTYPES[own].kind)
    )
    return Symbol(draw.pick(dtype_menu(offered, offered)) if offered else own)


def _gradients(
    draw: Choices, template: CallTemplate, tensors: Mapping[str, Tensor]
) -> tuple[str, ...]:
    names = [
        name
        for name, tensor in tensors.items()
        if tensor.dtype in INEXACT and template.operands[name].differentiable and not tensor.host
    ]
    if len(names) > 1 and draw.chance(_SOME_GRADIENTS_SHARE):
        names = [names[n] for n in draw.distinct(len(names), draw.integer(1, len(names) - 1))]
    return tuple(names)


def _tensor(draw: Choices, plan: Plan, name: str, *, leading: bool, written: bool) -> Tensor:
    operand, space, config = plan.template.operands[name], plan.space, plan.config
    shape, dtype = operand.shape, operand.dtype or config.dtype
    mixes = config.mixed_dtypes and not leading
    if operand.dtype is None and (mixes or (operand.own_dtype and draw.flag())):
        other = draw.pick(dtype_menu(plan.template.spec.dtypes, space.dtypes))
        # Together these can promote to complex32, which has almost no kernels.
        both = {other, dtype}
        dtype = dtype if "float16" in both and both & set(COMPLEX) else other
    if operand.dtype is None and config.mode in HALVES:
        # Weights are float32, and what an earlier layer gave may be either.
        dtype = draw.choice("float32", HALVES[config.mode])
    host = operand.host or (name == config.host and not written)
    narrowed = operand.narrowable and space.int32_indices and draw.chance(0.4)
    layout, wanted = LayoutChoice(), None
    if config.focus in (None, name) or name == config.host:
        layout, wanted = config.layout, None if host else config.format
        if layout.kinds and not leading and draw.chance(_OWN_LAYOUT_SHARE):
            layout = draw_layout(draw, space.layouts)
        if wanted and not can_hold(wanted, shape):
            legal = legal_formats(shape, filter(is_private, space.formats))
            wanted = draw.choice(*legal) if legal else None
    if operand.contiguous:
        layout = layout._replace(kinds=tuple(kind for kind in layout.kinds if kind == "offset"))
    pinned = written or operand.written or operand.values is not None or bool(operand.planted)
    view = layout.view(shape, expandable=not pinned)
    view, wanted = _storage(plan, shape, "int32" if narrowed else dtype, view, wanted)
    return Tensor(shape, dtype, (0,), view, wanted, "int32" if narrowed else None, host)


def _storage(
    plan: Plan, shape: Shape, dtype: str, view: View | None, name: str | None
) -> tuple[View | None, str | None]:
    """The view and the format, unless the tensor cannot have them or they take too much room."""
    room = MOST_ELEMENTS // (len(plan.template.operands) + 1)
    room = min(max(2 * plan.space.max_elements, _LEAST_ROOM), room)
    if view and view.offset + reach(shape, view.strides) > room:
        view = None
    if not can_hold(name, shape) or (dtype, name) in plan.space.refused_formats:
        return view, None
    stored = storage_shape(Tensor(shape, "bool", view=view))
    # A format pads short axes up to 256 times, and a device would copy all of that.
    room = min(room, max(4 * math.prod(stored), 4 * _LEAST_ROOM))
    return view, name if padded_elements(stored, name) <= room else None


def _distribution(draw: Choices, plan: Plan) -> str:
    if plan.config.mode in (*HALVES, "second_derivative"):
        # Near a dtype's limits, the order of the casts or of the terms would decide.
        return "ordinary"
    policy = plan.template.spec.policy
    adds_up = policy.sums or (policy.length and not policy.composite)
    return draw.pick(_distributions(bool(adds_up), plan.config.variant))


@functools.cache
def _distributions(adds_up: bool, variant: Variant) -> Menu[str]:
    # A spoilt row leaves too little of a gradient to judge.
    suits = {"exact": adds_up, "one_row": variant != "backward"}
    return distribution_menu(tuple(name for name in DISTRIBUTIONS if suits.get(name, True)))


def with_values(draw: Choices, plan: Plan, distribution: str | None = None) -> Plan:
    tensors, operands = plan.call.tensors, plan.template.operands
    distribution = distribution or _distribution(draw, plan)
    data = [name for name in tensors if operands[name].dtype is None]
    # A NaN in one operand may hide what becomes of that in another.
    focus = draw_focus(draw, data, 1 if distribution in SPECIAL_VALUES else 2)
    if distribution == "one_row" and data:
        focus = data[0]  # It holds the batch.
    filled = {}
    for name, t in tensors.items():
        own = distribution if focus in (None, name) or distribution == "exact" else "ordinary"
        dtype = "int32" if t.dtype == "int64" and plan.space.narrows_int64 else t.dtype
        values = _values(draw, operands[name], own, dtype, t.stored_shape)
        filled[name] = Tensor(t.shape, t.dtype, values, t.view, t.format, t.device_dtype, t.host)
    return replace(plan, call=Case(filled, plan.call.steps))


def _values(
    draw: Choices, operand: Operand, distribution: str, dtype: str, shape: Shape
) -> tuple[Number, ...] | Recipe:
    if operand.values is not None:
        return operand.values
    count, width = math.prod(shape), math.prod(shape[-1:])
    usually = operand.usually if distribution in ("ordinary", *SPECIAL_VALUES) else None
    if (bounds := operand.within or usually) is None:
        recipe = draw_recipe(draw, distribution, dtype, count, width)
        return draw_values(draw, recipe, dtype, count)
    recipe, planted = recipe_within(0, dtype, *bounds), operand.planted
    if operand.within is None and distribution != "ordinary":
        planted = (*planted, *draw_recipe(draw, distribution, dtype, count, width).planted)
    return draw_values(draw, replace(recipe, planted=planted) if planted else recipe, dtype, count)
