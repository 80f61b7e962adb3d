"""Normalisations that keep running statistics. These are updated in copies, which are returned."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.case import Shape
from npufuzz_strategies.ops.convolutions import draw_output_mask
from npufuzz_strategies.ops.moments import Moments, normalising
from npufuzz_strategies.ops.normalisations import affine, epsilons
from npufuzz_strategies.ops.windows import sizes
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("batch_norms")


def _moments(input: torch.Tensor, dims: Shape, measures: bool, options: dict[str, Any]) -> Moments:
    weight, mean, variance = (
        None if options.get(name) is None else options[name][:, None]
        for name in ("weight", "running_mean", "running_var")
    )
    given = None if measures or mean is None or variance is None else (mean, variance)
    flat = input.reshape(*input.shape[:2], math.prod(input.shape[2:]))
    return Moments(flat, dims, weight, options.get("eps", 1e-5), given)


def _batch_moments(input: torch.Tensor, training: bool = False, **options: Any) -> Moments:
    return _moments(input, (0, 2), training, options)


def _instance_moments(input: torch.Tensor, use_input_stats: bool = True, **options: Any) -> Moments:
    return _moments(input, (2,), use_input_stats, options)


def _options(draw: Draw, channels: int, *, measures: bool, mixes: bool = True) -> dict[str, Any]:
    # Mixed precision keeps the parameters in float32.
    dtype = draw.choice(*[None] * 5, "float32") if mixes else None
    options: dict[str, Any] = affine(draw, channels, dtype=dtype)
    if not measures or draw.choice(True, True, False):
        variances = draw.choice((0.125, 4), (0.125, 4), (0, 0.001), (0, 0), (100, 10000))
        options["running_mean"] = tensor(channels, dtype=dtype, differentiable=False)
        options["running_var"] = tensor(
            channels, dtype=dtype, within=variances, differentiable=False
        )
    return {**options, "momentum": draw.maybe(0.01, 0.5, 0.9, 0.0, 1.0), "eps": epsilons(draw)}


def _batch(draw: Draw, *, training: bool, empty: bool = False) -> Call:
    batch, channels, *image = sizes(draw, draw.choice(2, 2, 3, 3, 4, 4, 4, 5, 6))
    batch = 0 if empty else max(batch, 2) if training and math.prod(image) == 1 else batch
    options = _options(draw, channels, measures=training)
    return call(tensor(batch, channels, *image), **options, training=training or None)


def _copies(*statistics: torch.Tensor | None) -> list[Any]:
    return [None if each is None else each.clone() for each in statistics]


def _without_expanded(options: dict[str, Any]) -> dict[str, Any]:
    """The CPU's backward kernel reads past an expanded weight."""
    weight = options.get("weight")
    if weight is None or 0 not in weight.stride():
        return options
    return options | {"weight": weight.contiguous()}


def batch_norm(
    input: torch.Tensor, running_mean: Any = None, running_var: Any = None, **options: Any
) -> list[Any]:
    running = _copies(running_mean, running_var)
    return [F.batch_norm(input, *running, **_without_expanded(options)), *running]


@op(batch_norm, policy=normalising(_batch_moments), common=True)
def _batch_norm(draw: Draw) -> Call:
    return _batch(draw, training=draw.choice(False, True, True), empty=draw.integer(0, 19) == 19)


def _native_batch_norm_legit(
    input: torch.Tensor, training: bool = False, **options: Any
) -> list[Any]:
    options = _without_expanded(options)
    running = _copies(
        *(options[name] for name in ("running_mean", "running_var") if name in options)
    )
    output, *saved = torch.ops.aten._native_batch_norm_legit(
        input,
        options.get("weight"),
        options.get("bias"),
        *running,
        training,
        options.get("momentum", 0.1),
        options.get("eps", 1e-5),
    )
    # Devices differ in the dtype of what they save, and in what they save when not training.
    return [output, *running, *(each.detach().to(input.dtype) for each in saved if training)]


