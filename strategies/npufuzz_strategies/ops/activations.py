"""Activations, the softmax family, and the kernels that compute their gradients."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.dtypes import DTYPES, EVERY, FLOATS, INEXACT, NUMBERS
from npufuzz_strategies.ops.binary import FACTOR, pair, wide
from npufuzz_strategies.ops.running_totals import limits_of
from npufuzz_strategies.ops.unary import marked
from npufuzz_strategies.registry import family
from npufuzz_strategies.spec.dimensions import extent
from npufuzz_strategies.spec.draw import Call, Draw, DTypeArgument, Operand, Scalar, call, tensor
from npufuzz_strategies.spec.index_operands import MOST_LITERALS
from npufuzz_strategies.spec.policy import EXACT, Policy

op = family("activations")
aten = torch.ops.aten


def tail_scale(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return wide(input).abs().nan_to_num(1).clamp(1, 128)


def length_along(input: torch.Tensor, dim: int, **kwargs: Any) -> int:
    return input.size(dim) if input.ndim else 1


ACTIVATION = Policy(approximates=True, tail=tail_scale)
_WIDE = (-10.0, 10.0)
_FLOAT32_EPS = DTYPES["float32"].eps


def _gating_error(eps: float, name: str, input: torch.Tensor) -> Any:
    """As a product of x and a gate, the gradient multiplies by x first, which may overflow.

    And the gate is 0 where its `exp(-x)` overflows.
    """
    size, most = input.abs().nan_to_num(0, 0), limits_of(eps).max
    shut = torch.where(-input > math.log(most), size * input.sigmoid(), 0)
    return torch.where(2 * size > most, math.inf, shut)


_GATED = replace(ACTIVATION, gradient_term=_gating_error)


@op(torch.relu, policy=EXACT, dtypes=NUMBERS, inplace=True, common=True)
@op(torch.sigmoid, policy=ACTIVATION, dtypes=EVERY, inplace=True, out=True)
@op(torch.tanh, policy=ACTIVATION, dtypes=EVERY, inplace=True, out=True)
@op(F.silu, policy=_GATED, inplace=aten.silu_, common=True)
@op(F.mish, policy=_GATED, inplace=aten.mish_)
@op(F.logsigmoid, name="logsigmoid", policy=ACTIVATION, out=True, aten="log_sigmoid_forward")
def plain(draw: Draw) -> Call:
    return call(tensor(*draw.shape(), usually=draw.choice(None, None, _WIDE)))


# In half precision, x / 6 may be rounded before 1/2 is added. Even in float64, torch's own kernels
# take 1/6 as a float32.
_HARD = Policy(
    composite=True,
    tail=tail_scale,
    term=lambda eps, input: _FLOAT32_EPS * input.clamp_min(1) * (input > -3),
    gradient_term=lambda eps, name, input: _FLOAT32_EPS * (input.abs() <= 3),
)


@op(F.hardsigmoid, policy=_HARD, inplace=aten.hardsigmoid_)
@op(F.hardswish, policy=_HARD, inplace=aten.hardswish_)
def hard(draw: Draw) -> Call:
    return call(marked(draw, (3.0, -3.0, 0.0), None))


def _gelu_slope_error(eps: float, name: str, input: torch.Tensor, approximate: str = "none") -> Any:
    """1 - tanh(u)**2 cancels, and is then multiplied by a cubic, until tanh saturates."""
    size = input.abs()
    return min(eps, _FLOAT32_EPS) * size**3 / 8 * (size < 10) if approximate == "tanh" else 0.0


_GELU = replace(ACTIVATION, gradient_term=_gelu_slope_error)


@op(F.gelu, policy=_GELU, inplace=aten.gelu_, out=True, common=True)
def gelu(draw: Draw) -> Call:
    input = tensor(*draw.shape(), usually=draw.choice(None, None, _WIDE))
    return call(input, approximate=draw.choice(None, "tanh", "tanh", "none"))


def _elu_tail(input: torch.Tensor, **factors: float) -> torch.Tensor:
    return tail_scale(input) * math.prod(max(abs(factor), 1) for factor in factors.values())


_EXPONENTIAL = Policy(approximates=True, tail=_elu_tail)


@op(aten.elu, policy=_EXPONENTIAL, inplace=aten.elu_, out=True)
def elu(draw: Draw) -> Call:
    return call(
        tensor(*draw.shape()),
        alpha=draw.maybe(0.5, 2, 1.6732632423543772, 0, -1.5),
        scale=draw.maybe(2, 1.0507009873554805, 0.25),
        input_scale=draw.maybe(2, 0.5),
    )


@op(torch.celu, policy=_EXPONENTIAL, inplace=torch.celu_)
def celu(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), alpha=draw.maybe(2, 0.5, 0.125, 8.0, -2.0))


def _softplus_tail(input: torch.Tensor, beta: float = 1, threshold: float = 20) -> torch.Tensor:
    return tail_scale(input) / min(abs(beta), 1)


@op(F.softplus, policy=Policy(approximates=True, tail=_softplus_tail), out=True)
def softplus(draw: Draw) -> Call:
    return call(
        tensor(*draw.shape(), usually=draw.maybe((-30.0, 30.0))),
        beta=draw.maybe(2, 0.5, 8.0, 0.125, -1),
        threshold=draw.maybe(1, 0, 2.5, 10, 40.0, -1),
    )


@op(F.leaky_relu, inplace=F.leaky_relu_)
def leaky_relu(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), negative_slope=draw.choice(None, 0.2, FACTOR, FACTOR))


@op(torch.prelu, params="input weight")
def prelu(draw: Draw) -> Call:
    shape = draw.shape()
    channels = shape[1:2] or (1,)
    return call(tensor(*shape), tensor(*draw.choice(channels, channels, (1,), ())))


@op(F.hardtanh, policy=EXACT, dtypes=NUMBERS, inplace=F.hardtanh_)
def hardtanh(draw: Draw) -> Call:
    below, above = Scalar(within=(-256, 0)), Scalar(within=(0, 256))
    low, high = draw.choice((None, None), (0, 6), (below, above), (below, None), (1, 2), (2, 2))
    return call(tensor(*draw.shape(), usually=draw.maybe(_WIDE)), min_val=low, max_val=high)


@op(torch.threshold, policy=EXACT, dtypes=NUMBERS, inplace=torch.threshold_, out=True)
def threshold(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), threshold=Scalar(), value=Scalar())


@op(F.softshrink, out=True)
@op(F.hardshrink, policy=EXACT, out=True)
def shrink(draw: Draw) -> Call:
    return call(tensor(*draw.shape()), lambd=draw.maybe(Scalar(within=(0, 256))))


def _glu_tail(input: torch.Tensor, dim: int = -1) -> torch.Tensor:
    value, gate = input.chunk(2, dim) if input.size(dim) else (input, input)
    return value.abs().nan_to_num(0, 0) * tail_scale(gate)


@op(F.glu, policy=Policy(approximates=True, tail=_glu_tail))
def glu(draw: Draw) -> Call:
    halves = draw.factor(2)
    shape = list(draw.shape(min_rank=1))
    dim = draw.choice(None, draw.dim(tuple(shape)))
    shape[-1 if dim is None else dim] *= halves
    return call(tensor(*shape), dim=dim)


def _cast_may_overflow(input: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """The input is cast first, unless a kernel fuses the cast."""
    beyond = input.isfinite() & (input.abs() > DTYPES["float16"].max)
    return dtype is not None and beyond.any(dim, keepdim=True)


_NORMALISED = Policy(length=length_along, undefined=_cast_may_overflow)


@op(
    torch.softmax,
    policy=replace(_NORMALISED, tail=lambda *args, **kwargs: 1.0),
    aten="_softmax",
    common=True,
)
@op(torch.log_softmax, policy=replace(_NORMALISED, logarithm=True), aten="_log_softmax")
def along_a_dim(draw: Draw) -> Call:
    # Attention masks with these.
    masked = draw.choice(False, False, True)
    input = marked(draw, (-math.inf, -10000.0) if masked else (), None)
    dtype = draw.choice(None, None, None, DTypeArgument(FLOATS))
    return call(input, dim=draw.dim(input.shape), dtype=dtype)


@op(aten._safe_softmax, policy=replace(_NORMALISED, tail=lambda *args, **kwargs: 1.0))
def safe_softmax(draw: Draw) -> Call:
    """A row that is all masked gives zeros, where `softmax` gives NaN."""
    drawn = along_a_dim(draw)
    (input,), dim = drawn.args, drawn.kwargs["dim"]
    shape = input.shape
    count, length = math.prod(shape), extent(shape, dim)
    if count and length <= MOST_LITERALS and draw.flag():
        step = math.prod(shape[dim:][1:])
        first = draw.choice(0, count - 1 - (length - 1) * step)
        row = tuple((first + place * step, -math.inf) for place in range(length))
        input = Operand(shape, within=(-4, 4), planted=row)
    # Autograd's formula does not undo the cast.
    return call(replace(input, differentiable="dtype" not in drawn.kwargs), **drawn.kwargs)


def _scaled_tail(grad_output: torch.Tensor, input: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    return grad_output.abs().nan_to_num(0, 0) * tail_scale(input)


_FROM_INPUT = Policy(approximates=True, composite=True, tail=_scaled_tail)
_FROM_OUTPUT = Policy(composite=True)


def _gradient_and(draw: Draw, **saved: Any) -> tuple[Operand, Operand]:
    """An upstream gradient, and the tensor that the forward pass saved."""
    shape = draw.shape()
    return tensor(*shape), tensor(*shape, **saved)


@op(aten.threshold_backward, policy=EXACT, dtypes=NUMBERS, params="grad_output input")
def threshold_backward(draw: Draw) -> Call:
    return call(*pair(draw, scalars=()), threshold=draw.choice(0, Scalar()))


def _gelu_backward_error(eps: float, grad_output: Any, input: Any, **kwargs: Any) -> Any:
    return grad_output.abs() * _gelu_slope_error(eps, "input", input, **kwargs)


@op(
    aten.gelu_backward,
    policy=replace(_FROM_INPUT, term=_gelu_backward_error),
    params="grad_output input",
    backward=False,
)
def gelu_backward(draw: Draw) -> Call:
    return call(*_gradient_and(draw), approximate=draw.maybe("tanh"))


@op(aten.silu_backward, policy=_FROM_INPUT, params="grad_output input", backward=False)
def silu_backward(draw: Draw) -> Call:
    return call(*_gradient_and(draw, usually=draw.maybe(_WIDE)))


@op(aten.sigmoid_backward, policy=_FROM_OUTPUT, dtypes=INEXACT, params="grad_output output")
def sigmoid_backward(draw: Draw) -> Call:
    return call(*_gradient_and(draw, within=(0, 1)))


@op(aten.tanh_backward, policy=_FROM_OUTPUT, dtypes=INEXACT, params="grad_output output")
def tanh_backward(draw: Draw) -> Call:
    return call(*_gradient_and(draw, within=(-1, 1)))


def _inner_sum(terms: Callable[..., torch.Tensor]) -> Policy:
    """The result does not show how large that sum grew, and some order of it may overflow."""

    def overflow(e: float, grad_output: Any, output: Any, dim: int, input_dtype: Any) -> Any:
        total = terms(grad_output, output).nan_to_num(0, 0, 0).abs().sum(dim, keepdim=True)
        limit = max(limits_of(e).max, DTYPES["float32"].max)
        return torch.where(total > limit, math.inf, 0.0)

    return replace(
        _FROM_OUTPUT,
        length=lambda grad_output, output, dim, input_dtype: length_along(output, dim),
        term=overflow,
    )


_SUMS_PRODUCTS, _SUMS_GRADIENTS = _inner_sum(torch.mul), _inner_sum(lambda gradient, _: gradient)


def _softmax_gradient(draw: Draw, within: tuple[float, float]) -> Call:
    shape = draw.shape()
    output = tensor(*shape, within=within)
    return call(tensor(*shape), output, dim=draw.dim(shape), input_dtype=DTypeArgument())


@op(aten._softmax_backward_data, policy=_SUMS_PRODUCTS, params="grad_output output", backward=False)
def softmax_backward(draw: Draw) -> Call:
    return _softmax_gradient(draw, draw.choice((0, 1), (0, 0.01)))


@op(
    aten._log_softmax_backward_data,
    policy=_SUMS_GRADIENTS,
    params="grad_output output",
    backward=False,
)
def log_softmax_backward(draw: Draw) -> Call:
    return _softmax_gradient(draw, draw.choice((-4, 0), (-20, 0)))


# `prelu` gives these kernels a weight that broadcasts.
@op(aten._prelu_kernel, params="input weight")
def prelu_kernel(draw: Draw) -> Call:
    shape, shared = draw.shape(), draw.choice(False, False, True)
    slopes = (1 if shared or axis != 1 else size for axis, size in enumerate(shape))
    return call(tensor(*shape), tensor(*slopes))


def _prelu_kernel_backward(
    grad_output: torch.Tensor, input: torch.Tensor, weight: torch.Tensor
) -> list[torch.Tensor]:
    of_input, of_weight = torch.ops.aten._prelu_kernel_backward(grad_output, input, weight)
    # torch_npu sums the weight's gradient, and the CPU leaves that to autograd.
    return [of_input, of_weight.sum_to_size(weight.shape)]


@op(
    _prelu_kernel_backward,
    policy=Policy(
        length=lambda grad_output, input, weight: input.numel() // max(weight.numel(), 1),
        composite=True,
    ),
    params="grad_output input weight",
    backward=False,
)
def prelu_backward(draw: Draw) -> Call:
    input, weight = prelu_kernel(draw).args
    return call(tensor(*input.shape), input, weight)
