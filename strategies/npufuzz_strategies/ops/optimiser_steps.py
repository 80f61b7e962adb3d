"""Optimiser steps: one call of a fused kernel, and several iterations of `torch.optim`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from npufuzz_strategies.ops.optimisers import list_shapes, tensors_of
from npufuzz_strategies.ops.unary import POSITIVE
from npufuzz_strategies.registry import Function, Strategy, family
from npufuzz_strategies.spec.draw import Call, Draw, Operand, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("optimisers", backward=False)
# Float32 holds these, and 1 - beta**step cancels little.
_BETA1, _BETA2 = (0.875, 0.5, 0.0), (0.9375, 0.5)
# A launch takes from about 30 tensors to over a hundred. Long lists are slow, so most just pass
# the lower limits.
_LONG_LISTS = ((25, 80), (37, 80), (37, 80), (81, 260))


def _number(value: float, *, host: bool = False) -> Operand:
    return tensor(dtype="float32", values=(value,), host=host)


def fused_adam_step(
    input: Any, gradient: Any, mean: Any, square: Any, peak: Any, *, step: int, **options: Any
) -> list[torch.Tensor]:
    # The kernel writes to all of these, and assumes that they have one layout.
    state = [
        [each.clone(memory_format=torch.contiguous_format) for each in tensors]
        for tensors in (input, gradient, mean, square, peak)
    ]
    steps = [torch.full((), step, dtype=torch.float32, device=each.device) for each in input]
    kernel: Any = torch._fused_adamw_ if options.pop("decoupled", False) else torch._fused_adam_
    # It takes these two only in float32, and skips the step only for exactly 1.
    if scaled := "grad_scale" in options:
        options["grad_scale"] = options["grad_scale"].float()
    if "found_inf" in options:
        options["found_inf"] = options["found_inf"].bool().float()
    defaults = {"weight_decay": 0.0, "maximize": False}
    kernel(*state, steps, amsgrad=bool(peak), **defaults | options)
    # With a scale, it stores the unscaled gradients.
    return [*state[0], *state[2], *state[3], *state[4], *(state[1] if scaled else ())]


@op(
    fused_adam_step,
    name="_fused_adam",
    policy=Policy(composite=True),
    params="input gradient mean square peak",
    aten="_fused_adamw",
)
def adam(draw: Draw) -> Call:
    shapes, rate = list_shapes(draw), draw.choice(0.5, 0.125, 0.001)
    return call(
        *(tensors_of(shapes, within=(-4, 4)) for _ in range(3)),
        tensors_of(shapes, within=POSITIVE),
        tensors_of(shapes, within=POSITIVE) if draw.flag() else (),
        step=draw.choice(1, 2, 10, 1000),
        lr=draw.choice(rate, rate, _number(rate), _number(rate, host=True)),
        beta1=draw.choice(*_BETA1),
        beta2=draw.choice(*_BETA2),
        eps=draw.choice(1e-8, 0.25),
        grad_scale=draw.choice(None, None, None, _number(2), _number(128)),
        found_inf=draw.choice(None, None, None, _number(0), _number(1)),
        weight_decay=draw.maybe(0.25, 0.01),
        maximize=draw.maybe(True),
        decoupled=draw.maybe(True),
    )


def optimiser_steps(
    kind: Any,
    input: Any,
    gradient: Any,
    iterations: int,
    grad_scale: float | None = None,
    overflow_at: int | None = None,
    first_joins_late: bool = False,
    **options: Any,
) -> list[torch.Tensor]:
    """The parameters and then each kind of state, with the tensors of a list laid end to end."""
    parameters = [each.clone(memory_format=torch.contiguous_format) for each in input]
    gradient = [each.contiguous() for each in gradient]
    optimiser = kind(parameters, **{"foreach": False} | options)
    where: Any = {"dtype": torch.float32, "device": input[0].device}
    for iteration in range(iterations):
        # GradScaler hands these two to a fused optimiser in the same way.
        if grad_scale is not None:
            optimiser.grad_scale = torch.full((), grad_scale, **where)
        if overflow_at is not None:
            optimiser.found_inf = torch.full((), iteration == overflow_at, **where)
        factor = (2, -1, 1, -2)[iteration % 4] * (grad_scale or 1)
        for parameter, each in zip(parameters, gradient, strict=True):
            parameter.grad = each * factor
        if first_joins_late and not iteration:
            parameters[0].grad = None
        optimiser.step()
    states = [optimiser.state[each] for each in parameters]
    keys = sorted({key for state in states for key in state} - {"step"})
    lists = [parameters, *([state[key] for state in states] for key in keys)]
    return [torch.cat([each.flatten() for each in tensors]) for tensors in lists]


def sgd_steps(input: Any, gradient: Any, **options: Any) -> list[torch.Tensor]:
    return optimiser_steps(torch.optim.SGD, input, gradient, **options)


def adam_steps(input: Any, gradient: Any, **options: Any) -> list[torch.Tensor]:
    return optimiser_steps(torch.optim.Adam, input, gradient, **options)


def adamw_steps(input: Any, gradient: Any, **options: Any) -> list[torch.Tensor]:
    return optimiser_steps(torch.optim.AdamW, input, gradient, **options)


def adagrad_steps(input: Any, gradient: Any, **options: Any) -> list[torch.Tensor]:
    return optimiser_steps(torch.optim.Adagrad, input, gradient, **options)


def _joined(steps: Function, input: Any, gradient: Any, **options: Any) -> Any:
    """The same results in few kernels, for the oracle's many reruns: each element is on its own."""

    def joined(tensors: Any) -> list[torch.Tensor]:
        first, *others = (each.flatten() for each in tensors)
        return [first, torch.cat(others)] if others else [first]

    return steps(joined(input), joined(gradient), **options)