@op(_native_batch_norm_legit, policy=normalising(_batch_moments))
def _legit(draw: Draw) -> Call:
    return _batch(draw, training=draw.choice(False, True, True))


def _native_batch_norm_legit_no_training(input: torch.Tensor, **options: Any) -> Any:
    # The CPU's backward kernel ignores the strides of the statistics.
    options |= {name: options[name].contiguous() for name in ("running_mean", "running_var")}
    options = _without_expanded(options)
    defaults = {"weight": None, "bias": None, "momentum": 0.1, "eps": 1e-5}
    return torch.ops.aten._native_batch_norm_legit_no_training(input, **defaults | options)[0]


@op(_native_batch_norm_legit_no_training, policy=normalising(_batch_moments))
def _no_training(draw: Draw) -> Call:
    return _batch(draw, training=False)


def native_batch_norm_backward(
    grad_output: torch.Tensor,
    input: torch.Tensor,
    *,
    train: bool,
    eps: float,
    output_mask: tuple[bool, ...],
    **options: Any,
) -> list[torch.Tensor]:
    names = ("weight", "running_mean", "running_var")
    # The CPU's kernel ignores their strides.
    weight, *running = (options[name].contiguous() if name in options else None for name in names)
    # Devices differ in the statistics that they save, so these come from the forward kernel.
    forward = torch.ops.aten.native_batch_norm
    saved = forward(input, weight, None, *_copies(*running), train, 0.1, eps)[1:]
    gradients = torch.ops.aten.native_batch_norm_backward(
        grad_output, input, weight, *running, *saved, train, eps, output_mask
    )
    return [gradients[place] for place in range(3) if output_mask[place]]


def _gradient_errors(
    e: float, grad_output: torch.Tensor, input: torch.Tensor, train: bool, **options: Any
) -> list[Any]:
    moments, mask = _moments(input, (0, 2), train, options), options["output_mask"]
    upstream = grad_output.reshape(moments.input.shape).abs().amax((0, 2), keepdim=True)
    errors: list[Any] = [(moments.input_gradient_error(e) * upstream).reshape(input.shape)]
    errors.append((moments.weight_gradient_error(e) * upstream).flatten() if mask[1] else 0.0)
    return [error for error, wanted in zip([*errors, 0.0], mask, strict=True) if wanted]


def _moments_overflow(_: torch.Tensor, input: torch.Tensor, train: bool, **options: Any) -> Any:
    return _moments(input, (0, 2), train, options).overflows().any()


@op(
    native_batch_norm_backward,
    policy=Policy(
        length=lambda grad_output, input, **_: input.numel() // input.size(1),
        composite=True,
        term=_gradient_errors,
        undefined=_moments_overflow,
    ),
    params="grad_output input",
    backward=False,
)
def _backward(draw: Draw) -> Call:
    drawn = _batch(draw, training=(train := draw.choice(False, True, True)))
    (input,), given = drawn.args, drawn.kwargs
    return call(
        tensor(*input.shape),
        input,
        **{name: given.get(name) for name in ("weight", "running_mean", "running_var")},
        train=train,
        eps=given.get("eps", 1e-5),
        output_mask=draw_output_mask(draw, "weight" in given, "weight" in given),
    )


def instance_norm(
    input: torch.Tensor, running_mean: Any = None, running_var: Any = None, **options: Any
) -> list[Any]:
    running = _copies(running_mean, running_var)
    return [F.instance_norm(input, *running, **options), *running]


@op(instance_norm, policy=normalising(_instance_moments, composite=True))
def _instance_norm(draw: Draw) -> Call:
    batch, channels, *image = sizes(draw, draw.choice(3, 4, 4, 5))
    measures = draw.choice(True, True, True, False)
    if measures and math.prod(image) == 1:
        image[-1] = 2
    options = _options(draw, channels, measures=measures, mixes=False)
    return call(
        tensor(batch, channels, *image), **options, use_input_stats=None if measures else False
    )
