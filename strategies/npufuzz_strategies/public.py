"""Hypothesis strategies for people's own tests. The fuzzer draws its cases with the same code."""

import importlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from npufuzz_strategies.generate.configs import dtype_menu, format_menu
from npufuzz_strategies.generate.layouts import draw_layout
from npufuzz_strategies.generate.plans import draw_plan
from npufuzz_strategies.generate.templates import draw_template
from npufuzz_strategies.generate.value_distributions import (
    DISTRIBUTIONS,
    distribution_menu,
    draw_recipe,
    draw_values,
    recipe_within,
)
from npufuzz_strategies.model.case import Case, Shape, Tensor, View
from npufuzz_strategies.model.dtypes import DTYPES, REALS
from npufuzz_strategies.model.formats import FORMATS, can_hold, is_private, legal_formats
from npufuzz_strategies.model.layouts import LAYOUTS
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.choices import Choices
from npufuzz_strategies.spec.draw import MAX_ELEMENTS_IN_TESTS, MAX_RANK, Draw
from npufuzz_strategies.spec.ignore_index import (
    DEFAULT_IGNORE_INDEX,
    draw_class_targets,
    draw_ignore_index,
)
from npufuzz_strategies.spec.search_space import SearchSpace

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

# Hypothesis allows one example about a thousand floats.
# A spoilt row means something only as the batch of a call.
_REGIMES = tuple(name for name in DISTRIBUTIONS if name != "one_row")
_MOST_LITERALS = 64


