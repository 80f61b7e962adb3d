"""Choose a call's mode: autocast, a second derivative, or an unusual `out=` tensor."""

import functools

from npufuzz_strategies.generate.templates import CallTemplate
from npufuzz_strategies.model.autocast import AUTOCAST_OPS, CAST_DTYPES, HALVES
from npufuzz_strategies.model.case import Mode, Variant
from npufuzz_strategies.registry import OpSpec, is_users
from npufuzz_strategies.spec.choices import Choices, Menu
from npufuzz_strategies.spec.draw import LARGE
from npufuzz_strategies.spec.search_space import SearchSpace

# Of the cases that a mode suits. It must not be rarer in an op that has other modes too.
_SHARES: dict[Mode, float] = {
    **dict.fromkeys(HALVES, 0.07),
    "second_derivative": 0.25,
    "cast_out": 0.15,
    # Often no input has the result's shape, and the call gets an ordinary `out=`.
    "aliased_out": 0.35,
}
# Only one of their overloads is pointwise.
_ALSO_REDUCING = ("max", "min")
# Torch has no second derivative of these on the CPU.
_ONLY_ONCE = (
    "hardsigmoid",
    "scaled_dot_product_attention",
    "cdist",
    "pdist",
    "multi_margin_loss",
    "ctc_loss",
)


def draw_mode(
    draw: Choices, template: CallTemplate, space: SearchSpace, variant: Variant, dtype: str
) -> Mode | None:
    modes = tuple(mode for mode in space.modes if _suits(mode, template, space, variant, dtype))
    return draw.pick(_menu(modes)) if modes else None


@functools.cache
def _menu(modes: tuple[Mode, ...]) -> Menu[Mode | None]:
    shares: dict[Mode | None, float] = {mode: _SHARES[mode] for mode in modes}
    return Menu({None: 1 - sum(shares.values()), **shares})


def _suits(
    mode: Mode, template: CallTemplate, space: SearchSpace, variant: Variant, dtype: str
) -> bool:
    spec = template.spec
    if mode in HALVES:
        listed = spec.name in AUTOCAST_OPS and "dtype" not in template.step.kwargs
        held = dtype in CAST_DTYPES and {"float32", HALVES[mode]} <= set(space.dtypes)
        return listed and held and variant in ("functional", "backward")
    if mode == "second_derivative":
        # In half precision, little of one is left to judge.
        fits = dtype in ("float32", "float64") and template.elements <= LARGE
        return variant == "backward" and fits and _is_twice_differentiable(spec)
    return variant == "out" and _is_pointwise(spec)


def _is_twice_differentiable(spec: OpSpec) -> bool:
    own = spec.reference or spec.corrected or spec.policy.canonical or is_users(spec)
    return not own and spec.name not in _ONLY_ONCE


@functools.cache
def _is_pointwise(spec: OpSpec) -> bool:
    """Only such ops promise to cast to `out=`, and to take an input as `out=`."""
    import torch  # The parent imports this module, and must not load torch.

    packet = None if is_users(spec) else getattr(torch.ops.aten, spec.function.__name__, None)
    if packet is None or spec.name in _ALSO_REDUCING:
        return False
    return any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())