def _rounded_in_each_iteration(
    steps: Function, e: float, input: Any, gradient: Any, *, iterations: int, **options: Any
) -> list[torch.Tensor]:
    """A rounding stays when a later iteration cancels the value that it was made in."""
    # A parameter that joins late has no state after one iteration.
    counts = range(min(1 + options.get("first_joins_late", 0), iterations), iterations + 1)
    history = [steps(input, gradient, iterations=count, **options) for count in counts]
    largest = [torch.stack(each).abs().amax(0) for each in zip(*history, strict=True)]
    largest[0] = largest[0].maximum(torch.cat([each.flatten() for each in input]).abs())
    return [2 * e * iterations * each for each in largest]


def _optimiser(steps: Function, kernel: str) -> Callable[[Strategy], Strategy]:
    joined = partial(_joined, steps)
    policy = Policy(composite=True, term=partial(_rounded_in_each_iteration, joined))
    return op(steps, corrected=joined, policy=policy, params="input gradient", aten=kernel)


def _iterations(draw: Draw, fused_dtype: str | None = None, **options: Any) -> Call:
    way = draw.choice(None, "foreach", "foreach", "fused", "fused", "fused")
    long = way is not None and draw.flag()
    shapes = list_shapes(draw, count=draw.integer(*draw.choice(*_LONG_LISTS)) if long else None)
    iterations, rate = draw.choice(2, 3, 4), draw.choice(0.5, 0.125)
    options |= {"lr": rate, **({way: True} if way else {})}
    if way == "fused":
        options["lr"] = draw.choice(rate, rate, _number(rate))
        options["grad_scale"] = draw.choice(None, None, None, 2.0, 128.0)
        # Fused SGD leaves its momentum unwritten if it skips the first step.
        options["overflow_at"] = draw.choice(None, None, draw.integer(1, iterations - 1))
    dtype = fused_dtype if way == "fused" else None
    return call(
        tensors_of(shapes, dtype=dtype, within=(-4, 4)),
        # Away from 0, where a gradient's square underflows in float16.
        tensors_of(shapes, dtype=dtype, within=draw.choice((0.5, 4), (-4, -0.5))),
        iterations=iterations,
        weight_decay=draw.maybe(0.03125),
        maximize=draw.maybe(True),
        **options,
    )


@_optimiser(sgd_steps, "_fused_sgd")
def _sgd(draw: Draw) -> Call:
    momentum = draw.choice(None, 0.5, 0.875, 0.875)
    more: Any = draw.choice({}, {"nesterov": True}, {"dampening": 0.25}) if momentum else {}
    # In half precision, the CPU's fused kernel skips most of a tensor of 16 elements or more.
    return _iterations(draw, "float32", momentum=momentum, **more)


@_optimiser(adamw_steps, "_fused_adamw")
@_optimiser(adam_steps, "_fused_adam")
def _adam(draw: Draw) -> Call:
    return _iterations(
        draw,
        betas=(draw.choice(*_BETA1), draw.choice(*_BETA2)),
        eps=draw.maybe(0.25),
        amsgrad=draw.maybe(True),
        # Its count of steps then differs from the others'.
        first_joins_late=draw.choice(None, None, True),
    )


@_optimiser(adagrad_steps, "_fused_adagrad")
def _adagrad(draw: Draw) -> Call:
    return _iterations(
        draw,
        lr_decay=draw.maybe(0.5),
        initial_accumulator_value=draw.maybe(0.25),
        eps=draw.maybe(0.25),
        first_joins_late=draw.choice(None, None, True),
    )
