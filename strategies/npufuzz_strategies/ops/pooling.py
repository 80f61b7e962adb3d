"""Pooling."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.model.dtypes import FLOATS, NUMBERS
from npufuzz_strategies.ops.windows import Window, batches, draw_window, window_size
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("pooling")
aten = torch.ops.aten


def _pool(draw: Draw, rank: int, *, averages: bool) -> tuple[Window, Shape, dict[str, Any]]:
    """A window, the leading dimensions of its input, and the options that describe it."""
    window, ceil_mode = draw_window(draw, rank, 2, dilates=not averages, pool=True), draw.flag()
    if averages and rank == 3:
        # Only this pool needs an input as large as its kernel even without the padding.
        axes = [replace(axis, side=max(axis.side, axis.kernel)) for axis in window.axes]
        window = replace(window, axes=tuple(axes))
    elif ceil_mode and draw.choice(False, False, True):
        # Even the first window may reach past the edge.
        axes = [replace(a, side=max(a.side - a.stride + 1, a.dilation)) for a in window.axes]
        window = replace(window, axes=tuple(axes))
    options = {"kernel_size": window.option("kernel"), **window.options()}
    tiles = window.each("stride") == window.each("kernel")
    options["stride"] = None if tiles else window.option("stride")
    options["ceil_mode"] = ceil_mode or None
    batch, channels = window.counts
    return window, (*batches(draw, batch), channels), options


def _average_pool(function: Function, rank: int, dtypes: tuple[str, ...]) -> None:
    # In three dimensions, the CPU writes to `out` as if it were contiguous.
    @op(
        function,
        policy=Policy(length=window_size(rank), sums="scaled"),
        dtypes=dtypes,
        out=rank == 2,
    )
    def strategy(draw: Draw) -> Call:
        window, leading, options = _pool(draw, rank, averages=True)
        return call(
            tensor(*leading, *window.each("side")),
            **options,
            count_include_pad=draw.maybe(False),
            divisor_override=draw.choice(None, None, None, 1, 3, -2, 300) if rank > 1 else None,
        )


_average_pool(F.avg_pool1d, 1, (*FLOATS, "int64"))
_average_pool(F.avg_pool2d, 2, (*FLOATS, "int64"))
_average_pool(F.avg_pool3d, 3, ("float32", "float64", "int64"))


def _per_axis_options(window: Window, *fields: str) -> dict[str, Shape]:
    return {"kernel_size": window.each("kernel"), **{name: window.each(name) for name in fields}}


@op(
    aten.avg_pool2d_backward,
    policy=Policy(length=window_size(2), composite=True),
    params="grad_output input",
)
def avg_pool2d_backward(draw: Draw) -> Call:
    window, leading, options = _pool(draw, 2, averages=True)
    ceil_mode = bool(options["ceil_mode"])
    input = tensor(*leading, *window.each("side"), differentiable=False)
    return Call(
        (tensor(*leading, *window.places(ceil_mode)), input),
        {
            **_per_axis_options(window, "stride", "padding"),
            "ceil_mode": ceil_mode,
            "count_include_pad": draw.flag(),
            "divisor_override": draw.choice(None, None, None, 1, 3, -2),
        },
    )


def has_ties(function: Function) -> Callable[..., bool]:
    """Whether some window has two winners, found by breaking ties one way and then the other."""

    def tied(input: torch.Tensor, **options: Any) -> bool:
        found = []
        for descending in (False, True):
            ranks = input.flatten().argsort(stable=True, descending=descending).argsort().double()
            found.append(function((-ranks if descending else ranks).view(input.shape), **options))
        # The padding counts as minus infinity.
        return not torch.equal(found[0][1], found[1][1]) or bool(input.isneginf().any())

    return tied


def winners(outputs: list[torch.Tensor], input: torch.Tensor, starts: Any, holds: Any) -> Any:
    """The maxima, the values that the indices point at, and whether those lie in their windows."""
    values, indices = outputs
    rank = len(starts)
    flat = input.flatten(-rank)
    chosen = flat.gather(-1, indices.flatten(-rank).clamp(0, flat.size(-1) - 1))
    inside, rest = indices >= 0, indices
    for axis in range(-1, -rank - 1, -1):
        offsets = (rest % input.size(axis)).movedim(axis, -1) - starts[axis]
        inside &= ((offsets >= 0) & holds(axis, offsets)).movedim(-1, axis)
        rest = rest // input.size(axis)
    return [values, chosen.view(values.shape), inside & (rest == 0)]


def _sliding_winners(
    outputs: list[torch.Tensor], input: torch.Tensor, rank: int, given: Any
) -> Any:
    def each(name: str, default: Any) -> Any:
        value = given.get(name, default)
        return (value,) * rank if isinstance(value, int) else value

    kernel, dilation, padding = each("kernel_size", 1), each("dilation", 1), each("padding", 0)
    stride, places = each("stride", kernel), outputs[0].shape
    starts = [torch.arange(places[n]) * stride[n] - padding[n] for n in range(-rank, 0)]
    return winners(
        outputs,
        input,
        starts,
        lambda n, at: (at % dilation[n] == 0) & (at < dilation[n] * kernel[n]),
    )


def winners_2d(outputs: list[torch.Tensor], input: torch.Tensor, **options: Any) -> Any:
    return _sliding_winners(outputs, input, 2, options)


def winners_3d(outputs: list[torch.Tensor], input: torch.Tensor, **options: Any) -> Any:
    return _sliding_winners(outputs, input, 3, options)


def _max_pool(
    function: Function, indexed: Function, rank: int, properties: Function | None = None
) -> None:
    policy = Policy(exact=True, length=window_size(rank), ambiguous_gradient=has_ties(indexed))
    dtypes = NUMBERS if rank > 1 else FLOATS

    def strategy(draw: Draw) -> Call:
        window, leading, options = _pool(draw, rank, averages=False)
        return call(tensor(*leading, *window.each("side")), **options)

    op(function, policy=policy, dtypes=dtypes, common=rank == 2)(strategy)
    if properties is not None:
        op(indexed, policy=replace(policy, properties=properties), dtypes=dtypes)(strategy)


_max_pool(F.max_pool1d, F.max_pool1d_with_indices, 1)
_max_pool(F.max_pool2d, F.max_pool2d_with_indices, 2, winners_2d)
_max_pool(F.max_pool3d, F.max_pool3d_with_indices, 3, winners_3d)


def max_pool2d_with_indices_backward(
    grad_output: torch.Tensor, input: torch.Tensor, **options: Any
) -> Any:
    # Some devices encode indices in their own way, so these come from the device's forward kernel.
    indices = torch.ops.aten.max_pool2d_with_indices(input, **options)[1]
    return torch.ops.aten.max_pool2d_with_indices_backward(
        grad_output, input, **options, indices=indices
    )


def _winner_is_free(grad_output: torch.Tensor, input: torch.Tensor, **options: Any) -> Any:
    """After a ReLU there are always ties. They leave open only the values that a plane repeats."""
    if not (tied := has_ties(aten.max_pool2d_with_indices)(input, **options)):
        return tied
    values, places = input.flatten(-2).sort()
    equal = values[..., 1:] == values[..., :-1]
    repeated = F.pad(equal, (1, 0)) | F.pad(equal, (0, 1))
    return repeated.scatter(-1, places, repeated).view(input.shape) | ~input.isfinite().all()


@op(
    max_pool2d_with_indices_backward,
    policy=Policy(length=window_size(2), composite=True, undefined=_winner_is_free),
    params="grad_output input",
    backward=False,
)
def _max_pool2d_backward(draw: Draw) -> Call:
    window, leading, options = _pool(draw, 2, averages=False)
    ceil_mode = bool(options["ceil_mode"])
    return call(
        tensor(*leading, *window.places(ceil_mode)),
        tensor(*leading, *window.each("side")),
        **_per_axis_options(window, "stride", "padding", "dilation"),
        ceil_mode=ceil_mode,
    )