def _checked(what: str, names: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        if name not in known:
            raise InvalidArgument(f"unknown {what} {name!r}: choose from {', '.join(known)}")
    return tuple(names)


@st.composite
def shapes(
    draw: st.DrawFn,
    *,
    min_rank: int = 0,
    max_rank: int = MAX_RANK,
    min_size: int = 0,
    max_elements: int = MAX_ELEMENTS_IN_TESTS,
) -> Shape:
    """Shapes of every size, but mostly small, at the edges of tiles, or with one long dimension."""
    if not 0 <= min_rank <= max_rank <= MAX_RANK:
        raise InvalidArgument(f"need 0 <= min_rank <= max_rank <= {MAX_RANK}")
    return Draw(draw, max_elements).shape(min_rank=min_rank, max_rank=max_rank, least=min_size)


def dtypes(*, among: Sequence[str] = REALS) -> st.SearchStrategy[str]:
    among = _checked("dtype", among, list(DTYPES))
    return dtype_menu(among, among).strategy() if among else st.sampled_from(among)


def regimes(*, among: Sequence[str] = _REGIMES) -> st.SearchStrategy[str]:
    """The names of value distributions."""
    among = _checked("regime", among, list(DISTRIBUTIONS))
    return distribution_menu(among).strategy() if among else st.sampled_from(among)


def views(shape: Shape, *, among: Sequence[str] = LAYOUTS) -> st.SearchStrategy[View | None]:
    """Strides and offsets for a shape. None is a contiguous tensor."""
    return _views(tuple(shape), _checked("layout", among, LAYOUTS))


@st.composite
def _views(draw: st.DrawFn, shape: Shape, among: tuple[str, ...]) -> View | None:
    choices = Choices(draw)
    return draw_layout(choices, among).view(shape) if choices.flag() else None


def formats(shape: Shape, *, among: Sequence[str] = tuple(FORMATS)) -> st.SearchStrategy[str]:
    """The Ascend storage formats that are legal for a shape."""
    if not (legal := legal_formats(shape, _checked("format", among, list(FORMATS)))):
        return st.sampled_from(legal)
    return format_menu(tuple(legal)).strategy().map(str)


@st.composite
def tensors(
    draw: st.DrawFn,
    *,
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    dtype: str | st.SearchStrategy[str] | None = None,
    regime: str | st.SearchStrategy[str] | None = None,
    layouts: Sequence[str] = LAYOUTS,
    format: str | st.SearchStrategy[str | None] | None = None,
) -> Tensor:
    """Tensors as plain data, for `to_torch`. A drawn shape that the format cannot hold has none."""
    name = draw(format) if isinstance(format, st.SearchStrategy) else format
    if name is not None:
        _checked("format", [name], list(FORMATS))
    if isinstance(shape, tuple) and isinstance(format, str) and not can_hold(format, shape):
        raise InvalidArgument(f"{format} cannot hold the shape {shape}")
    shape = _drawn(draw, shape, _shapes_for(name))
    name = name if can_hold(name, shape) else None
    (dtype,) = _checked("dtype", [_drawn(draw, dtype, dtypes())], list(DTYPES))
    (regime,) = _checked("regime", [_drawn(draw, regime, regimes())], list(DISTRIBUTIONS))
    tensor = Tensor(shape, dtype, view=draw(views(shape, among=layouts)), format=name)
    choices, count = Choices(draw), math.prod(tensor.stored_shape)
    recipe = draw_recipe(choices, regime, dtype, count, math.prod(tensor.stored_shape[-1:]))
    return replace(tensor, values=draw_values(choices, recipe, dtype, count, _MOST_LITERALS))


def _shapes_for(format: str | None) -> st.SearchStrategy[Shape]:
    ranks = FORMATS[format or "ND"].ranks
    return shapes(min_rank=ranks[0], max_rank=ranks[-1], min_size=int(is_private(format)))


def _drawn(
    draw: st.DrawFn, given: T | st.SearchStrategy[T] | None, default: st.SearchStrategy[T]
) -> T:
    if given is None:
        return draw(default)
    return draw(given) if isinstance(given, st.SearchStrategy) else given


@st.composite
def ignore_indices(draw: st.DrawFn, classes: int) -> int:
    """Values of `ignore_index`: the default, negative, 0, another class, or out of range."""
    drawn = draw_ignore_index(Draw(draw), classes)
    return DEFAULT_IGNORE_INDEX if drawn is None else drawn


@st.composite
def class_targets(draw: st.DrawFn, shape: Shape, classes: int) -> tuple[Tensor, int]:
    """Valid targets, with an `ignore_index` that is absent, among them, or all of them."""
    operand, ignore_index = draw_class_targets(choices := Draw(draw), shape, classes)
    recipe = recipe_within(0, "int64", *(operand.within or (0, classes - 1)))
    values = operand.values or draw_values(
        choices, replace(recipe, planted=operand.planted), "int64", math.prod(shape), _MOST_LITERALS
    )
    ignored = DEFAULT_IGNORE_INDEX if ignore_index is None else ignore_index
    return Tensor(shape, "int64", values), ignored


def cases(
    op: str,
    *,
    dtypes: Sequence[str] = tuple(DTYPES),
    formats: Sequence[str] = (),
    max_elements: int = MAX_ELEMENTS_IN_TESTS,
) -> st.SearchStrategy[Case]:
    """Whole cases of one op of the catalogue, as the fuzzer draws them."""

    def checked() -> st.SearchStrategy[Case]:
        _checked("op", [op], sorted(catalogue()))
        if not set(_checked("dtype", dtypes, list(DTYPES))) & set(catalogue()[op].dtypes):
            raise InvalidArgument(f"{op} takes none of the dtypes {', '.join(dtypes)}")
        names = _checked("format", formats, list(FORMATS))
        space = SearchSpace(dtypes=tuple(dtypes), formats=names, max_elements=max_elements)
        return cases_in(op, space)

    # Deferred, so that the op may be registered later.
    return st.deferred(checked)


def cases_in(op: str, space: SearchSpace) -> st.SearchStrategy[Case]:
    from npufuzz_strategies.generate import variants

    # It takes a second, which Hypothesis would hold against the first draw.
    variants.load_meta_kernels()

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        plan = draw_plan(Choices(draw), draw_template(draw, op, space), space)
        return variants.case_of(plan, variants.META)

    return cases()


def to_torch(tensor: Tensor, device: "str | torch.device" = "cpu") -> "torch.Tensor":
    """Build a tensor on a device, with its strides and offset, and on an `npu` in its format."""
    from npufuzz_strategies.torch_tensors import host_buffer, view_of

    storage = host_buffer(tensor).to(device, copy=True)
    if tensor.format in FORMATS and storage.device.type == "npu":
        storage = _cast(storage, tensor.format)
    return view_of(storage, tensor).detach().requires_grad_(tensor.requires_grad)


def _cast(storage: "torch.Tensor", name: str) -> "torch.Tensor":
    torch_npu = importlib.import_module("torch_npu")
    if is_private(name):
        # It cannot be read back. Without it, the cast is ignored.
        torch_npu.npu.config.allow_internal_format = True
    cast: torch.Tensor = torch_npu.npu_format_cast(storage, FORMATS[name].id)
    return cast
